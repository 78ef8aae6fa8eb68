"""OAuth for MCP servers. The API starts and finishes consent; workers refresh tokens and use them."""
