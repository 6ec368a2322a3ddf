"""An evaluation's output folder: its predictions, its report, and the state needed to resume."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct, field

from patchmesh.evaluation.instances import Instance, digest
from patchmesh.evaluation.limits import EvaluationLimits
from patchmesh.evaluation.verdicts import Verdict
from patchmesh_domain.errors import UsageError
from patchmesh_domain.spend.amounts import Spend
from patchmesh_workspace.system.descriptors import closing_fd
from patchmesh_workspace.system.durable_files import replacing
from patchmesh_workspace.system.locks import try_lock

FORMAT = 1

S = TypeVar("S", bound=Struct)


class Trial(Struct):
    """One flow's attempt at one instance."""

    instance: str
    flow: str
    task_digest: str = field(name="question")  # of the base commit and the problem statement
    task: str | None = None
    held: bool = False  # its task may be spending, so all of its cap counts against the budget
    spend: Spend = Spend()
    status: str | None = None
    reason: str | None = None
    seconds: float = 0
    patch: str | None = None  # None until its task has stopped for good
    verdict: Verdict | None = None
    # A digest of the tests and settings that gave the verdict.
    grading_digest: str = field(default="", name="standard")
    format: int = FORMAT

    @property
    def has_begun(self) -> bool:
        return self.held or self.spend != Spend()


class _Version(Struct):
    format: int = FORMAT


class OutputFolder:
    """Reads and writes the folder. `limits` holds the stored limits, or None in a new folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        path = folder / "terms.json"
        self.limits = _read(path, EvaluationLimits) if path.exists() else None
        stored = (_read(path, Trial) for path in sorted(folder.glob("trials/*.json")))
        self.trials = {(trial.instance, trial.flow): trial for trial in stored}

    @property
    def has_begun(self) -> bool:
        return any(trial.has_begun for trial in self.trials.values())

    def set_limits(self, limits: EvaluationLimits) -> None:
        """Store the limits. If they belong to a new evaluation, delete the earlier trials."""
        if self.limits and self.limits.id != limits.id:
            for path in self.folder.glob("trials/*.json"):
                path.unlink()
            self.trials = {}
        self.limits = limits
        self.write("terms.json", msgspec.json.encode(limits))

    def trial(self, instance: Instance, flow: str) -> Trial:
        """Return the stored trial of this instance and flow, or a new one."""
        stored = self.trials.get(key := (instance.instance_id, flow))
        if stored and stored.task_digest == instance.task_digest:
            return stored
        if stored and stored.has_begun:
            raise UsageError(
                f"{instance.instance_id} had another base_commit or problem_statement when it "
                "was run; give it a new instance_id, or use another --out"
            )
        self.trials[key] = Trial(*key, instance.task_digest)
        return self.trials[key]

    def save(self, trial: Trial) -> None:
        self.write(f"trials/{digest(trial.instance, trial.flow)}.json", msgspec.json.encode(trial))

    def write_predictions(self, flows: Sequence[str]) -> dict[str, Path]:
        """Write each flow's patches in SWE-bench's format, and return the files by flow.

        They are ASCII, because SWE-bench's harness reads them in the locale's encoding.
        """
        assert self.limits
        paths = {}
        for flow in flows:
            name = f"patchmesh-{flow}-{self.limits.id[:6]}"
            rows = (
                {"instance_id": t.instance, "model_name_or_path": name, "model_patch": t.patch}
                for _, t in sorted(self.trials.items())
                if t.flow == flow and t.patch is not None
            )
            lines = "".join(f"{json.dumps(row)}\n" for row in rows)
            paths[flow] = self.write(f"predictions-{flow}.jsonl", lines.encode())
        return paths

    def write(self, name: str, content: bytes) -> Path:
        """Write a file in the folder atomically."""
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        with replacing(path) as draft:
            draft.write_bytes(content)
        return path


@contextmanager
def open_output_folder(folder: Path) -> Iterator[OutputFolder]:
    """Create and lock the output folder, refusing one with files that are not an evaluation's."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot use {folder}: {error.strerror}; give another --out") from None
    if (lock := try_lock(folder)) is None:
        raise UsageError(f"another `patchmesh eval` is running in {folder}")
    with closing_fd(lock):
        names = {path.name for path in folder.iterdir()}
        if names & {"trials", "report.json"} and "terms.json" not in names:
            raise UsageError(f"{folder} has files that `eval` would replace; give another --out")
        yield OutputFolder(folder)


def _read(path: Path, kind: type[S]) -> S:
    try:
        data = path.read_bytes()
        if msgspec.json.decode(data, type=_Version).format > FORMAT:
            raise UsageError(f"{path} is from a later release of patchmesh; upgrade")
        return msgspec.json.decode(data, type=kind)
    except msgspec.DecodeError as error:
        raise UsageError(f"{path} is damaged ({error}); restore it, or use another --out") from None
