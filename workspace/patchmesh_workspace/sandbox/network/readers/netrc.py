"""Logins from .netrc, for configured registries alone: the file also holds git tokens."""

from netrc import NetrcParseError, netrc

from patchmesh_workspace.sandbox.network.survey import RegistrySettings
from patchmesh_workspace.sandbox.network.urls import basic


def read_netrc(survey: RegistrySettings) -> None:
    path = survey.path("NETRC", survey.home / ".netrc")
    try:
        logins = netrc(path).hosts if path.is_absolute() else {}
    except (OSError, UnicodeError, NetrcParseError):
        return  # as pip and Go do; the registry then says that it wants a password
    for number, registry in enumerate(survey.registries):
        login = logins.get(registry.origin.endpoint) or logins.get(registry.origin.host)
        if login and not registry.authorization:
            user, _, password = login
            survey.registries[number] = registry._replace(authorization=basic(user, password or ""))
