"""Embedding a repository's code while a task's agents work."""

from functools import partial

from patchmesh_domain.agent.search import Embed, Embedded
from patchmesh_domain.settings.flows import INDEXER
from patchmesh_domain.task.project import Project
from patchmesh_orchestrator.engine.run import Run


def embed_meanwhile(run: Run, project: Project) -> None:
    """Nothing waits for it, its failure stops nothing, and it ends when the task does."""
    # After a follow-up or a rewind it would be a new step, with a second share of the budget.
    rewound = any(step.hidden for step in run.task.steps.values())
    if project.settings.embeds and run.task.round == 1 and not rewound:
        job = Embed(project, run.task.cap(project.settings))
        run.beside(partial(run.step, "embed", INDEXER, job, Embedded), needed=False)
