"""Every item of the source, as arrays: recalled from earlier scans where its part is unchanged, else scanned."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from shardmill import __version__
from shardmill.errors import MissingError, StaleError
from shardmill.execution.runner import Job, Runner
from shardmill.ingest.scan import Receipt, Scan, from_ipc, scan, scan_path
from shardmill.records.arrays import whole
from shardmill.records.grouping import ContentSet, narrowed, occurrences
from shardmill.records.hashes import checksum, key_of
from shardmill.records.index import contents_in
from shardmill.schema.settings import Config
from shardmill.sources.base import Problem, Survey
from shardmill.sources.parts import batched
from shardmill.storage.folder import Folder


@dataclass(frozen=True)
class Items:
    """Columns, in the source's order. One that the source lacks is empty.

    `spool` indexes `spools`, and is -1 where the body is in the last version. `label` is a number, or
    an index into `label_names`. `former` is half of the content under the last version's schema.
    """

    part: np.ndarray
    position: np.ndarray
    content: np.ndarray
    check: np.ndarray
    rank: np.ndarray
    spool: np.ndarray
    offset: np.ndarray
    length: np.ndarray
    label: np.ndarray
    key: np.ndarray
    group: np.ndarray
    former: np.ndarray
    label_names: tuple[str, ...] | None
    spools: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.part)

    def take(self, which: np.ndarray) -> "Items":
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: c[which] for name, c in columns.items() if isinstance(c, np.ndarray) and len(c)})


@dataclass(frozen=True)
class Scanned:
    """`files` are the scratch files that the next ingest can use."""

    items: Items
    problems: list[Problem]
    files: set[str]


def scan_source(
    survey: Survey,
    known: ContentSet,
    config: Config,
    scratch: Folder,
    runner: Runner,
    before_scanning: Callable[[], None],
) -> Scanned:
    scans = _Scans(survey, config, scratch)
    scans.recall(known)
    todo = np.flatnonzero(scans.owner < 0)
    if len(todo):
        before_scanning()
        for receipt in runner.map("Read and encode", scans.jobs(todo, known)):
            scans.adopt(receipt)
    return scans.collect()


class _Scans:
    """Keeps, for each part, the one receipt that speaks for it."""

    def __init__(self, survey: Survey, config: Config, scratch: Folder) -> None:
        self._survey, self._config, self._scratch = survey, config, scratch
        seed = int(key_of(__version__, survey.reader, survey.layout, config.split.seed, config.limits)[:16], 16)
        hashes = (xxhash.xxh3_64_intdigest(ascii(tuple(part)).encode(), seed) for part in survey.parts)
        self._fingerprints = np.fromiter(hashes, np.uint64, len(survey.parts))
        self._fingerprints += occurrences(self._fingerprints)  # A list may have one line twice.
        self._order = np.argsort(self._fingerprints)
        self._sorted = self._fingerprints[self._order]
        self._receipts: list[Receipt] = []
        self.owner = np.full(len(survey.parts), -1, np.int32)

    def _parts(self, fingerprints: np.ndarray) -> np.ndarray:
        """Each fingerprint's part, or -1 if the source no longer has it."""
        at = np.minimum(np.searchsorted(self._sorted, fingerprints), len(self._sorted) - 1)
        return np.where(self._sorted[at] == fingerprints, self._order[at], -1)

    def adopt(self, receipt: Receipt) -> None:
        parts = self._parts(np.frombuffer(bytes.fromhex(receipt.fingerprints), np.uint64))
        parts = parts[parts >= 0]
        self.owner[parts[self.owner[parts] < 0]] = len(self._receipts)
        self._receipts.append(receipt.model_copy(update={"fingerprints": ""}))

    def recall(self, known: ContentSet) -> None:
        """Take over earlier scans, newest first, for the parts whose bodies can all still be had."""
        entries = sorted(self._scratch.walk("scans"), key=lambda entry: -entry.modified)
        present = {entry.path for entry in entries}
        for entry in entries if len(self.owner) else []:
            if entry.path.endswith(".json"):
                with contextlib.suppress(MissingError, ValueError):
                    self.adopt(Receipt.model_validate_json(self._scratch.read(entry.path)))
        for number in self._owners():
            try:
                for spool, parts, table in self._tables(number):
                    spooled = (table["offset"].to_numpy() >= 0) & (spool in present)
                    self.owner[parts[~(spooled | known.has(contents_in(table)))]] = -1
            except StaleError:
                self.owner[self.owner == number] = -1

    def _owners(self) -> list[int]:
        return list(np.unique(self.owner[self.owner >= 0]).tolist())

    def _tables(self, number: int) -> Iterator[tuple[str, np.ndarray, pa.Table]]:
        receipt = self._receipts[number]
        for at, expected in enumerate(receipt.tables):
            try:
                data = self._scratch.read(scan_path(receipt.key, at, "items"))
            except MissingError:
                data = b""
            if checksum(data) != expected:
                raise StaleError("A working file was cleared or damaged.")
            table = from_ipc(data)
            parts = self._parts(table["part"].to_numpy())
            mine = (parts >= 0) & (self.owner[parts] == number)
            if mine.any():
                yield (scan_path(receipt.key, at, "spool"), parts[mine], table if mine.all() else table.filter(mine))

    def jobs(self, todo: np.ndarray, known: ContentSet) -> list[Job]:
        known_path = f"plans/{checksum(known.halves)}.bin" if known.halves.size else None
        if known_path:
            self._scratch.write(known_path, known.halves.data, durable=False)
        runs, jobs = batched(self._survey.parts.weights()[todo]), []
        for number, run in enumerate(runs, start=1):
            chosen = todo[run.start : run.stop]
            fingerprints = self._fingerprints[chosen]
            job = Scan(
                key_of(checksum(fingerprints), known_path),
                self._scratch,
                self._survey.reader,
                self._survey.parts.take(chosen),
                fingerprints,
                known_path,
                labelled=self._survey.layout.task is not None,
                seed=self._config.split.seed,
                largest=int(self._config.limits.record_mb * 2**20) + 1024,
            )
            jobs.append(Job(f"Read and encode {number}/{len(runs)}", scan, (job,)))
        return jobs

    def collect(self) -> Scanned:
        first_part = dict(zip(*np.unique(self.owner, return_index=True), strict=True))
        owners = sorted(self._owners(), key=first_part.__getitem__)
        collector = _Collector(sum(self._receipts[number].items for number in owners))
        problems: list[tuple[int, Problem]] = []
        files = set()
        for number in owners:
            receipt = self._receipts[number]
            files |= {receipt.path, *(scan_path(receipt.key, at, "items") for at in range(len(receipt.tables)))}
            for spool, parts, table in self._tables(number):
                collector.add(spool, parts, table)
            parts = self._parts(np.array([fingerprint for fingerprint, _ in receipt.problems], np.uint64))
            for part, (_, problem) in zip(parts.tolist(), receipt.problems, strict=True):
                if part >= 0 and self.owner[part] == number:
                    problems.append((part, problem))
        problems.sort(key=lambda pair: pair[0])
        return Scanned(collector.items(), [problem for _, problem in problems], files)


class _Collector:
    """Fills arrays of the final size, so that the tables are never in memory all at once."""

    def __init__(self, most: int) -> None:
        self._most, self._count = most, 0
        self._columns: dict[str, np.ndarray] = {}
        self._names: dict[str, int] = {}
        self._spools: list[str] = []

    def add(self, spool: str, parts: np.ndarray, table: pa.Table) -> None:
        offsets = table["offset"].to_numpy()
        self._put("part", narrowed(parts))
        self._put("content", contents_in(table))
        self._put("spool", narrowed(np.where(offsets >= 0, len(self._spools), -1)))
        self._put("position", narrowed(table["position"].to_numpy()))
        self._put("offset", offsets.astype(np.uint32))
        for name in {"check", "rank", "length", "key", "group", "former"} & set(table.column_names):
            self._put(name, (table[name].fill_null(0) if table[name].null_count else table[name]).to_numpy())
        if "label" in table.column_names:
            self._put("label", self._numbered(whole(table["label"])))
        self._spools.append(spool)
        self._count += len(table)

    def _numbered(self, labels: pa.Array) -> np.ndarray:
        if pa.types.is_integer(labels.type):
            return narrowed(labels.to_numpy())
        if pa.types.is_floating(labels.type):
            return labels.to_numpy()
        coded = pc.dictionary_encode(labels)
        numbers = [self._names.setdefault(name, len(self._names)) for name in coded.dictionary.to_pylist()]
        return np.array(numbers, np.int32)[coded.indices.to_numpy()]

    def _put(self, name: str, values: np.ndarray) -> None:
        if name not in self._columns:
            self._columns[name] = np.zeros((self._most, *values.shape[1:]), values.dtype)
        column = self._columns[name]
        self._columns[name] = column = column.astype(np.result_type(column, values), copy=False)
        column[self._count : self._count + len(values)] = values

    def items(self) -> Items:
        names = [field.name for field in fields(Items)[:-2]]
        columns = {name: self._columns.get(name, np.empty(0, np.uint64))[: self._count] for name in names}
        if "check" not in self._columns and self._count:  # A row's content is the hash of its body.
            columns["check"] = columns["content"][:, 1]
        items = Items(**columns, label_names=tuple(self._names) or None, spools=tuple(self._spools))
        in_order = (items.part[1:] >= items.part[:-1]).all()
        return items if in_order else items.take(np.argsort(items.part, kind="stable"))
