"""The server of the HTTP API."""
