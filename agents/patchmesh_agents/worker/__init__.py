"""The worker, which takes steps from the queues, and the context and budget of each step."""
