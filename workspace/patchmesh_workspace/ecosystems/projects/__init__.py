"""The projects of a repository: where they are, their commands, and which a change can affect."""
