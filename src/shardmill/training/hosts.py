"""The machines that train one model together."""

from dataclasses import dataclass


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
