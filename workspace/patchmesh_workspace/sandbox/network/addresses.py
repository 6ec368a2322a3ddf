"""Which addresses are local or private, and which are the internet."""

import errno
import socket
from collections.abc import Callable
from ipaddress import IPv4Address, IPv6Address, ip_network

Address = IPv4Address | IPv6Address

# Not `is_global`, which also leaves out the documentation ranges. Those are no one's private
# network, and transparent caches answer from them.
_LOCAL = tuple(
    ip_network(network)
    for network in (
        "0.0.0.0/8",
        "10.0.0.0/8",
        "100.64.0.0/10",
        "127.0.0.0/8",
        "169.254.0.0/16",
        "172.16.0.0/12",
        "192.0.0.0/24",
        "192.168.0.0/16",
        "224.0.0.0/4",
        "240.0.0.0/4",
        "::/96",
        "64:ff9b:1::/48",
        "fc00::/7",
        "fe80::/10",
        "fec0::/10",
        "ff00::/8",
    )
)
_ENDS_IN_IPV4 = tuple(map(ip_network, ("::ffff:0:0/96", "::ffff:0:0:0/96", "64:ff9b::/96")))


def is_local(address: Address, is_own: Callable[[Address], bool]) -> bool:
    forms = [address, *_carried(address)]
    return any(form in network for form in forms for network in _LOCAL) or any(map(is_own, forms))


def _carried(address: Address) -> list[IPv4Address]:
    if isinstance(address, IPv4Address):
        return []
    if any(address in network for network in _ENDS_IN_IPV4):
        return [IPv4Address(address.packed[-4:])]
    return [address.sixtofour] if address.sixtofour else list(address.teredo or ())


def belongs_to_this_machine(address: Address) -> bool:
    """Asks the kernel, and sends nothing."""
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    try:
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.bind((str(address), 0))
            # A machine may be set to bind any address, but it routes only from its own.
            probe.connect(probe.getsockname())
    except OSError as error:
        # When the kernel could not be asked, the safe answer is yes.
        return error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)
    return True
