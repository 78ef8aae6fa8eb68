"""What MCP servers and Arcade toolkits have in common as sources of tools."""
