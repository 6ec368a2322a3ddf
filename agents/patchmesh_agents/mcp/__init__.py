"""Using MCP servers. Only `connection` imports the SDK, and only once a server is wanted."""
