"""Turning a submission into a task's request, or refusing it before anything is spent."""
