"""The server side of each API that the scripted model serves."""
