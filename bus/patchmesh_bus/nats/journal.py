"""A step's journal: what lets another worker go on where one stopped."""

import time
from collections.abc import Callable, Sequence
from contextlib import aclosing
from datetime import UTC, datetime
from urllib.parse import unquote

from nats.js import JetStreamContext
from nats.js.api import ConsumerConfig, DeliverPolicy

from patchmesh_bus.nats.append_log import AppendLog
from patchmesh_bus.nats.blobs import Blobs
from patchmesh_bus.nats.replay import replay
from patchmesh_bus.nats.streams import JOURNAL, subject
from patchmesh_domain.spend.amounts import Amount, Charge, Spend
from patchmesh_domain.task.charges import by_model, charge_of
from patchmesh_domain.task.journal import Claimed, JournalEntry, JournalRecord

DAY_SECONDS = 24 * 3600
_CLOCK_SKEW_SECONDS = 600


class _DatedRecord(JournalRecord, frozen=True):
    """The last record alone also tells what the step has spent on the day of its last call."""

    day: int = 0  # UTC, since 1970
    before_day: int = 0  # the nanodollars that were charged on earlier days
    charges: tuple[Charge, ...] = ()  # all that was billed, by model


class Journal:
    """Once another worker has claimed the step, every write here raises `Overtaken`."""

    def __init__(self, js: JetStreamContext, blobs: Blobs, task: str, step: str) -> None:
        self._chain = AppendLog(js, blobs, JOURNAL, subject("journal", task, step), _DatedRecord)
        self.task = task
        self.step = step
        self.seq = 0
        self.spend = Spend()
        self.charges: tuple[Charge, ...] = ()
        self.in_flight = Amount()
        self.on_write: Callable[[Sequence[JournalEntry]], None] | None = None
        self.day = 0
        self._before_day = 0
        self._unwritten: list[JournalEntry] = []

    @property
    def charged_on_day(self) -> int:
        return self.spend.charged.nano_usd - self._before_day

    def enter_day(self, day: int) -> None:
        """Between calls: a call belongs to the day on which it was reserved."""
        if day > self.day:
            self.day, self._before_day = day, self.spend.charged.nano_usd

    async def read(self) -> list[JournalEntry]:
        """The entries that this object has not yet seen."""
        entries: list[JournalEntry] = []
        async for seq, record in self._chain.read(self.seq):
            self._advance(seq, record)
            entries += record.entries
        return entries

    async def skip_to_end(self) -> None:
        if found := await self._chain.last():
            self._advance(*found)

    async def claim(self, attempt: int, worker: str) -> None:
        await self.abandon_call(Claimed(attempt, worker))

    async def abandon_call(self, *entries: JournalEntry) -> None:
        """Write, counting any call in flight at its worst case: its bill will never be known."""
        await self.write(*entries, spent=Spend(unconfirmed=self.in_flight))

    def add(self, entry: JournalEntry) -> None:
        """Keep an entry for the next write, which saves a round trip on every turn."""
        self._unwritten.append(entry)

    async def flush(self) -> None:
        if self._unwritten:
            await self.write()

    async def write(
        self, *entries: JournalEntry, spent: Spend | None = None, in_flight: Amount | None = None
    ) -> None:
        record = _DatedRecord(
            time.time(),
            (*self._unwritten, *entries),
            self.spend + spent if spent else self.spend,
            in_flight or Amount(),
            day=self.day,
            before_day=self._before_day,
            charges=by_model([*self.charges, *filter(None, map(charge_of, entries))]),
        )
        self._unwritten = []
        self._advance(await self._chain.append(record, self.seq), record)
        if self.on_write:
            self.on_write(entries)

    def _advance(self, seq: int, record: _DatedRecord) -> None:
        self.seq, self.spend, self.in_flight = seq, record.spend, record.in_flight
        self.day, self._before_day, self.charges = record.day, record.before_day, record.charges


async def steps_since(js: JetStreamContext, day: int) -> set[tuple[str, str]]:
    """The task and name of each step that has written to its journal since the day began."""
    config = ConsumerConfig(
        deliver_policy=DeliverPolicy.BY_START_TIME,
        opt_start_time=datetime.fromtimestamp(day * DAY_SECONDS - _CLOCK_SKEW_SECONDS, UTC),
        headers_only=True,
    )
    async with aclosing(replay(js, JOURNAL, config)) as batches:
        subjects = {message.subject async for batch in batches for message in batch}
    return {(unquote(task), unquote(step)) for *_, task, step in (s.split(".") for s in subjects)}
