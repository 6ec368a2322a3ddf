"""The MCP client. Only `connection` imports the SDK, and it is loaded when a server is needed."""
