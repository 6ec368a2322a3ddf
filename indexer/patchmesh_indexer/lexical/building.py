"""Writing segments on several cores. Run as a module, this is one of the processes that do it.

They are plain children, since `multiprocessing` would either fork a program that has threads or
import its `__main__` again. A child ends when its input does, so none outlives its parent.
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
from patchmesh_indexer.lexical.segments import Unread, write_segments

_FILES_PER_PROCESS = 150  # fewer are done before a process has started
_MAX_PROCESSES = 8


def build(folder: Path, files: Iterator[Unread], count: int) -> None:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    processes = min(cores, _MAX_PROCESSES, count // _FILES_PER_PROCESS)
    if processes < 2:
        write_segments(folder, files)
        return
    turn = threading.Lock()

    def take() -> Unread | None:
        with turn:
            return next(files, None)

    with ThreadPoolExecutor(processes) as pool:
        for fed in [pool.submit(_feed, folder, iter(take, None)) for _ in range(processes)]:
            fed.result()


def _feed(folder: Path, files: Iterator[Unread]) -> None:
    # -P: the working directory may be the project that is being indexed.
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


def _received() -> Iterator[Unread]:
    with suppress(EOFError):
        while True:
            yield pickle.load(sys.stdin.buffer)


if __name__ == "__main__":
    gc.disable()  # nothing here makes cycles
    write_segments(Path(sys.argv[1]), _received())
