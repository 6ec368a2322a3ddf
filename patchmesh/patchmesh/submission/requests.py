"""Turning what a person typed into a request, or refusing it before anything is spent."""

import asyncio
import os
import time
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from patchmesh.submission.forge_options import with_github
from patchmesh.submission.repo_location import RepoLocation
from patchmesh_domain.errors import UsageError
from patchmesh_domain.settings.flows import traits_of
from patchmesh_domain.settings.resolution import resolve
from patchmesh_domain.settings.schema import ProjectSettings, Settings
from patchmesh_domain.settings.submission import Submission
from patchmesh_domain.task.request import LocalTerminal, TaskRequest, require_text
from patchmesh_domain.text import printable
from patchmesh_models.access import ProviderCredentials
from patchmesh_workspace.ecosystems.toolchains import toolchain_variables
from patchmesh_workspace.git.repository import Repository
from patchmesh_workspace.system.user_files import operator_settings


async def prepare_request(
    submission: Submission, place: RepoLocation, home: Path, *, remote: bool = False
) -> TaskRequest:
    """A `remote` caller is not at this machine, and gets nothing from its files."""
    if submission.review is None:
        request = await make_request(submission, place)
        request = await with_github(request, submission, place, confined=remote)
    else:
        from patchmesh.submission.reviews import make_review

        for option in ("text", "dirty", "pr", "ci", "merge"):
            if getattr(submission, option):
                raise UsageError(f"a review takes no `{option}`")
        request = await make_review(submission, place, home)
    if submission.doc:
        from patchmesh.submission.documents import read_docs

        request = replace(request, docs=await read_docs(submission.doc, remote=remote))
    return replace(request, terminal=None) if remote else request


async def make_request(submission: Submission, place: RepoLocation) -> TaskRequest:
    require_text(submission.text, "task")
    request = TaskRequest(
        submission.text,
        place.repo,
        flags=submission.flags(),
        sandbox=not submission.no_sandbox,
        terminal=None if place.elsewhere else this_terminal(),
    )
    if submission.dirty:
        from patchmesh_workspace.working_tree.snapshot import snapshot

        if submission.base or not isinstance(place.source, Repository) or place.elsewhere:
            raise UsageError("--dirty needs a repository and a mesh on this machine, and no --base")
        commit, left_out = await snapshot(place.source, time.time())
        is_new = commit != await place.source.find("HEAD")
        name = await place.source.name_of("HEAD") + ", with your uncommitted work" * is_new
        left = tuple(map(printable, left_out[:100]))
        return replace(request, base=commit, base_name=name, dirty=is_new, left_out=left)
    if not submission.base and (empty := await _first_commit(request, place)):
        return replace(request, base=empty, base_name="a new, empty commit")
    base = submission.base or "HEAD"
    commit, name = await asyncio.gather(place.resolve(base), place.name_of(base))
    return replace(request, base=commit, base_name=name)


async def _first_commit(request: TaskRequest, place: RepoLocation) -> str | None:
    """A team can start in a repository that has no commit yet."""
    source = place.source
    if (
        traits_of(request.flags.flow).hands_off
        and isinstance(source, Repository)
        and not place.elsewhere
    ):
        return None if await source.find("HEAD") else await source.empty_commit(time.time())
    return None


def this_terminal() -> LocalTerminal:
    return LocalTerminal(toolchain_variables(os.environ))


def local_settings(request: TaskRequest, home: Path) -> Settings:
    """What the executor will resolve, as far as this machine can tell."""
    project = Repository(Path(request.repo)).working_settings() if request.at_working_tree else None
    return resolve(request.flags, project or ProjectSettings(), operator_settings(home))


def require_models(settings: Settings, variables: Mapping[str, str], review: bool = False) -> None:
    access = ProviderCredentials.from_env(variables)
    needed = ("reviewer",) if review else traits_of(settings.flow).roles
    for role, chosen in settings.roles.items():
        if role in needed:
            access.choose(chosen.model, "strong")
            for other in filter(None, (chosen.fallback_model, chosen.stronger_model)):
                access.choose(other, "strong")
