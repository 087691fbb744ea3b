"""Know which parts were read before. For each part, one receipt in the scratch folder speaks."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.errors import MissingError, StaleError
from shardmill.ingest.read.encode import Receipt, receipt_path, scan_path
from shardmill.ingest.read.items import WORTH_A_THREAD, ItemCollector, Items, Spool
from shardmill.ingest.scratch import READER_VERSION
from shardmill.records.arrays import from_ipc, whole
from shardmill.records.checksums import checksum, key_of
from shardmill.records.grouping import find_contents, narrowed, occurrences
from shardmill.records.index import contents_in
from shardmill.records.stretches import in_threads
from shardmill.schema.settings import Config
from shardmill.sources.base import Problem, Survey
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest
from shardmill.targets.annotated import AnnotatedTarget
from shardmill.targets.registry import target_named

_CLEARED = "A working file was cleared or damaged."
_RECEIPTS_AT_ONCE = 16


@dataclass(frozen=True)
class Encoded:
    """What was read from the source, which has `count` items. `files` are those that the next ingest can use."""

    items: Items
    count: int
    problems: list[Problem]
    files: set[str]


class _ItemFile(NamedTuple):
    """The rows of a file of items that still count, their parts, and the files of their bodies and annotations."""

    table: pa.Table
    parts: np.ndarray
    spool: Spool
    labels: str

    def among(self, is_wanted: Callable[[np.ndarray], np.ndarray]) -> "_ItemFile":
        """The rows whose content `is_wanted` by its first half."""
        rows = np.flatnonzero(is_wanted(contents_in(self.table)[:, 0]))
        return self._replace(table=self.table.take(rows), parts=self.parts[rows])


class Receipts:
    """The receipts that cover a survey's parts.

    A part is known by its fingerprint: a hash of its path, size and stamp, and of all that decides how it is read.
    """

    def __init__(self, survey: Survey, config: Config, scratch: Folder) -> None:
        self._scratch = scratch
        self._listed = issubclass(target_named(survey.layout.task), AnnotatedTarget)
        reading = key_of(READER_VERSION, survey.reader, survey.layout, config.split.seed, config.limits)
        self.fingerprints = survey.parts.fingerprints(seed=int(reading[:16], 16))
        self.fingerprints += occurrences(self.fingerprints)  # A list may have one line twice.
        self._order = narrowed(np.argsort(self.fingerprints))
        self._sorted = self.fingerprints[self._order]
        self._receipts: list[Receipt] = []
        self._checked = 0  # How many of them have been searched for damage.
        self._owner = np.full(len(survey.parts), -1, np.int32)  # Each part's receipt.

    def unread(self) -> np.ndarray:
        """The parts that no receipt covers."""
        return np.flatnonzero(self._owner < 0)

    def recall(self, version: Manifest | None, known: Callable[[], np.ndarray]) -> None:
        """Take over earlier receipts, for the parts whose bodies are all still in a spool or among the `known`.

        Those are the contents that can be copied from the `version`.
        """
        entries = sorted(self._scratch.walk("scans"), key=lambda entry: -entry.modified)  # The newest speaks.
        for entry in entries if len(self._owner) else []:
            if entry.path.endswith(".json"):
                with contextlib.suppress(MissingError, ValueError):
                    self._adopt(entry.path)
        present = {entry.path for entry in entries}
        stored = np.isin(self.fingerprints, self._stored_in(version))
        unstored = set(np.unique(self._owner[~stored]).tolist())
        unsure = [at for at in self._owners() if at in unstored or self._listed or not self._files(at) <= present]
        checked = in_threads(lambda number: self._unspooled(number, present, stored), unsure)
        if unspooled := [some for of_receipt in checked for some in of_receipt]:
            del checked  # One look-up of them all is far quicker than one for each file.
            parts, contents = map(np.concatenate, zip(*unspooled, strict=True))
            unspooled.clear()
            self._owner[parts[find_contents(known(), contents) < 0]] = -1

    def note_stored(self, version: Manifest) -> str:
        """Note that the version has every item of every part, which spares `recall` its look-up. Returns the file."""
        path = _stored_path(version)
        if not np.array_equal(self._stored_in(version), self.fingerprints):
            self._scratch.write(path, self.fingerprints.data, durable=False)
        return path

    def add(self, key: str) -> None:
        """Take the receipt of a job that has just ended."""
        try:
            self._adopt(receipt_path(key))
        except (MissingError, ValueError) as error:
            raise StaleError(_CLEARED) from error

    def unstored(self, version: Manifest, most: int) -> list[pa.Table] | None:
        """The items of the parts that the version was not made of. None, if there are too many."""
        new = ~np.isin(self.fingerprints, self._stored_in(version))
        owners = np.unique(self._owner[new]).tolist()
        if sum(self._receipts[number].items for number in owners) > most:
            return None
        files = (file for number in owners for file in self._item_files(number))
        return [one.table.filter(new[one.parts]) for one in files if new[one.parts].any()]

    def collect(self, is_wanted: Callable[[np.ndarray], np.ndarray] | None = None) -> Encoded:
        """The problems and the items of all parts, in the source's order: all, or those whose content `is_wanted`."""
        first_part = dict(zip(*np.unique(self._owner, return_index=True), strict=True))
        owners = sorted(self._owners(), key=first_part.__getitem__)

        def read(number: int) -> list[tuple[int, _ItemFile]]:
            return [
                (len(file.parts), file.among(is_wanted) if is_wanted else file) for file in self._item_files(number)
            ]

        most = sum(self._receipts[number].items for number in owners)
        collector, files, count = ItemCollector(most, self._listed), set(), 0
        side_by_side = self._scratch.remote or most > WORTH_A_THREAD * len(owners)
        for at in range(0, len(owners), _RECEIPTS_AT_ONCE):
            some = owners[at : at + _RECEIPTS_AT_ONCE]
            for held, file in chain.from_iterable(in_threads(read, some) if side_by_side else map(read, some)):
                collector.add(*file)
                files.add(file.labels)
                count += held
            collector.flush()
        problems: list[tuple[int, Problem]] = []
        for number in owners:
            receipt = self._receipts[number]
            files |= self._files(number)
            parts = self._parts(np.array([fingerprint for fingerprint, _ in receipt.problems], np.uint64))
            for part, (_, problem) in zip(parts.tolist(), receipt.problems, strict=True):
                if part >= 0 and self._owner[part] == number:
                    problems.append((part, problem))
        problems.sort(key=lambda pair: (pair[0], len(pair[1].source), pair[1].source))  # So line 9 comes before 10.
        return Encoded(collector.items(), count, [problem for _, problem in problems], files)

    def _parts(self, fingerprints: np.ndarray) -> np.ndarray:
        """Each fingerprint's part, or -1 if the source no longer has it."""
        at = np.minimum(np.searchsorted(self._sorted, fingerprints), len(self._sorted) - 1)
        return np.where(self._sorted[at] == fingerprints, self._order[at], -1)

    def _adopt(self, path: str) -> None:
        """Let a receipt speak for those of its parts that have none yet."""
        receipt = Receipt.model_validate_json(self._scratch.read(path))
        parts = self._parts(np.frombuffer(bytes.fromhex(receipt.fingerprints), np.uint64))
        parts = parts[parts >= 0]
        self._owner[parts[self._owner[parts] < 0]] = len(self._receipts)
        self._receipts.append(receipt.model_copy(update={"fingerprints": ""}))

    def _stored_in(self, version: Manifest | None) -> np.ndarray:
        with contextlib.suppress(MissingError, ValueError):
            if version:
                return np.frombuffer(self._scratch.read(_stored_path(version)), np.uint64)
        return np.empty(0, np.uint64)

    def _unspooled(self, number: int, present: set[str], stored: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """The parts and contents of a receipt's items that need a look-up. A lost file takes its parts from it."""
        found = []
        try:
            for table, parts, spool, labels in self._item_files(number):
                rows = ~stored[parts] & ((table["body_offset"].to_numpy() < 0) | (spool.path not in present))
                if rows.any():
                    found.append((narrowed(parts[rows]), contents_in(table).compress(rows, axis=0)))
                if "annotation_offset" in table.column_names and labels not in present:
                    self._owner[parts] = -1
        except StaleError:
            self._owner[self._owner == number] = -1
        return found

    def _files(self, number: int) -> set[str]:
        """A receipt and its files of items."""
        receipt = self._receipts[number]
        return {receipt.path, *(scan_path(receipt.key, at, "items") for at in range(len(receipt.tables)))}

    def _owners(self) -> list[int]:
        return list(np.unique(self._owner[self._owner >= 0]).tolist())

    def _delete_damaged(self) -> None:
        """Delete every damaged file of items, so that one more try reads all their parts. A power cut leaves many."""
        unchecked, self._checked = self._receipts[self._checked :], len(self._receipts)
        for receipt in unchecked:
            for at, expected in enumerate(receipt.tables):
                with contextlib.suppress(MissingError):
                    if checksum(self._scratch.read(path := scan_path(receipt.key, at, "items"))) != expected:
                        self._scratch.delete([path])

    def _item_files(self, number: int) -> Iterator[_ItemFile]:
        receipt = self._receipts[number]
        for at, expected in enumerate(receipt.tables):
            try:
                data = self._scratch.read(scan_path(receipt.key, at, "items"))
            except MissingError as error:
                raise StaleError(_CLEARED) from error
            if checksum(data) != expected:
                self._delete_damaged()
                raise StaleError(_CLEARED)
            table = from_ipc(data)
            runs, table = whole(table["part"]), table.drop_columns("part")
            parts, lengths = self._parts(runs.values.to_numpy()), np.diff(runs.run_ends.to_numpy(), prepend=0)
            mine = (parts >= 0) & (self._owner[parts] == number)
            if mine.any():
                rows = table if mine.all() else table.filter(np.repeat(mine, lengths))
                spool = Spool(receipt.path if receipt.slab else scan_path(receipt.key, at, "spool"), receipt.slab)
                parts = np.repeat(narrowed(parts[mine]), lengths[mine])
                yield _ItemFile(rows, parts, spool, scan_path(receipt.key, at, "labels"))


def version_key(version: Manifest) -> str:
    """A hash of a version's indexes, which hold its contents."""
    return key_of([shard.index_checksum for shards in version.splits.values() for shard in shards])


def _stored_path(version: Manifest) -> str:
    return f"stored/{version_key(version)}.bin"
