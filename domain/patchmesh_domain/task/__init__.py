"""A task's request, steps and results, and its state as a fold over its events."""
