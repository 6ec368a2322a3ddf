"""The jobs of GitHub Actions workflows, each for one combination of its matrix."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from patchmesh_workspace.ecosystems.declared.jobs import (
    UNKNOWN,
    Container,
    Job,
    Step,
    items,
    join,
    published_port,
    table,
    text,
    texts,
    variables_of,
)
from patchmesh_workspace.ecosystems.declared.paths import ACTION_FILES, workflow_paths
from patchmesh_workspace.ecosystems.declared.yaml_files import load_yaml
from patchmesh_workspace.ecosystems.project_files import ProjectFiles, value_at

_MENTIONS_TESTS = re.compile(r"test|\b[tn]ox\b")
_EVENTS = {"push", "pull_request", "merge_group", "workflow_call"}
_EXPRESSION = re.compile(r"\$\{\{(.{0,500}?)\}\}", re.S)
_SERVICE_PORT = re.compile(r"job\.services\.[\w-]+\.ports\['?(\d+)'?\]")
_COMPARISON = re.compile(r"([\w.-]++) *+([=!]=) *+'([^']*+)'")
_SERVER_ACTION = re.compile(r"/.{0,30}(redis|postgres)")
_OTHER_SYSTEM = re.compile(r"(?i)windows|macos")
_MAX_STEPS = 100


def jobs(files: ProjectFiles) -> Iterator[Job]:
    for path in workflow_paths(files.tree):
        if not _MENTIONS_TESTS.search(files.text(path)):
            continue
        workflow = load_yaml(files.text(path))
        if _EVENTS.isdisjoint([*texts(workflow.get("on")), *table(workflow.get("on"))]):
            continue
        for job in map(table, table(workflow.get("jobs")).values()):
            context = {
                "matrix": _combination(table(value_at(job, "strategy.matrix"))),
                "runner": {"os": "Linux"},
            }
            if not _OTHER_SYSTEM.search(_resolve(" ".join(texts(job.get("runs-on"))), context)):
                yield _job(path, workflow, job | {"steps": _steps(files, job)}, context)


def _steps(files: ProjectFiles, job: dict[str, Any]) -> list[dict[str, Any]]:
    """Return a job's steps, with those of the repository's own composite actions in their place."""
    steps = []
    for step in map(table, items(job.get("steps"))[:_MAX_STEPS]):
        uses = text(step.get("uses"))
        if uses.startswith("./"):
            action = "".join(files.text(join(uses, name)) for name in ACTION_FILES)
            inner = items(value_at(load_yaml(action), "runs.steps"))[:_MAX_STEPS]
            steps += [{"if": step.get("if")} | table(each) for each in inner]
        elif "toolchain" in uses:
            channel = text(value_at(step, "with.toolchain")) or uses.partition("@")[2]
            steps.append({"run": f"rustup default {channel}"})
        else:
            steps.append(step)
    return steps


def _job(path: str, workflow: dict[str, Any], job: dict[str, Any], context: dict[str, Any]) -> Job:
    def variables(owner: Any) -> dict[str, str]:
        given = variables_of(table(owner).get("env"))
        return {name: _resolve(value, context) for name, value in given.items()}

    context["env"] = variables(workflow)
    context["env"] |= variables(job)
    key = "defaults.run.working-directory"
    folder = text(value_at(job, key) or value_at(workflow, key))
    steps = [
        Step(
            _resolve(text(step.get("run")), context),
            _resolve(text(step.get("working-directory")) or folder, context),
            context["env"] | variables(step),
        )
        for step in map(table, items(job.get("steps")))
        if "run" in step and _may_hold(text(step.get("if")), context)
    ]
    containers = [
        Container(host, image, variables(service), published_port(table(service).get("ports")))
        for host, service in table(job.get("services")).items()
        if (image := _resolve(text(table(service).get("image") or service), context))
    ]
    actions = (text(table(step).get("uses")) for step in items(job.get("steps")))
    containers += [Container("", kind) for uses in actions for kind in _SERVER_ACTION.findall(uses)]
    return Job(path, steps, containers)


def _combination(matrix: Mapping[str, Any]) -> dict[str, Any]:
    """Return the first value of each dimension, or the one that needs the least of the machine."""

    def cost(value: Any) -> tuple[bool, ...]:
        words = " ".join([text(value), *variables_of(table(value)).values()]).lower()
        is_other = bool(_OTHER_SYSTEM.search(words))
        return is_other, "nightly" in words, "sqlite" not in words, "postgres" not in words

    chosen = {
        name: min(values, key=cost)
        for name, values in matrix.items()
        if isinstance(values, list) and values and name != "exclude"
    }
    included = table(chosen.pop("include", None))
    return chosen or included


def _resolve(template: str, context: Mapping[str, Any]) -> str:
    def value(match: re.Match[str]) -> str:
        expression = match[1].strip()
        if port := _SERVICE_PORT.fullmatch(expression):
            return port[1]
        found = value_at(context, expression)
        return found if isinstance(found, str) and len(found) < 500 else UNKNOWN

    return _EXPRESSION.sub(value, template)


def _may_hold(condition: str, context: Mapping[str, Any]) -> bool:
    """Return False if a step's condition requires a comparison that is known to fail."""
    return "||" in condition or all(
        (found.lower() == wanted.lower()) == (operator == "==")
        for name, operator, wanted in _COMPARISON.findall(condition[:500])
        if isinstance(found := value_at(context, name), str)
    )
