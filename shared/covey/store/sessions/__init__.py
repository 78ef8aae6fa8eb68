"""Sessions: conversations that runs continue, one at a time."""
