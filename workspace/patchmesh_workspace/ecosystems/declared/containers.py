"""The servers and variables in Compose files and in a development container."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from patchmesh_workspace.ecosystems.declared.jobs import (
    Container,
    Job,
    Step,
    join,
    published_port,
    substitute,
    table,
    text,
    texts,
    variables_of,
)
from patchmesh_workspace.ecosystems.declared.paths import DEVCONTAINERS
from patchmesh_workspace.ecosystems.declared.yaml_files import load_yaml
from patchmesh_workspace.ecosystems.project_files import ProjectFiles

_DEFAULT_FILES = [f"{n}.{e}" for n in ("compose", "docker-compose") for e in ("yaml", "yml")]
_STRING_OR_EXTRA = re.compile(r'("(?>(?:[^"\\]|\\.)*)"?)|//.*|/\*(?s:.*?)(?:\*/|\Z)|,(?=\s*+[]}])')


def started_by(files: ProjectFiles, folder: str, words: Sequence[str]) -> list[Container]:
    """Return the servers that a command starts, if it is `docker compose up`."""
    if not (re.match(r"docker[ -]compose ", " ".join(words)) and "up" in words):
        return []
    named = [words[at + 1] for at, word in enumerate(words[:-1]) if word in ("-f", "--file")]
    services = _services(files, [join(folder, name) for name in named or _DEFAULT_FILES])
    wanted = services.keys() & words[words.index("up") :] or services.keys()
    return [container for name, container in services.items() if name in wanted]


def jobs(files: ProjectFiles) -> Iterator[Job]:
    """Yield the development container, as a job that prepares for tests and runs none."""
    for path in filter(files.text, DEVCONTAINERS):
        settings = _load_commented_json(files.text(path))
        folder = path.rpartition("/")[0]
        services = _services(
            files, [join(folder, f) for f in texts(settings.get("dockerComposeFile"))]
        )
        own = services.pop(text(settings.get("service")), Container("", ""))
        variables = {**own.variables, **variables_of(settings.get("containerEnv"))}
        script = "\n".join(text(settings.get(f"{on}Command")) for on in ("onCreate", "postCreate"))
        yield Job(path, [Step(script, "", variables)], list(services.values()))


def _services(files: ProjectFiles, paths: Sequence[str]) -> dict[str, Container]:
    defaults = variables_of(files.text(".env").splitlines())
    found = {}
    for path in paths:
        for name, given in table(load_yaml(files.text(path)).get("services")).items():
            service = table(given)
            variables = variables_of(service.get("environment"))
            found[name] = Container(
                name,
                substitute(text(service.get("image")), defaults),
                {key: substitute(value, defaults) for key, value in variables.items()},
                published_port(service.get("ports")),
            )
    return found


def _load_commented_json(source: str) -> dict[str, Any]:
    for _ in range(2):  # a comment may stand between a trailing comma and its bracket
        source = _STRING_OR_EXTRA.sub(lambda match: match[1] or "", source)
    try:
        return table(json.loads(source))
    except (ValueError, RecursionError):
        return {}
