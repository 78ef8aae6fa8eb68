"""A command calls the SDK and renders. Each imports what it needs when it runs, so that `--help` is quick."""
