"""An evaluation's folder: all that a later run needs to go on, and what it reports."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from patchmesh.evaluation.instances import Instance, digest
from patchmesh.evaluation.limits import EvaluationLimits
from patchmesh.evaluation.verdicts import Verdict
from patchmesh_domain.errors import UsageError
from patchmesh_domain.spend.amounts import Spend
from patchmesh_workspace.system.durable_files import replacing
from patchmesh_workspace.system.locks import try_lock

FORMAT = 1

S = TypeVar("S", bound=Struct)


class Trial(Struct):
    """One flow's go at one instance."""

    instance: str
    flow: str
    question: str
    task: str | None = None
    held: bool = False  # its task may be spending, so all of its cap counts against the budget
    spend: Spend = Spend()
    status: str | None = None
    reason: str | None = None
    seconds: float = 0
    patch: str | None = None  # None until its task has got as far as it will
    verdict: Verdict | None = None
    standard: str = ""  # that the verdict was reached by
    format: int = FORMAT

    @property
    def has_begun(self) -> bool:
        return self.held or self.spend != Spend()


class _Version(Struct):
    format: int = FORMAT


class OutputFolder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        path = folder / "terms.json"
        self.terms = _read(path, EvaluationLimits) if path.exists() else None
        found = (_read(path, Trial) for path in sorted(folder.glob("trials/*.json")))
        self.trials = {(trial.instance, trial.flow): trial for trial in found}

    @property
    def has_begun(self) -> bool:
        return any(trial.has_begun for trial in self.trials.values())

    def agree(self, terms: EvaluationLimits) -> None:
        if self.terms and self.terms.id != terms.id:
            for path in self.folder.glob("trials/*.json"):
                path.unlink()
            self.trials = {}
        self.terms = terms
        self.write("terms.json", msgspec.json.encode(terms))

    def trial(self, instance: Instance, flow: str) -> Trial:
        found = self.trials.get(key := (instance.instance_id, flow))
        if found and found.question == instance.question:
            return found
        if found and found.has_begun:
            raise UsageError(
                f"{instance.instance_id} had another base_commit or problem_statement when it "
                "was run; give it a new instance_id, or use another --out"
            )
        self.trials[key] = Trial(*key, instance.question)
        return self.trials[key]

    def save(self, trial: Trial) -> None:
        self.write(f"trials/{digest(trial.instance, trial.flow)}.json", msgspec.json.encode(trial))

    def write_predictions(self, flows: Sequence[str]) -> dict[str, Path]:
        """In ASCII, since SWE-bench's harness reads them in the locale's encoding."""
        assert self.terms
        paths = {}
        for flow in flows:
            name = f"patchmesh-{flow}-{self.terms.id[:6]}"
            rows = (
                {"instance_id": t.instance, "model_name_or_path": name, "model_patch": t.patch}
                for _, t in sorted(self.trials.items())
                if t.flow == flow and t.patch is not None
            )
            lines = "".join(f"{json.dumps(row)}\n" for row in rows)
            paths[flow] = self.write(f"predictions-{flow}.jsonl", lines.encode())
        return paths

    def write(self, name: str, content: bytes) -> Path:
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        with replacing(path) as draft:
            draft.write_bytes(content)
        return path


@contextmanager
def open_record(folder: Path) -> Iterator[OutputFolder]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot use {folder}: {error.strerror}; give another --out") from None
    if (lock := try_lock(folder)) is None:
        raise UsageError(f"another `patchmesh eval` is at work in {folder}")
    try:
        names = {path.name for path in folder.iterdir()}
        if names & {"trials", "report.json"} and "terms.json" not in names:
            raise UsageError(f"{folder} has files that `eval` would replace; give another --out")
        yield OutputFolder(folder)
    finally:
        os.close(lock)


def _read(path: Path, kind: type[S]) -> S:
    try:
        data = path.read_bytes()
        if msgspec.json.decode(data, type=_Version).format > FORMAT:
            raise UsageError(f"{path} is from a later release of patchmesh; upgrade")
        return msgspec.json.decode(data, type=kind)
    except msgspec.DecodeError as error:
        raise UsageError(f"{path} is damaged ({error}); restore it, or use another --out") from None
