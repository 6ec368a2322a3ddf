"""The flows. Each is a pure function of a task's state."""
