"""Removes details of the server's machine from the logs and journals that remote callers read.

These are environment variables, service and MCP server definitions, and knowledge settings.
"""

from msgspec.structs import replace

from patchmesh_domain import events as ev
from patchmesh_domain.agent.knowledge import KnowledgeSettings
from patchmesh_domain.task.journal import Ended, JournalEntry
from patchmesh_domain.task.project import Project


def screen_entry(entry: ev.LogEntry) -> ev.LogEntry:
    """Return a log entry without the server's details."""
    return replace(entry, events=tuple(map(_event, entry.events)))


def screen_journal(entry: JournalEntry) -> JournalEntry:
    """Return a journal entry without the server's details."""
    if isinstance(entry, Ended) and isinstance(entry.result, Project):
        return replace(entry, result=_project(entry.result))
    return entry


def _event(event: ev.Event) -> ev.Event:
    match event:
        case ev.Submitted():
            return ev.Submitted(replace(event.request, terminal=None))
        case ev.Resumed():
            return replace(event, terminal=None)
        case ev.StepEnded(result=Project() as project):
            return replace(event, result=_project(project))
    return event


def _project(project: Project) -> Project:
    settings = replace(project.settings, env={}, services={}, knowledge=KnowledgeSettings())
    environment = replace(project.environment, variables=None)
    return replace(project, settings=settings, environment=environment, servers=())
