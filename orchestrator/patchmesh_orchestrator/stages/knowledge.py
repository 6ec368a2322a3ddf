"""Fetches the task's documents and the documentation of its libraries, before any agent starts."""

from patchmesh_domain.agent.knowledge import GatheredDocuments, ReadingList, packages_named
from patchmesh_domain.task.steps import Assignment, Section
from patchmesh_orchestrator.engine.run import Run
from patchmesh_orchestrator.stages.brief import Brief

_MISSING = "Documents that came with the task but could not be fetched (do not guess what they say)"


def gather(run: Run, brief: Brief) -> Brief:
    """Add the fetched documents to the brief. No step runs if there is nothing to fetch."""
    task, project, request = run.task, brief.project, run.task.request
    # Only replies up to the one that began this round count, so that a later reply does not change
    # this step's job.
    replies = tuple(
        task.replies[: task.replies_seen_before[task.round] + 1] if task.round > 1 else ()
    )
    if request.review:
        wanted = ReadingList(request.docs, (), ())
    else:
        packages = packages_named("\n".join([request.text, *replies]), project.packages)
        wanted = ReadingList(request.docs, packages, project.settings.knowledge.sources)
    if not (wanted.docs or wanted.packages or wanted.libraries):
        return brief
    cap = task.cap(project.settings)
    job = Assignment(project, request.text, replies, cap, reading=wanted)
    found = run.step("knowledge", "researcher", job, GatheredDocuments)
    missing = [Section(_MISSING, ", ".join(found.missing))] if found.missing else []
    return brief._replace(documents=found.documents, knowledge=(*brief.knowledge, *missing))
