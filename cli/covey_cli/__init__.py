"""The `covey` command. It starts the processes, and is otherwise a client of the API."""
