"""Errors that a person reads: each says what happened and what to do next."""


class PatchmeshError(Exception):
    """Shown as its message, never as a traceback."""


class UsageError(PatchmeshError):
    """The input or the settings are wrong."""


class EnvironmentProblem(PatchmeshError):
    """The machine lacks something. The task waits until a person has fixed it."""


class MissingCredentials(PatchmeshError):
    """A worker does not have a task's keys. The task waits until the user resumes it."""
