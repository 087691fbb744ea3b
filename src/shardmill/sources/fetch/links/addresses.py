"""A URL that comes from data must not reach into the network that Shardmill runs in."""

from collections.abc import Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

_NAT64 = ip_network("64:ff9b::/96")
_AZURE_HOST = ip_address("168.63.129.16")  # Public by its number, but each Azure machine's own host.


class PrivateAddress(Exception):
    """A link leads to an address that it may not reach."""


def check_address(address: str, allowed: Sequence[str]) -> None:
    """Refuse all but public addresses and those in the `allowed` networks."""
    try:
        reached = _reached(ip_address(address))
    except ValueError:  # Such as 0x7f.1, which the system would read as an address all the same.
        raise PrivateAddress from None
    if not (_is_public(reached) or any(reached in ip_network(network, strict=False) for network in allowed)):
        raise PrivateAddress


def _reached(address: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    """The address that a connection reaches. An IPv6 address may be only a wrapping for an IPv4 one."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def _is_public(address: IPv4Address | IPv6Address) -> bool:
    site_local = isinstance(address, IPv6Address) and address.is_site_local
    return address.is_global and not (
        address.is_multicast or address.is_reserved or site_local or address == _AZURE_HOST
    )
