"""A program that runs an MCP server, and kills its process group when it or the worker exits.

A killed worker cannot clean up, and not every server exits when its standard input closes.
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
