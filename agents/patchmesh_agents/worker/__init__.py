"""The worker, which takes steps from the queues, and what it gives each step."""
