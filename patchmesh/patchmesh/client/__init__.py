"""The Python client, and its transports to a mesh."""
