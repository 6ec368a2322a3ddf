"""A program that binds ports in a sandbox's network namespace, and sends back the sockets.

`listeners.py` runs it with the arguments SOCKET_FD PID PORT..., so that the worker can accept
connections that are made to localhost inside a sandbox with no network, as for the registry proxy.

It is a separate process because only a single-threaded process may change its user namespace, and
it can never change back.
"""

import ctypes
import fcntl
import os
import socket
import sys

_NS_GET_USERNS = 0xB701  # see ioctl_ns(2)


def _join(namespace: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(namespace, 0):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def main(parent_socket_fd: int, pid: int, *ports: int) -> None:
    network = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
    # Bubblewrap nests user namespaces: join the one that owns the network, not the process's own.
    owner = fcntl.ioctl(network, _NS_GET_USERNS)
    if not os.path.samestat(os.fstat(owner), os.stat("/proc/self/ns/user")):
        _join(owner)
    _join(network)
    with socket.socket(fileno=parent_socket_fd) as parent:
        parent.setblocking(False)  # the parent reads only after this process has exited
        for port in ports:
            with socket.create_server(("127.0.0.1", port), backlog=1024) as listener:
                socket.send_fds(parent, [b"."], [listener.fileno()])


if __name__ == "__main__":
    try:
        main(*map(int, sys.argv[1:]))
    except (OSError, OverflowError) as error:
        sys.exit(str(error))
