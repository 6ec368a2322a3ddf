"""The HTTP API: its server, and the client's transport to it."""
