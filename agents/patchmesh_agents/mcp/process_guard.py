"""A program that runs a server, and ends its process group when the server or the worker ends.

A worker that is killed can clean nothing up, and not every server exits when its input closes.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress


def main(worker: int, command: list[str]) -> None:
    try:
        server = subprocess.Popen(command)
    except OSError as error:
        sys.exit(str(error))
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    while server.poll() is None and os.getppid() == worker:
        with suppress(subprocess.TimeoutExpired):
            server.wait(0.2)
    os.killpg(os.getpid(), signal.SIGTERM)  # `docker run` needs the chance to stop its container
    with suppress(subprocess.TimeoutExpired):
        server.wait(1)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
