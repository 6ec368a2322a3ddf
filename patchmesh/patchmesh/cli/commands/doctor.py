"""`patchmesh doctor`: tries each thing that a task needs, and reports what is wrong.

Each check is a function that returns a description of what it found, or raises the problem.
"""

import asyncio
import os
from argparse import Namespace
from collections.abc import Awaitable, Callable
from functools import partial

from msgspec import Struct

from patchmesh.cli.output import note, say, say_json
from patchmesh.client.mesh import connect
from patchmesh.home import configured_servers, find_home
from patchmesh.local.programs import PACKAGES, require_program
from patchmesh.submission.repo_location import locate
from patchmesh.submission.requests import machine_settings, make_request
from patchmesh_agents.executor.base_checks import try_base
from patchmesh_agents.executor.prepare import read_project
from patchmesh_bus.health import check_inbox
from patchmesh_domain.errors import PatchmeshError
from patchmesh_domain.settings.submission import Submission
from patchmesh_domain.task.project import Check, Project
from patchmesh_domain.text import counted, list_names
from patchmesh_models.access import ProviderCredentials
from patchmesh_workspace.checks.results import CheckRun
from patchmesh_workspace.checks.running import run_checks
from patchmesh_workspace.git.repository import NotARepository
from patchmesh_workspace.sandbox.limits import size
from patchmesh_workspace.system.user_files import operator_settings
from patchmesh_workspace.workspace import Workspace, confinement


class DoctorFinding(Struct):
    """The result of one check."""

    name: str
    ok: bool
    detail: str


async def doctor(args: Namespace) -> int:
    is_remote = os.environ.get("PATCHMESH_NATS_URL") or os.environ.get("PATCHMESH_URL")
    needed = [name for name in PACKAGES if not (name.endswith("-server") and is_remote)]
    checks_by_name: dict[str, Callable[[], Awaitable[str]]] = {
        **{name: partial(asyncio.to_thread, require_program, name) for name in needed},
        **({} if args.no_sandbox else {"sandbox": _sandbox}),
        "limits": partial(_limits, not args.no_sandbox),
        "mesh": _mesh,
        "model": _model,
        "project": partial(_project, args.repo, not args.no_sandbox),
    }
    findings = []
    for name, run_check in checks_by_name.items():
        try:
            finding = DoctorFinding(name, True, await run_check())
        except (PatchmeshError, OSError) as error:
            finding = DoctorFinding(name, False, str(error))
        findings.append(finding)
        if not args.json:
            detail = finding.detail.replace("\n", "\n" + " " * 22)
            say(f"{'ok' if finding.ok else 'PROBLEM':8}{name:14}{detail}")
    healthy = all(finding.ok for finding in findings)
    if args.json:
        say_json({"ok": healthy, "findings": findings})
    return 0 if healthy else 1


async def _sandbox() -> str:
    async with Workspace(find_home()) as workspace:
        overlays = await workspace.require_isolation(sandboxed=True)
    works = "it refuses a write and a connection outside it"
    return works if overlays else f"{works}; overlays are unavailable, so each step uses a copy"


async def _limits(sandboxed: bool) -> str:
    """Describe a sandbox's resource limits, and which of them the kernel enforces."""
    async with Workspace(find_home()) as workspace:
        limits = workspace.limits()
    namespaced = confinement(sandboxed) == "bubblewrap"
    in_kernel = {
        "memory" if controller == "memory" else "processes": f"cgroup v{cgroup.version}"
        for controller, cgroup in limits.cgroups.items()
        if namespaced
    }
    if namespaced and os.geteuid() != 0:
        in_kernel.setdefault("processes", "RLIMIT_NPROC")
    lines = [
        f"each sandbox may use {size(limits.memory)} of memory, {size(limits.disk)} of disk "
        f"and {limits.processes:,} processes",
        "a watcher measures them several times a second",
        *(f"the kernel also limits {name}, with {means}" for name, means in in_kernel.items()),
    ]
    if namespaced and "memory" not in in_kernel:
        lines.append("no memory cgroup is delegated to this process; see docs/security.md")
    return "\n".join(lines)


async def _mesh() -> str:
    async with connect() as mesh:
        bus = await mesh.bus()
        await bus.store.require_reachable()
        inbox = await check_inbox(bus)
    where = "NATS and Redis answer" if configured_servers() else f"state is in {mesh.home}"
    return f"{where}; {inbox}"


async def _model() -> str:
    settings = machine_settings()
    if configured_servers():
        return "the mesh's workers hold the keys"
    model = ProviderCredentials.from_env(os.environ).choose(settings.roles["coder"].model, "strong")
    return f"{model} (no call was made)"


async def _project(repo: str, sandbox: bool) -> str:
    """Run the project's checks on its HEAD, as a task would before changing anything."""
    try:
        location = await locate(repo, os.environ)
        request = await make_request(Submission("examine", no_sandbox=not sandbox), location)
    except NotARepository:
        if repo == ".":
            return "there is no repository here"
        raise
    home = find_home()
    async with Workspace(home, allow_unsandboxed=True) as workspace:

        async def run(project: Project) -> list[CheckRun]:
            how = "installed" if project.environment.installed else "borrowed"
            if project.environment.installed:
                note("Installing the dependencies, which can take minutes the first time...")
            async with workspace.checkout(project, project.base, location.secrets) as checkout:
                note(f"Running the checks on {project.base[:10]}, with {how} dependencies...")
                return await run_checks(checkout, project.checks, project.settings.check_timeout)

        project = await read_project(workspace, request, operator_settings(home), location.secrets)
        for notice in project.notices:
            note(notice)
        if not any(check.kind == "test" for check in project.checks):
            raise PatchmeshError(
                "no test command was found, so tasks would end unverified; run `patchmesh init` "
                "and name one"
            )
        runs, _ = await try_base(project, run)
    pairs = list(zip(project.checks, runs, strict=True))
    text = "\n".join(_explain(check, done) for check, done in pairs)
    if any(c.kind == "test" and (done.exit_code or done.tests == {}) for c, done in pairs):
        raise PatchmeshError(text)
    return text


def _explain(check: Check, run: CheckRun) -> str:
    """Describe a check's result, and what a failure would mean for tasks."""
    name, failed = f"`{check.command}`", sorted(run.having("failed"))
    if run.exit_code == 0:
        count = "" if run.tests is None else " " + counted(run.ran, "test")
        return f"{name} runs no test" if run.tests == {} else f"{name} passes{count}"
    if check.kind == "lint":
        trouble = "is not installed" if run.could_not_start else "fails on this commit"
        return f"{name} {trouble}, so it will not hold a task back"
    advice = "A task can still pass, if it makes some test pass and breaks none."
    if run.missing_dependency or not failed:
        advice = (
            "The sandbox has no network, and none of your variables or ignored files. If the "
            "tests need some, see `setup`, `services`, `env` and `grants` in patchmesh.toml."
        )
    last_lines = "\n".join(run.output.strip().splitlines()[-15:])
    return f"{name} fails{': ' if failed else ''}{list_names(failed, 5)}\n{last_lines}\n{advice}"
