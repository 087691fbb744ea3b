"""A worker's first job: read parts, and write their items' hashes and their new bodies to the scratch folder.

KEY-0.spool   bodies, in the seeded order       KEY.json   the receipt, written last
KEY-0.items   a row for each item, in the source's order
KEY-0.labels  the items' annotations, if they have any, in the seeded order. Unlike the spool, it is kept.

Raw images that can be read again from the source get no spool: the receipt has their `RawImageFile`.
"""

from functools import lru_cache

import attrs
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import MissingError, StaleError
from shardmill.ingest.read.deferral import unless_still_arriving
from shardmill.ingest.read.items import own_splits
from shardmill.records.arrays import BINARY, flat, offsets_of, sizes_of, spelt, to_ipc, whole
from shardmill.records.checksums import checksum
from shardmill.records.grouping import ContentSet, narrowed, occurrences, stable_order
from shardmill.records.hashes import caseless_group_keys, contents_of, group_keys, keys_of, mixed
from shardmill.records.index import content_column, contents_in, source_name
from shardmill.schema.splits import UNLABELLED
from shardmill.schema.stored import Stored
from shardmill.sources.base import Batch, Problem, Reader
from shardmill.sources.parts import PART_BYTES, Part, Parts
from shardmill.sources.slabs import RawImageFile
from shardmill.storage.folder import Folder
from shardmill.storage.locations import open_folder

_CLASS_LISTS = pa.large_list(pa.large_string())
_CACHED_BYTES = 1 << 20


@attrs.frozen
class EncodeJob:
    """One worker's share of the parts that must be read.

    `known` is a file of the contents that the dataset has, whose bodies need no spooling. `largest` is the size
    limit of a body, `waiting` counts the source's files that are still arriving, and `workers` is `ingest.workers`.
    With `in_place`, bodies may be left in the source.
    """

    name: str
    key: str
    scratch: Folder
    reader: Reader
    parts: Parts
    fingerprints: np.ndarray
    known: str | None
    labelled: bool
    seed: int
    largest: int
    waiting: int
    workers: int | None
    in_place: bool = False


class Receipt(Stored):
    """What one job read, by which a later ingest knows that it need not read those parts again.

    `fingerprints` is the parts' array in hex, and `tables` has the checksum of each file of items. A problem comes
    with its part's fingerprint.
    """

    key: str
    fingerprints: str
    tables: tuple[str, ...]
    items: int
    problems: tuple[tuple[int, Problem], ...]
    slab: RawImageFile | None = None

    @property
    def path(self) -> str:
        """Where it is kept, in the scratch folder."""
        return receipt_path(self.key)


def receipt_path(key: str) -> str:
    """Where a job's receipt is kept."""
    return f"scans/{key}.json"


def scan_path(key: str, number: int, kind: str) -> str:
    """Where one of a job's files is kept. `kind` is spool, items or labels."""
    return f"scans/{key}-{number}.{kind}"


def rank_of(contents: np.ndarray, distinction: np.ndarray, seed: int) -> np.ndarray:
    """An item's place in the seeded order. `distinction` sends copies of one content to different places."""
    return mixed(contents[:, 0] ^ mixed(distinction), seed)


@lru_cache(maxsize=1)
def _known_contents(location: str, path: str | None) -> ContentSet:
    try:
        return ContentSet(np.frombuffer(open_folder(location).read(path) if path else b"", "<u8").reshape(2, -1))
    except MissingError as error:
        raise StaleError("Another ingest cleared this one's working files.") from error


def encode_parts(job: EncodeJob) -> str:
    """Read the job's parts into the scratch folder. Returns the key of its receipt."""
    with unless_still_arriving(job.waiting):
        receipt = _encode(job)
    job.scratch.write(receipt.path, receipt.model_dump_json().encode(), durable=False)
    return receipt.key


def _encode(job: EncodeJob) -> Receipt:
    known = _known_contents(job.scratch.url(), job.known)
    problems: list[tuple[int, Problem]] = []
    tables: list[str] = []
    pending: list[pa.Table] = []
    parts, count, held = list(job.parts), 0, 0
    slab = job.reader.slab(parts[0]) if job.in_place and len(parts) == 1 else None
    for found in job.reader.read(parts, known.has):
        if isinstance(found, Batch):
            pending.append(_items(found, job, parts, problems))
            count, held = count + len(pending[-1]), held + pending[-1].nbytes
        else:
            problems.append(found)
        if held >= PART_BYTES // 2:
            tables.append(_spool(pending, job, len(tables), known, slab))
            held = 0
    if pending:
        tables.append(_spool(pending, job, len(tables), known, slab))
    return Receipt(
        key=job.key,
        fingerprints=job.fingerprints.tobytes().hex(),
        tables=tuple(tables),
        items=count,
        problems=tuple((int(job.fingerprints[at]), problem) for at, problem in problems),
        slab=slab,
    )


def _items(batch: Batch, job: EncodeJob, parts: list[Part], problems: list[tuple[int, Problem]]) -> pa.Table:
    """A batch as rows of `Items`, with their bodies. Those that must be rejected go to `problems`."""
    hashes = contents_of(batch.bodies)
    contents = hashes if batch.contents is None else batch.contents
    columns = {
        "part": job.fingerprints[batch.part],
        "position": batch.positions.astype(np.int64),
        "content": content_column(contents),
        "body": batch.bodies,
    }
    if batch.contents is not None:
        columns["check"] = hashes[:, 1]
    if batch.keys is not None:
        columns["key"] = keys_of(batch.keys)
    if batch.groups is not None and batch.groups.null_count < len(batch.groups):
        columns["group"] = group_keys(batch.groups)
        if (spellings := spelt(batch.groups)) != pc.utf8_lower(spellings):
            columns["caseless_group"] = caseless_group_keys(spellings)
    if batch.inputs is not None:
        columns["input"] = np.ascontiguousarray(batch.inputs)
    if batch.splits is not None:
        columns["row_split"] = batch.splits.astype(np.int8)
    if batch.times is not None:
        columns["time"] = batch.times
    for number, bodies in enumerate(batch.former_bodies):
        columns[f"former {number}"] = contents_of(bodies)[:, 0]
    # Copies are counted within each part, so that an item's place does not depend on which parts share a batch.
    distinction = columns["key"] if "key" in columns else occurrences(contents[:, 0] ^ columns["part"])
    columns["rank"] = rank_of(contents, distinction, job.seed)

    refused = {"larger than limits.record_mb": sizes_of(batch.bodies) > job.largest}
    if job.labelled:
        part_splits = job.parts.column("split").to_numpy()[batch.part]
        unlabelled = own_splits(part_splits, batch.splits) == UNLABELLED
        columns["label"] = labels = _usable_labels(batch.labels, unlabelled)
        if pa.types.is_nested(labels.type) or batch.annotations is not None:
            columns |= _annotated(batch, labels)
        in_folders = batch.contents is not None and not parts[batch.part[0]].detail
        reason = "has no label" + (" (it is in no class folder)" if in_folders else "")
        refused[reason] = labels.is_null().to_numpy(zero_copy_only=False) & ~unlabelled
    keep = np.ones(len(contents), bool)
    for reason, rows in refused.items():
        for at in np.flatnonzero(rows & keep).tolist():
            part = int(batch.part[at])
            problems.append((part, Problem(source_name(parts[part].name, batch.positions[at]), reason)))
        keep &= ~rows
    return pa.table(columns) if keep.all() else pa.table(columns).filter(keep)


def _annotated(batch: Batch, labels: pa.Array) -> dict[str, pa.Array | np.ndarray]:
    """The columns of items that each have a list of classes. Their `label` is a hash of that and of the annotation."""
    classes = labels.cast(_CLASS_LISTS)
    names = pc.binary_join(classes, pa.scalar("\0", pa.large_string())).cast(BINARY).fill_null(b"")
    columns = {"classes": classes}
    hashes = contents_of(names)[:, 0]
    if batch.annotations is not None:
        checks = contents_of(batch.annotations)[:, 1]
        columns |= {"annotation": batch.annotations, "annotation_check": checks}
        hashes = hashes ^ checks
    if batch.amounts is not None:
        columns["amounts"] = batch.amounts.cast(pa.large_list(pa.int64()))
    # Labels are compared as float64, which holds 53 bits.
    return columns | {
        "label": pa.array(
            (hashes >> np.uint64(11)).astype(np.int64), mask=labels.is_null().to_numpy(zero_copy_only=False)
        )
    }


def _usable_labels(labels: pa.Array | None, unlabelled: np.ndarray) -> pa.Array:
    """The labels, with a null for each that is none. If all are, they have no type either."""
    if labels is None or labels.null_count == len(labels) or unlabelled.all():
        return pa.nulls(len(unlabelled))
    if pa.types.is_floating(labels.type):
        unlabelled = unlabelled | ~np.isfinite(labels.to_numpy(zero_copy_only=False))
    return pc.if_else(unlabelled, pa.scalar(None, labels.type), labels) if unlabelled.any() else labels


def _spool(pending: list[pa.Table], job: EncodeJob, number: int, known: ContentSet, slab: RawImageFile | None) -> str:
    """Write the pending items, and those of their bodies that are new. Returns the checksum of the items."""
    table = pa.concat_tables(pending, promote_options="permissive")
    pending.clear()
    order = stable_order(table["rank"].to_numpy())
    if slab:
        table = _with_places(table, "body", table["position"].to_numpy() - 1, sizes_of(whole(table["body"])))
    else:
        new = order[~known.has(contents_in(table))[order]]
        table = _written(table, "body", new, job.scratch, scan_path(job.key, number, "spool"))
    if "annotation" in table.column_names:
        table = _written(table, "annotation", order, job.scratch, scan_path(job.key, number, "labels"))
    data = to_ipc(_compact(table))
    job.scratch.write(scan_path(job.key, number, "items"), data, durable=False)
    return checksum(data)


def _compact(table: pa.Table) -> pa.Table:
    """The items in fewer bytes, since every later ingest reads them all. `part` becomes runs of one value."""
    columns = {name: whole(table[name]) for name in table.column_names}
    for name, column in columns.items():
        if pa.types.is_int64(column.type) and name in ("position", "label", "body_offset") and not column.null_count:
            columns[name] = pa.array(narrowed(column.to_numpy()))
    return pa.table(columns | {"part": pc.run_end_encode(columns["part"])})


def _written(table: pa.Table, column: str, rows: np.ndarray, scratch: Folder, path: str) -> pa.Table:
    """Write some rows of a column of bytes to a file, end to end. The table gets their places in its stead."""
    values = whole(table[column])
    sizes, offsets = sizes_of(values), np.full(len(table), -1)
    offsets[rows] = offsets_of(sizes[rows])[:-1]
    if len(rows):
        runs = np.array_split(rows, min(len(rows), values.nbytes // _CACHED_BYTES + 1))
        scratch.stream(path, (flat(values.take(run))[0].data for run in runs))
    return _with_places(table, column, offsets, sizes)


def _with_places(table: pa.Table, column: str, offsets: np.ndarray, sizes: np.ndarray) -> pa.Table:
    table = table.drop_columns(column).append_column(f"{column}_offset", [offsets])
    return table.append_column(f"{column}_length", [sizes.astype(np.int32)])
