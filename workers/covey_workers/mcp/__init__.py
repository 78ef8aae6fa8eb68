"""The MCP client: pooled connections, their catalogues, and tools that call through them."""
