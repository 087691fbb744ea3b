"""Turn a table's frames into encoded rows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.records.arrays import BINARY
from shardmill.records.encode import encode_features
from shardmill.records.hashes import row_hashes, with_plain_line_ends
from shardmill.schema.features import Feature
from shardmill.schema.names import is_row_number
from shardmill.schema.reading import Column
from shardmill.schema.splits import NO_SPLIT, UNLABELLED
from shardmill.sources.base import Batch, Known, Problem, Reader, Rows
from shardmill.sources.columns.arrow_types import TEXT, is_text
from shardmill.sources.columns.cells import converted
from shardmill.sources.columns.evidence import Evidence
from shardmill.sources.columns.roles import Roles
from shardmill.sources.columns.split_columns import splits_of, times_of
from shardmill.sources.columns.tags import TagColumns
from shardmill.sources.parts import Part
from shardmill.sources.tables.bundles import Bundle, bundled, frames_by_part
from shardmill.sources.tables.encode.audio_rows import AudioColumn
from shardmill.sources.tables.encode.image_rows import ImageColumns
from shardmill.sources.tables.frames import Frame, TableFormat, columns_of
from shardmill.sources.tables.wrappers.transform import as_given

_NO_LABEL = -1
"""What Hugging Face's ClassLabel holds for a row whose label is withheld."""

Values = dict[str, pa.Array]


@dataclass(frozen=True)
class TableReader(Reader):
    """Reads a table's parts as rows, whatever its format.

    `columns` are the features, and `label` and `split` the columns that are read but not stored in the body. `classes`
    are the label's declared names. `former` holds the features of earlier versions, under which rows are known again.

    Rows that pass through `source.transform` keep their splits when it changes their values. They are keyed by the
    columns that it is `given`, and known by the features that they had `before_transform`, when it is new.
    Once it has been removed, they are keyed by the columns that it was `once_given`.
    """

    format: TableFormat
    columns: tuple[Column, ...]
    roles: Roles
    label: Column | None = None
    split: Column | None = None
    classes: tuple[str, ...] = ()
    media: ImageColumns | AudioColumn | None = None
    former: tuple[tuple[Column, ...], ...] = ()
    former_images: ImageColumns | None = None
    """How the last version made its images, if otherwise. A row may be known only as it was stored."""
    given: tuple[Feature, ...] = ()
    before_transform: tuple[Column, ...] = ()
    once_given: tuple[Column, ...] = ()
    tags: TagColumns | None = None
    written_id: str | None = field(default=None, repr=False)
    """For a model's input, the column whose cells are the keys just as they are written, where they are text."""

    @property
    def read_columns(self) -> tuple[Column, ...]:
        """All whose cells are converted."""
        return (*self.columns, *filter(None, [self.label, self.split]))

    def body(self, columns: tuple[Column, ...]) -> tuple[Feature, ...]:
        """The features of a body that holds these columns."""
        if self.media is None:
            return tuple(column.feature for column in columns)
        return (*self.media.features, *(c.feature for c in columns if c.name not in self.media.replaced))

    def read(self, parts: Sequence[Part], known: Known) -> Iterator[Batch | tuple[int, Problem]]:
        for found in bundled(self._frames(parts), lambda at: parts[at].split == UNLABELLED):
            if not isinstance(found, Bundle):
                yield found
                continue
            which = np.repeat(found.parts, found.lengths)
            rows, reasons = self._rows(found.merged(), parts[found.parts[0]].split == UNLABELLED)
            if rows.groups is None and any(parts[at].group for at in found.parts):
                rows = rows._replace(groups=pa.array([part.group for part in parts], pa.string()).take(which))
            for row in sorted(reasons):
                yield int(which[row]), Problem(f"{parts[which[row]].name}:{rows.positions[row]}", reasons[row])
            if reasons:
                sound = np.setdiff1d(np.arange(len(which)), list(reasons))
                rows, which = rows.take(sound), which[sound]
            if len(which):
                yield Batch(which, **rows._asdict())

    def _frames(self, parts: Sequence[Part]) -> Iterator[tuple[int, Frame | Problem]]:
        by_part = frames_by_part(self.format, parts)
        for at, part in enumerate(parts):
            try:
                frames = next(by_part)
                yield from ((at, frame) for frame in frames if isinstance(frame, Problem) or len(frame.positions))
            finally:  # An error too may come from a file that was changing.
                if self.format.reads_files:
                    self.check_unchanged(part.path, part.stamp)

    def _rows(self, frame: Frame, unlabelled: bool) -> tuple[Rows, dict[int, str]]:
        """All the frame's rows, and why each of those that must be rejected is."""
        parsed = frame._replace(columns={**frame.columns, **frame.numbers})
        values, reasons = self._converted(parsed, self.read_columns)
        decoded: Values = {}
        inputs = splits = times = labels = None
        if self.media:
            made, broken = self.media.convert(values, self.format.limits)
            decoded = dict(zip((feature.name for feature in self.media.features), made, strict=True))
            inputs = self.media.inputs(values, decoded, alone=self.body(self.columns) == self.media.features)
            reasons |= broken
        else:
            inputs = self._shared_with_copies(values)
        if self.split:
            splits, unnamed = splits_of(values[self.split.name], self.split.name)
            reasons = unnamed | reasons
        if self.roles.time:
            times, undated = times_of(values[self.roles.time], self.roles.time)
            reasons = undated | reasons
        if self.label:
            labels, splits = self._labels(values[self.label.name], self.label, frame, splits)
        if self.tags:
            declared = frame.declared.get(self.tags.label)
            labels, unread = self.tags.labels(frame.columns, len(frame.positions), declared.classes if declared else ())
            reasons = unread | reasons
        rows = Rows(
            frame.positions,
            self._bodies(self.columns, values, decoded, len(frame.positions)),
            labels=labels,
            keys=self._keys(values, frame),
            groups=values[self.roles.group] if self.roles.group else None,
            inputs=inputs,
            splits=None if unlabelled else splits,  # A row's own split must not overrule that.
            times=times,
            former_bodies=tuple(self._former_bodies(frame, values, decoded)),
        )
        return rows, reasons

    def _shared_with_copies(self, values: Values) -> np.ndarray | None:
        """The rows' contents without pandas' index and with plain line ends, if that makes a difference to any."""
        own = tuple(one for one in self.columns if not is_row_number(one.name, one.feature.type)) or self.columns
        plain = {column.name: with_plain_line_ends(values[column.name]) for column in own}
        if own == self.columns and all(cells is values[name] for name, cells in plain.items()):
            return None
        return row_hashes(self.body(own), {column.feature.name: plain[column.name] for column in own})

    def _keys(self, values: Values, frame: Frame) -> pa.Array | None:
        if self.written_id:
            cells = frame.as_written(self.written_id)
            return pc.if_else(pc.equal(cells, ""), None, cells) if cells and is_text(cells.type) else None
        if self.roles.key:
            return values[self.roles.key]
        if self.once_given:
            table, _ = as_given(frame, self.once_given, self.format.untyped)
            features = [column.feature for column in self.once_given]
            return pa.array(row_hashes(features, columns_of(table)))
        if frame.untransformed is None:
            return None
        return pa.array(row_hashes(self.given, frame.untransformed.columns))

    def _former_bodies(self, frame: Frame, values: Values, decoded: Values) -> Iterator[pa.Array]:
        readings = [(frame, columns) for columns in self.former]
        if self.former_images:
            made, _ = self.former_images.convert(values, self.format.limits)
            decoded = dict(zip(decoded, made, strict=True))
            readings.append((frame, self.columns))
        if frame.untransformed and self.before_transform:
            readings.append((frame.untransformed, self.before_transform))
        for rows, columns in readings:
            yield self._bodies(columns, self._converted(rows, columns)[0], decoded, len(frame.positions))

    def _converted(self, frame: Frame, columns: Iterable[Column]) -> tuple[Values, dict[int, str]]:
        """The columns' values, and the reason for each row in which a cell does not fit."""
        count = len(frame.positions)
        absent = pa.repeat(0.0, count) if self.format.sparse else pa.nulls(count, TEXT)
        return converted(lambda name: frame.columns.get(name, absent), columns, lambda name: self.format.untyped)

    def _bodies(self, columns: tuple[Column, ...], values: Values, decoded: Values, count: int) -> pa.Array:
        features = self.body(columns)
        if not features:
            return pa.repeat(pa.scalar(b"", BINARY), count)
        return encode_features(features, {column.feature.name: values[column.name] for column in columns} | decoded)

    def _labels(
        self, values: pa.Array, column: Column, frame: Frame, splits: np.ndarray | None
    ) -> tuple[pa.Array, np.ndarray | None]:
        """The rows' labels, and their splits with those that are declared to have no label as unlabelled."""
        if not self.classes:
            return _spelled(values, column), splits
        withheld = pc.equal(values, _NO_LABEL).fill_null(False)
        if withheld.true_count:
            others = NO_SPLIT if splits is None else splits
            splits = np.where(withheld.to_numpy(zero_copy_only=False), UNLABELLED, others).astype(np.int8)
            values = pc.if_else(withheld, None, values)
        return self._renumbered(values, frame.declared, column.name), splits

    def _renumbered(self, ids: pa.Array, declared: Mapping[str, Evidence], name: str) -> pa.Array:
        """One file's class ids as the whole table's, since files may list their classes in different orders."""
        own = declared[name].classes if name in declared else ()
        if own == self.classes[: len(own)]:
            return ids
        table_ids = pa.array([self.classes.index(name) for name in own], pa.int64())
        return table_ids.take(pc.index_in(ids, pa.array(range(len(own)), pa.int64())))


def _spelled(values: pa.Array, column: Column) -> pa.Array:
    """Labels as numbers, or as the text that names their class."""
    if column.feature.type == "bool":
        return values.cast(pa.bool_()).cast(pa.string())
    if column.feature.type == "timestamp":
        return pc.replace_substring_regex(values.cast(pa.timestamp("us")).cast(pa.string()), r"( 00:00:00)?\.0+$", "")
    if column.feature.type == "bytes":
        texts = [value if value is None else value.decode(errors="backslashreplace") for value in values.to_pylist()]
        return pa.array(texts, pa.string())
    return values
