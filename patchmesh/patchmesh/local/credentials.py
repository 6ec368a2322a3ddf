"""Whose keys and proxy settings a task uses on a local mesh.

Several commands share one mesh, each with its own environment. The rules are:

- A task uses the environment of the command that submitted, resumed or answered it. The
  supervisor keeps that in memory only, so it is gone once the mesh has stopped.
- Failing that, it uses the operator's: the environment of `up` or `serve`.
- It records which model servers its submitter used (`Request.endpoints`), and its code goes to
  another only if the user says so explicitly.
- The mesh's own processes get no keys from the command that happened to start them.
"""

import re
from collections.abc import Mapping

from patchmesh_domain.errors import UsageError
from patchmesh_models.access import ProviderCredentials
from patchmesh_models.sdks import SDKS

_MAX_TASKS = 5000
# What a process needs in order to run. Anything else may be a key, or say where data is sent.
_PROCESS_VARIABLES = re.compile(
    r"""(?x) PATH | HOME | USER | LOGNAME | SHELL | TMPDIR | TZ | LANG | LC_\w+ | XDG_\w+
    | PYTHON\w+ | (DY)?LD_LIBRARY_PATH | DBUS_SESSION_BUS_ADDRESS | DEVELOPER_DIR | OPENBLAS_\w+
    | GIT_CONFIG_(GLOBAL|SYSTEM|NOSYSTEM) | GIT_EXEC_PATH | HF_HOME | HF_HUB_CACHE | OTEL_\w+
    | PATCHMESH_(HOME|DEBUG|REPLICAS|\w+_SECONDS|\w+_DAYS)"""
)


def process_environment(env: Mapping[str, str]) -> dict[str, str]:
    """Return the part of a command's environment that a mesh started by it may keep."""
    return {name: value for name, value in env.items() if _PROCESS_VARIABLES.fullmatch(name)}


class CredentialStore:
    """The environments that commands have given to the supervisor."""

    def __init__(self) -> None:
        self.operator: dict[str, str] = {}
        self._by_task: dict[str, dict[str, str]] = {}

    def set_operator(self, variables: dict[str, str], *, replace: bool) -> None:
        if replace or not self.operator:
            self.operator = _updated(self.operator, variables)

    def set_for_task(self, task: str, variables: dict[str, str], *, replace: bool) -> None:
        if replace or task not in self._by_task:
            self._by_task[task] = _updated(self._by_task.pop(task, {}), variables)
        if len(self._by_task) > _MAX_TASKS:
            del self._by_task[next(iter(self._by_task))]

    def for_task(self, task: str) -> dict[str, str]:
        return self._by_task.get(task, {})

    def providers(self) -> list[str]:
        """Return the providers that the operator and the newest task have keys for."""
        environments = [self.operator, *list(self._by_task.values())[-1:]]
        return sorted(
            {name for env in environments for name in ProviderCredentials.from_env(env).providers}
        )


def with_same_endpoints(env: Mapping[str, str], endpoints: Mapping[str, str]) -> dict[str, str]:
    """Return `env` without the credentials for any model server that is not among `endpoints`."""
    if not endpoints:  # the submitter had none, and so left the choice to the operator
        return dict(env)
    own = ProviderCredentials.from_env(env).endpoints
    return _without(env, {name for name in own if own[name] != endpoints.get(name)})


def for_continuing(env: Mapping[str, str], endpoints: Mapping[str, str]) -> dict[str, str]:
    """Return what a command that resumes or answers a task gives it.

    Such a command may change the key, the provider or the base URL. But if the task was submitted
    with a base URL, a shell that merely lacks that variable must not send it to a public API.
    """
    private = [name for name, address in endpoints.items() if address]
    if not private:
        return dict(env)
    own = ProviderCredentials.from_env(env).endpoints
    public = {name for name in own if not own[name] and endpoints.get(name) != ""}
    if own and public == own.keys():
        raise UsageError(
            f"the task was submitted with {' and '.join(private)} set, and this command would send "
            "its code to a public API. Set that variable again, or set a base URL explicitly to "
            "move the task to another server"
        )
    return _without(env, public)


def _updated(old: dict[str, str], new: dict[str, str]) -> dict[str, str]:
    """A command with no model keys of its own leaves the earlier ones in place."""
    return (
        new
        if ProviderCredentials.from_env(new).providers
        else new | ProviderCredentials.from_env(old).variables
    )


def _without(env: Mapping[str, str], url_variables: set[str]) -> dict[str, str]:
    dropped = {name for sdk in SDKS if sdk.url in url_variables for name in sdk.variables}
    return {name: value for name, value in env.items() if name not in dropped}
