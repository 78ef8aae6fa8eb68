"""Pages for people, outside `/v1`."""
