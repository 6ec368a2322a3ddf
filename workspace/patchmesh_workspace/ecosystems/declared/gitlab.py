"""The jobs of a GitLab CI pipeline, with the files of the repository that it includes."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from patchmesh_workspace.ecosystems.declared.jobs import (
    Container,
    Job,
    Step,
    items,
    substitute,
    table,
    text,
    texts,
    variables_of,
)
from patchmesh_workspace.ecosystems.declared.paths import PIPELINE, pipeline_parts
from patchmesh_workspace.ecosystems.declared.yaml_files import load_yaml
from patchmesh_workspace.ecosystems.project_files import ProjectFiles, value_at

_MAX_ENTRIES = 200
_MAX_PARENTS = 10


def jobs(files: ProjectFiles) -> Iterator[Job]:
    pipeline = _with_included(files, PIPELINE, pipeline_parts(files.tree))
    for name in list(pipeline)[:_MAX_ENTRIES]:
        layers = [*_with_parents(pipeline, name), table(pipeline.get("default")), pipeline]
        job = {key: value for layer in reversed(layers) for key, value in layer.items()}
        is_manual = job.get("when") == "manual" or "environment" in job
        if name.startswith(".") or "script" not in job or is_manual:
            continue
        variables: dict[str, str] = {}
        for layer in reversed(layers):
            for key, value in variables_of(layer.get("variables")).items():
                variables[key] = substitute(value, variables)
        for combination in items(value_at(job, "parallel.matrix"))[:1]:
            variables |= {
                k: v for k, values in table(combination).items() for v in texts(values)[:1]
            }
        entries = [*items(job.get("before_script")), *items(job["script"])]
        script = "\n".join(line for entry in entries for line in texts(entry))
        containers = [_container(service, variables) for service in items(job.get("services"))]
        yield Job(PIPELINE, [Step(script, "", variables)], containers)


def _with_included(files: ProjectFiles, path: str, unread: list[str]) -> dict[str, Any]:
    """Return a file merged over those that it includes. They are removed from `unread`."""
    own, merged = load_yaml(files.text(path)), dict[str, Any]()
    for entry in items(own.get("include"))[:_MAX_ENTRIES]:
        pattern = text(table(entry).get("local") or entry).removeprefix("./").lstrip("/")
        while part := next((p for p in unread if fnmatchcase(p, pattern[:200])), None):
            unread.remove(part)
            merged = _merged(merged, _with_included(files, part, unread))
    return _merged(merged, own)


def _merged(lower: dict[str, Any], upper: dict[str, Any], depth: int = 2) -> dict[str, Any]:
    """Merge two pipelines, down to the variables of their jobs."""
    shared = (key for key in upper if depth and table(lower.get(key)) and table(upper[key]))
    return lower | upper | {key: _merged(lower[key], upper[key], depth - 1) for key in shared}


def _with_parents(pipeline: dict[str, Any], name: str) -> list[dict[str, Any]]:
    """Return a job and those that it extends, the one that takes precedence first."""
    layers = [table(pipeline[name])]
    for layer in layers:
        if len(layers) < _MAX_PARENTS:
            layers += [
                table(pipeline.get(parent))
                for parent in texts(layer.get("extends"))[:_MAX_PARENTS][::-1]
            ]
    return layers


def _container(service: Any, variables: dict[str, str]) -> Container:
    image = substitute(text(table(service).get("name") or service), variables)
    host = text(table(service).get("alias")) or image.partition(":")[0].replace("/", "-")
    return Container(host, image, variables | variables_of(table(service).get("variables")))
