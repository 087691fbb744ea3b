"""The hosts of a run: where each listens, and whether the others can reach it there."""

import contextlib
import os
import socket
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from ipaddress import ip_address

from shardmill.errors import ConfigError
from shardmill.schema.settings import host_and_port

_PROBE_SECONDS = 20


@dataclass(frozen=True)
class Hosts:
    """Where each is reached, as `name:port`, and which of them this one is. The first leads: it alone writes."""

    addresses: tuple[str, ...]
    index: int

    @property
    def count(self) -> int:
        """How many there are."""
        return len(self.addresses)

    @property
    def leads(self) -> bool:
        """Whether this is the first."""
        return self.index == 0


ALONE = Hosts(("",), 0)


@contextlib.contextmanager
def listening(setting: str | None, hosts: int) -> Iterator[str]:
    """Keep this host's port open for each host's `probe`, and give its address.

    A deployment has one config for all, so there each worker's variable takes the setting's place.
    """
    name, port = host_and_port(setting or os.environ.get("SHARDMILL_ADDRESS", ""))
    name = name or socket.gethostname()
    try:
        family, *_, where = min(socket.getaddrinfo(name, port or 0, type=socket.SOCK_STREAM))
        server = socket.create_server(where[:2], family=family, backlog=hosts)
    except OSError as error:
        raise ConfigError(
            f"train.address: this machine cannot listen at {name}{f':{port}' if port else ''} ({error.strerror}). "
            "Give one of its own addresses, and a free port or none."
        ) from error
    with server:
        number, port = server.getsockname()[:2]
        if ip_address(number).is_unspecified:
            raise ConfigError(
                f"train.address: {name} is no address that another host could reach. Give this one's own."
            )
        yield f"[{number}]:{port}" if family == socket.AF_INET6 else f"{number}:{port}"


def check_addresses(hosts: Sequence[tuple[str, str]]) -> None:
    """Refuse what cannot work, from each host's machine and address. A probe of these would reach the wrong host."""
    addresses = [address for _, address in hosts]
    if len(set(addresses)) < len(addresses):
        raise ConfigError(f"train.address: the hosts need one each, and have {', '.join(addresses)}.")
    local = [address for address in addresses if ip_address(host_and_port(address)[0] or "").is_loopback]
    if local and len({machine for machine, _ in hosts}) > 1:  # Debian gives a machine's own name such an address.
        raise ConfigError(f"train.address: other machines cannot reach a host at {local[0]}. Set it on each.")


def probe(hosts: Hosts) -> None:
    """Connect to each host, or raise an error that names the one out of reach."""
    for number, address in enumerate(hosts.addresses, start=1):
        name, port = host_and_port(address)
        try:
            socket.create_connection((name, port or 0), _PROBE_SECONDS).close()
        except OSError as error:
            raise ConfigError(
                f"Host {hosts.index + 1} cannot reach host {number} at {address} ({error.strerror or error}). Set "
                "train.address on each host to an address and a port that the others can reach, through any firewall."
            ) from error
