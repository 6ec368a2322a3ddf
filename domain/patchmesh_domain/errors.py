"""The errors that are shown to users. Each message says what happened and what to do next."""


class PatchmeshError(Exception):
    """An expected failure, which is shown as its message and never as a traceback."""


class UsageError(PatchmeshError):
    """The input or the settings are invalid. Commands exit with code 2."""


class EnvironmentProblem(PatchmeshError):
    """The machine lacks something, such as a tool. The task waits until the user has fixed it."""


class MissingCredentials(PatchmeshError):
    """A worker does not have a task's keys. The task waits until the user resumes it."""
