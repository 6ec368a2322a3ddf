"""Computes embeddings of the repository's code in the background, for semantic search."""

from functools import partial

from patchmesh_domain.agent.search import Embed, Embedded
from patchmesh_domain.settings.flows import INDEXER
from patchmesh_domain.task.project import Project
from patchmesh_orchestrator.engine.run import Run


def start_embedding(run: Run, project: Project) -> None:
    """Start the embedding step. Nothing waits for it, and its failure does not affect the task."""
    # After a follow-up or a rewind it would be a new step, with a second share of the budget.
    rewound = any(step.hidden for step in run.task.steps.values())
    if project.settings.embeds and run.task.round == 1 and not rewound:
        job = Embed(project, run.task.cap(project.settings))
        run.background(partial(run.step, "embed", INDEXER, job, Embedded), needed=False)
