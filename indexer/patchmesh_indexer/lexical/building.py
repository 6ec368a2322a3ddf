"""Builds segments in parallel. Run as a module, this is one of the worker processes.

The workers are plain subprocesses, because `multiprocessing` would either fork a program that has
threads or import its `__main__` again. A worker exits when its input ends, so none outlives its
parent.
"""

import gc
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from patchmesh_domain.errors import EnvironmentProblem
from patchmesh_indexer.lexical.segments import PendingFile, write_segments

_FILES_PER_PROCESS = 150  # fewer files are indexed faster than a process starts
_MAX_PROCESSES = 8


def build(folder: Path, files: Iterator[PendingFile], count: int) -> None:
    """Index `files`, of which there are `count`, into new segments in `folder`."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    processes = min(cores, _MAX_PROCESSES, count // _FILES_PER_PROCESS)
    if processes < 2:
        write_segments(folder, files)
        return
    lock = threading.Lock()

    def take() -> PendingFile | None:
        with lock:
            return next(files, None)

    with ThreadPoolExecutor(processes) as pool:
        futures = [pool.submit(_run_worker, folder, iter(take, None)) for _ in range(processes)]
        for future in futures:
            future.result()


def _run_worker(folder: Path, files: Iterator[PendingFile]) -> None:
    # -P keeps the working directory, which may be the indexed project, off the import path.
    argv = (sys.executable, "-P", "-m", __name__, folder)
    env = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    pipe = subprocess.PIPE
    with subprocess.Popen(argv, stdin=pipe, stderr=pipe, env=env, process_group=0) as child:
        assert child.stdin
        with suppress(BrokenPipeError):
            for file in files:
                pickle.dump(file, child.stdin)
        errors = child.communicate()[1].decode(errors="replace").strip()
    if child.returncode:
        cause = errors.rpartition("\n")[2] or f"exit code {child.returncode}"
        raise EnvironmentProblem(f"indexing failed: {cause}")


def _read_stdin() -> Iterator[PendingFile]:
    with suppress(EOFError):
        while True:
            yield pickle.load(sys.stdin.buffer)


if __name__ == "__main__":
    gc.disable()  # indexing creates no reference cycles
    write_segments(Path(sys.argv[1]), _read_stdin())
