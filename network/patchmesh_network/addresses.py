"""Telling local and private IP addresses from public ones."""

import asyncio
import errno
import socket
from collections.abc import Callable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

Address = IPv4Address | IPv6Address

# `is_global` is not used, because it also excludes the documentation ranges. Those are nobody's
# private network, and transparent caches answer from them.
_LOCAL_RANGES = (
    *("0.0.0.0/8", "127.0.0.0/8", "::/96"),  # unspecified and loopback
    *("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7", "fec0::/10"),  # private
    *("100.64.0.0/10", "64:ff9b:1::/48"),  # carrier-grade NAT and local NAT64
    *("169.254.0.0/16", "fe80::/10"),  # link-local
    *("224.0.0.0/4", "ff00::/8", "192.0.0.0/24", "240.0.0.0/4"),  # multicast and reserved
)
_LOCAL = tuple(map(ip_network, _LOCAL_RANGES))
_ENDS_IN_IPV4 = tuple(map(ip_network, ("::ffff:0:0/96", "::ffff:0:0:0/96", "64:ff9b::/96")))

AddressCheck = Callable[[Address], bool]

_LOCAL_SUFFIXES = (".localhost", ".local", ".internal", ".home.arpa")


class PrivateAddress(Exception):
    """The request was not sent, because its host is local or private."""


def belongs_to_this_machine(address: Address) -> bool:
    """Return whether the address is one of this machine's. No packet is sent."""
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    try:
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.bind((str(address), 0))
            # A machine may be set to bind any address, but it routes only from its own.
            probe.connect(probe.getsockname())
    except OSError as error:
        # When the kernel could not be asked, assume that the address is local.
        return error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)
    return True


def is_local(address: Address, is_own: AddressCheck = belongs_to_this_machine) -> bool:
    """Return whether an address, or an IPv4 address embedded in it, is local or private."""
    forms = [address, *_embedded_ipv4(address)]
    return any(form in network for form in forms for network in _LOCAL) or any(map(is_own, forms))


def _embedded_ipv4(address: Address) -> list[IPv4Address]:
    if isinstance(address, IPv4Address):
        return []
    if any(address in network for network in _ENDS_IN_IPV4):
        return [IPv4Address(address.packed[-4:])]
    return [address.sixtofour] if address.sixtofour else list(address.teredo or ())


async def allowed_addresses(
    host: str, port: int, is_private: AddressCheck | None, *, proxied: bool
) -> list[str]:
    """Return the host's addresses that pass the check, or raise `PrivateAddress`.

    The caller must connect to exactly these, because a second lookup could return others (DNS
    rebinding). The list is empty if only the proxy resolves the name.
    """
    if is_private is None:
        return [] if proxied else await resolve(host, port)
    try:
        addresses = await resolve(host, port)
    except socket.gaierror:
        if not proxied:
            raise
        # On some networks, only the proxy can resolve public names.
        if "." in host and not host.endswith(_LOCAL_SUFFIXES):
            return []
        addresses = []
    public = [address for address in addresses if not is_private(ip_address(address))]
    # A proxy chooses among the addresses itself, so all of them must be public.
    if not public or (proxied and public != addresses):
        raise PrivateAddress(f"{host}:{port} is a local or private address")
    return public


async def resolve(host: str, port: int) -> list[str]:
    """Return the host's IP addresses, without duplicates."""
    records = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(address[0]) for *_, address in records))
