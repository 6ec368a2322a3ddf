"""Runs an instance's hidden tests, in a copy of the repository that no agent can read."""

import asyncio
import os
import shlex
from pathlib import Path

from msgspec.structs import replace

from patchmesh.evaluation.instances import Instance
from patchmesh.evaluation.verdicts import Criteria, Verdict
from patchmesh.submission.requests import this_terminal
from patchmesh_agents.executor.base_checks import try_base
from patchmesh_agents.executor.prepare import read_project
from patchmesh_domain.errors import EnvironmentProblem
from patchmesh_domain.task.project import Check, Project
from patchmesh_domain.task.request import TaskRequest
from patchmesh_workspace.checks.comparison import steady
from patchmesh_workspace.checks.definitions import touched_definitions
from patchmesh_workspace.checks.results import CheckRun
from patchmesh_workspace.checks.running import run_checks
from patchmesh_workspace.ecosystems.manifests import dependencies_differ
from patchmesh_workspace.environments.installs import InstallFailed
from patchmesh_workspace.environments.trust import Untrusted
from patchmesh_workspace.git.commands import GitError
from patchmesh_workspace.git.mirror import Mirror
from patchmesh_workspace.system.user_files import operator_settings
from patchmesh_workspace.workspace import Workspace

NO_COMMAND = Verdict("not_judged", "no test command; give --test, or test_command in the line")

_SOURCES = (".py", ".js", ".jsx", ".cjs", ".mjs", ".ts", ".tsx", ".go", ".rs", ".rb", ".sh")


class _PatchDoesNotApply(Exception):
    """A patch does not apply to the base commit."""


class Judge:
    """Judges results for one instance. Call `prepare` once, and then `judge` for each result."""

    _project: Project
    _mirror: Mirror
    _with_tests: str  # the base, with `test_patch`
    _criteria: Criteria

    def __init__(self, workspace: Workspace, instance: Instance, cores: asyncio.Semaphore) -> None:
        self._workspace = workspace
        self._instance = instance
        self._cores = cores
        self._hidden: list[str] = []
        self._in_gold: set[str] = set()

    async def prepare(self, root: Path, base: str, sandbox: bool) -> Verdict | None:
        """Run the hidden tests on the base and with the gold (reference) patch.

        Return None if they can judge results, or else the verdict that says why they cannot.
        """
        request = TaskRequest("", str(root), base, sandbox=sandbox, terminal=this_terminal())
        operator = operator_settings(self._workspace.home)
        try:
            self._project = await read_project(self._workspace, request, operator, os.environ)
        except Untrusted:
            raise EnvironmentProblem(
                "patchmesh.toml asks for grants, which `eval` does not give; use --settings"
            ) from None
        if self._instance.test_command is None:
            return NO_COMMAND
        self._mirror = await self._workspace.mirror(str(root), base)
        try:
            self._criteria = await self._measure()
        except _PatchDoesNotApply as error:
            return Verdict("not_judged", str(error))
        if (flaw := self._criteria.flaw()) or not self._criteria.is_doubtful:
            return flaw
        without_hidden = replace(self._project, checks=(await self._check(base),))
        return self._criteria.resolve_doubt(await self._run(without_hidden, base))

    async def judge(self, patch: str) -> Verdict:
        """Apply a result to the base, run the hidden tests on it, and return the verdict."""
        if not patch:
            return self._criteria.judge(self._criteria.base)
        try:
            result = await self._apply(patch, "the result")
        except _PatchDoesNotApply as error:
            return Verdict("not_judged", str(error))
        try:
            return self._criteria.judge(await self._run_hidden(result))
        except InstallFailed as error:
            if not await dependencies_differ(self._mirror, self._project.base, result):
                raise
            return Verdict("unresolved", str(error))

    async def _measure(self) -> Criteria:
        """Run the hidden tests without and with the gold patch, to learn what a result must do."""
        instance, base = self._instance, self._project.base
        self._with_tests = await self._apply(instance.test_patch, "test_patch")
        gold = await self._apply(instance.patch, "patch")
        self._hidden = await self._mirror.changed(base, self._with_tests)
        self._in_gold = set(await self._mirror.changed(base, gold))
        check = await self._check(self._with_tests)
        self._project = replace(self._project, checks=(check,))

        async def on_base(project: Project) -> list[CheckRun]:
            return [await self._run(project, self._with_tests)]

        (before,), installed = await try_base(self._project, on_base)
        if installed:
            self._project = self._project.with_installed_dependencies()
        if before.having("failed"):  # so that a flaky failure is not mistaken for a fix
            before = steady(before, await self._run(self._project, self._with_tests))
        with_gold = await self._run_hidden(gold) if instance.patch else None
        return Criteria(replace(instance, test_command=check.command), before, with_gold)

    async def _check(self, commit: str) -> Check:
        """Return the test command, with {files} replaced by the test files that `commit` has."""
        tree, instance = await self._mirror.tree(commit), self._instance
        assert instance.test_command
        listed = (*instance.fail_to_pass, *(instance.pass_to_pass or ()))
        paths = {*self._hidden, *(name.partition("::")[0] for name in listed)}
        test_files = sorted(path for path in paths if path in tree and path.endswith(_SOURCES))
        files = shlex.join(f"./{path}" if path.startswith("-") else path for path in test_files)
        return Check(instance.test_command.replace("{files}", files))

    async def _run_hidden(self, commit: str) -> CheckRun:
        """Run the hidden tests on a result.

        The result's own changes to tests and test settings are reverted first, so that they cannot
        affect the verdict. Files that the gold patch also changes are exempt.
        """
        touched = await touched_definitions(self._mirror, self._project, commit)
        restored = [*self._hidden, *(p for p in touched.everything if p not in self._in_gold)]
        mixed = await self._mirror.mix(commit, self._with_tests, restored, self._project.author)
        # Dependencies come from the result's own manifests, unless the hidden tests change those.
        differ = await dependencies_differ(self._mirror, self._project.base, self._with_tests)
        return await self._run(self._project, mixed, None if differ else commit)

    async def _run(self, project: Project, commit: str, manifests: str | None = None) -> CheckRun:
        opened = self._workspace.checkout(project, commit, os.environ, manifests)
        async with self._cores, opened as checkout:
            (run,) = await run_checks(checkout, project.checks, project.settings.check_timeout)
        return run

    async def _apply(self, patch: str, name: str) -> str:
        """Return a commit of the base with `patch` applied. `name` is for the error message."""
        if not patch:
            return self._project.base
        text = patch.removesuffix("\n").encode() + b"\n"
        command = ("apply", "--cached", "--whitespace=nowarn")
        try:
            tree = await self._mirror.build_tree(self._project.base, *command, input=text)
        except GitError as error:
            raise _PatchDoesNotApply(f"{name} does not apply to base_commit: {error}") from None
        return await self._commit(tree)

    async def _commit(self, tree: str) -> str:
        project = self._project
        return await self._mirror.commit(tree, project.base, "For checks only", project.author, 0)
