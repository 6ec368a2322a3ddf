"""The entries of a step's journal. They are stored: a field may be added, with a default."""

from collections.abc import Iterable

from msgspec import Struct, field

from patchmesh_domain.agent.messages import ModelReply, ToolSpec, UserMessage
from patchmesh_domain.events import FORMAT
from patchmesh_domain.spend.amounts import Amount, Charge, Spend
from patchmesh_domain.task.project import Commit, FileChange
from patchmesh_domain.task.results import Result
from patchmesh_domain.task.steps import Section


class Claimed(Struct, frozen=True, tag="claimed"):
    attempt: int
    worker: str


class Released(Struct, frozen=True, tag="released"):
    """The worker let go in good order, so its claim does not count as a crash."""


class ConversationStarted(Struct, frozen=True, tag="opened"):
    """The start of a history: the first one, or the one after a compaction."""

    system: str
    tools: tuple[ToolSpec, ...]
    sections: tuple[Section, ...]
    replies_seen: int = field(name="heard")
    start: Commit | None


class ModelReplied(Struct, frozen=True, tag="answered"):
    reply: ModelReply
    charge: Amount
    compaction: bool = False


class ToolsRan(Struct, frozen=True, tag="acted"):
    """What the agent was told after a reply, and what its tools did to the files."""

    message: UserMessage
    changes: tuple[FileChange, ...] = ()
    outputs: tuple[str, ...] = ()  # blobs with the whole of each output that was cut
    replies_seen: int = field(default=0, name="heard")
    no_valid_call: bool = field(
        default=False, name="fumbled"
    )  # the reply had nothing that could be carried out


class Ended(Struct, frozen=True, tag="ended"):
    attempt: int
    result: Result


JournalEntry = Claimed | Released | ConversationStarted | ModelReplied | ToolsRan | Charge | Ended


class JournalRecord(Struct, frozen=True):
    """One write. The last record alone tells what the step has spent."""

    at: float
    entries: tuple[JournalEntry, ...]
    spend: Spend
    in_flight: Amount  # the worst case of a call that has no reply yet
    format: int = FORMAT


def net_changes(entries: Iterable[JournalEntry]) -> list[FileChange]:
    """The last change to each path."""
    acts = (entry for entry in entries if isinstance(entry, ToolsRan))
    return list({change.path: change for act in acts for change in act.changes}.values())
