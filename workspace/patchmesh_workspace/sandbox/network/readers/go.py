"""The settings of the go command."""

import re

from patchmesh_workspace.sandbox.network.survey import RegistrySettings

_HARMLESS = ("GOPRIVATE", "GONOPROXY", "GONOSUMDB", "GOINSECURE")
_LOOPBACK = re.compile(r"(?<=[/@])(localhost|127\.0\.0\.1|\[::1\])(?=[:/]|$)")


def read_go(survey: RegistrySettings) -> None:
    settings: dict[str, str] = {}
    for path in (
        survey.home / "Library/Application Support/go/env",
        survey.path("GOENV", survey.config_home / "go/env"),
    ):
        settings |= dict(re.findall(r"^(\w+)=(.*)$", survey.read(path), re.M))
    settings |= survey.environment
    # The mark after an entry says on which errors to try the next.
    entries = re.findall(r"([^,|\s]+)\s*([,|]?)", settings.get("GOPROXY", ""))
    kept = "".join(url + mark for entry, mark in entries if (url := _proxy(survey, entry)))
    survey.export("GOPROXY", [kept.rstrip(",|")])
    database = settings.get("GOSUMDB", "").split()
    survey.export("GOSUMDB", [*database[:1], *map(survey.register, database[1:])])
    for name in _HARMLESS:
        survey.export(name, [settings.get(name)])


def _proxy(survey: RegistrySettings, entry: str) -> str | None:
    if entry in ("direct", "off"):
        return entry
    url = entry if "://" in entry else f"https://{entry}"
    # Go never uses a proxy for loopback, unless it is spelt like this. No lock file records it.
    return survey.register(_LOOPBACK.sub("localhost.", url, count=1))
