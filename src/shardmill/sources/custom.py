"""The base class for users' own sources. This module is public, and quick to import."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow as pa


class Source(ABC):
    """A table that your own code reads. Subclass this, and set `source.format = "module:Class"`.

    It is built afresh in each worker, from `source.uri` and `source.options`.
    """

    def __init__(self, location: str, **options: Any) -> None:
        self.location = location
        self.options = options

    @abstractmethod
    def parts(self) -> Iterable[tuple[str, str]]:
        """A name and a fingerprint for each piece that can be read on its own.

        A part is read again only when its fingerprint changes. A name such as `test` puts it in that split.
        """

    @abstractmethod
    def read(self, part: str) -> "Iterable[pa.Table | pa.RecordBatch]":
        """The part's rows. It is called twice, for the types and for the values, and must give the same rows."""
