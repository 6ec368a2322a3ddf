"""Turns a submission into a task's request, or refuses it before anything is spent."""
