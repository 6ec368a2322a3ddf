"""The agents' tools. Each tool is a struct of its arguments, with a `run` method."""
