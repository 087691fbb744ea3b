"""Give joined records that hold files their roles: the label, the split, the group, and the columns to store."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from shardmill.errors import ColumnError, ConfigError
from shardmill.schema.features import Layout
from shardmill.schema.names import find_column, plain, unused_name
from shardmill.schema.notice import Notice, WarningCode
from shardmill.schema.reading import Column, Reading
from shardmill.schema.splits import NO_SPLIT, TEST, TRAIN, UNLABELLED, VALIDATION
from shardmill.sources.base import Problem, Survey
from shardmill.sources.columns.roles import Roles, find_roles
from shardmill.sources.columns.schemas import without_clashes
from shardmill.sources.columns.split_columns import check_split_column, check_time_column, splits_of, times_of
from shardmill.sources.columns.tags import TASK as TAGS
from shardmill.sources.columns.texts import as_texts
from shardmill.sources.fetch.links.files import LinkReader
from shardmill.sources.files.encodings import encodings_note
from shardmill.sources.files.listing import Listing
from shardmill.sources.files.paths import folder_of, groups_in
from shardmill.sources.files.selection import SUBMISSION
from shardmill.sources.joining.file_details import DetailMaker
from shardmill.sources.joining.file_labels import NO_LABEL, FileLabels, JoinedColumns, annotated_labels, labels_from
from shardmill.sources.joining.join import Joined
from shardmill.sources.media.whole_files import FileReader, TextReader, file_reader
from shardmill.sources.parts import Parts, some_of, stretches
from shardmill.sources.read.annotations.class_files import ClassFile
from shardmill.sources.read.annotations.mask_reader import PlainMaskReader
from shardmill.sources.read.rows import FORMAT_OF_KIND, EntryRows, RowFiles
from shardmill.sources.surveyor import Surveyor

_Picked = tuple[EntryRows, np.ndarray]
_SAMPLED_TEXTS = 20


def survey_files(
    joined: Joined, withheld: np.ndarray, unlisted: list[str], classes: ClassFile, listing: Listing, surveyor: Surveyor
) -> Survey:
    """A part for each record, but for the `withheld` ones. `unlisted` names the files that are in no record."""
    return _FileRecords(joined, classes, listing, surveyor, ~withheld, unlisted).survey()


@dataclass
class _FileRecords:
    """The records while their fates are settled. Those that are `kept` at the end become parts."""

    joined: Joined
    classes: ClassFile
    listing: Listing
    surveyor: Surveyor
    kept: np.ndarray
    unlisted: list[str]
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def survey(self) -> Survey:
        joined, annotation = self.joined, self._annotation()
        (main, self.pick), *further = self._files(annotation)
        assert main.held
        self.held = main.held
        self._reject_without(main, self.pick < 0)
        columns = JoinedColumns(joined, self.surveyor, self._where)
        tags = None if annotation else columns.tags()
        surveyor = replace(self.surveyor, label=None) if annotation else self.surveyor
        roles = find_roles(
            columns.evidence,
            self._with_usable_roles(surveyor),
            self._where,
            tagged=bool(tags or annotation),
            has_paths=True,
        )
        if annotation:
            labels = annotated_labels(annotation, self.classes, self.listing, self.surveyor)
        else:
            labels = labels_from(joined, columns, roles.label, tags, self.pick)
        self._reject_some(labels.rejects)
        self.kept &= ~labels.repeats
        splits = self._splits(roles, columns)
        if labels.codes is not None:
            self._settle_missing_labels(labels, splits, annotation)
        elif self._is_listed:
            self._settle_unlisted(splits)
        for rows, pick in further:
            self._require_file(rows, pick, splits)

        reader = self._reader(labels, further)
        layout = self._layout(reader, labels)
        stored = self._stored(columns, roles, labels, layout)
        parts = self._parts(labels, splits, roles, columns, stored, further)
        self._tell(labels, stored, splits)
        if isinstance(reader, TextReader) and not reader.in_tars and self.surveyor.needs_labels:
            self._tell_of_encodings(reader, parts)
        reading = Reading(
            columns=stored,
            label=None if labels.in_paths else labels.name,
            label_column=labels.read_as,
            types=columns.types,
            split=roles.split,
            tag_separator=tags.separator if tags else None,
            one_tag=bool(tags and tags.one_tag),
            files=({self.held.name: self.held.kind} if reader.stored_as else {})
            | {rows.held.name: rows.held.kind for rows, _ in further if rows.held},
        )
        return Survey(
            reader,
            parts,
            layout.model_copy(update={"body": (*layout.body, *(column.feature for column in stored))}),
            classes=labels.classes,
            numeric_task_open=not (labels.in_paths or tags),
            reading=reading,
            problems=tuple(self.problems),
            skipped=tuple(self.unlisted),
            notes=(*self.notes, *columns.chooser.misfits, *columns.chooser.notes),
            warnings=(*self._warnings(splits), *columns.chooser.warnings),
            misfits=tuple(columns.chooser.misfits),
            format=self._format(annotation),
            label_in_paths=labels.name if labels.in_paths else None,
        )

    @property
    def _pairs(self) -> list[_Picked]:
        return list(zip(self.joined.entries, self.joined.picks, strict=True))

    @property
    def _tables(self) -> list[_Picked]:
        """The entries that speak of files, and hold none."""
        return [(rows, pick) for rows, pick in self._pairs if not rows.held and rows.entry.reader != SUBMISSION]

    @property
    def _is_listed(self) -> bool:
        return bool(self._tables) and self.joined.entries[0].held is not None

    @property
    def _where(self) -> str:
        tables = [rows for rows, _ in self._tables] or self.joined.entries[:1]
        if not self._tables and not tables[0].entry.reader.startswith(("urls", "web")):
            return self.listing.location
        names = [file.name for rows in tables for file in rows.files.take(np.arange(min(3, len(rows.files))))]
        return some_of(names[:3]) + (" and more" if sum(len(rows.files) for rows in tables) > 3 else "")

    def _annotation(self) -> _Picked | None:
        """The entry of boxes, or of the masks that the label names. With no label, it is the only masks."""
        if not self.surveyor.needs_labels:
            return None
        wanted, masks = self.surveyor.label, [one for one in self._pairs[1:] if one[0].entry.reader == "mask"]
        named = [one for one in masks if one[0].held and plain(one[0].held.name) == plain(wanted or "")]
        found = [one for one in self._pairs if one[0].annotations] + named
        has_other_label = wanted or any(name.lower() == "label" for name in self.joined.names())
        if not found and masks and (self.surveyor.config.source.task == "segmentation" or not has_other_label):
            found = masks
        if len(found) > 1:
            raise ConfigError(
                f"source.read: {found[0][0].entry.title} and {found[1][0].entry.title} could each be the label. Name "
                "one in source.label, or list files of one format in one entry."
            )
        return found[0] if found else None

    def _with_usable_roles(self, surveyor: Surveyor) -> Surveyor:
        """The surveyor, with only the roles that these files can fill. A setting that names a column is refused.

        Files with nothing beside them have no columns. A path names each as well as an id would.
        """
        if self.joined.names() not in ([], ["label"]):
            return surveyor
        config = surveyor.config
        wanted = {"source.label": surveyor.label, "split.column": config.split.column, "split.time": config.split.time}
        for setting, name in wanted.items():
            if name is not None and name not in self.joined.names():
                raise ColumnError(
                    setting,
                    f"{name!r} has no effect, since no table is joined to the files of {self.listing.location}. If one "
                    f"has that column, name it in source.labels. Else leave the setting out, or set {setting}=none.",
                )
        source = config.source.model_copy(update={"id": None})
        return replace(surveyor, config=config.model_copy(update={"source": source}))

    def _files(self, annotation: _Picked | None) -> list[_Picked]:
        """The entries whose files are stored. One that is named for its kind, such as `image`, goes first."""
        label = annotation[0] if annotation and annotation[0].entry.reader == "mask" else None
        files = [one for one in self._pairs if one[0].held and one[0] is not label]
        names = [rows.held.name for rows, _ in files if rows.held]
        if len(set(names)) < len(names):
            raise ConfigError(
                f"source.read: two entries hold a file as {max(names, key=names.count)}. Give each a name."
            )
        return sorted(files, key=lambda one: not _is_named_for_kind(one[0].held))

    def _names(self, records: np.ndarray) -> list[str]:
        return list(self.held.files.take(self.pick[records]).names().to_pylist())

    def _reject(self, mask: np.ndarray, reason: str) -> None:
        self._reject_some(dict.fromkeys(np.flatnonzero(mask & self.kept).tolist(), reason))

    def _reject_some(self, reasons: dict[int, str]) -> None:
        records = np.array([record for record in sorted(reasons) if self.kept[record]], int)
        self.problems += map(Problem, self._names(records), (reasons[record] for record in records.tolist()))
        self.kept[records] = False

    def _reject_without(self, rows: EntryRows, lacking: np.ndarray) -> None:
        """Reject the records that lack one of their files, each with the key that found none."""
        assert rows.held
        if not len(records := np.flatnonzero(lacking & self.kept)):
            return
        key = rows.held.name if rows.held.name in self.joined.names() else min(self.joined.keys, default=None)
        has_key = key in self.joined.names() and not self.joined.entries[0].held
        keys = as_texts(self.joined.column(key or "", records)).to_pylist() if has_key else [""] * len(records)
        reasons = (f"no such file: {key[:200]}" if has_key else f"has no {rows.held.name}" for key in keys)
        self.problems += map(Problem, self.joined.places(records), reasons)
        self.kept[records] = False

    def _require_file(self, rows: EntryRows, pick: np.ndarray, splits: np.ndarray) -> None:
        """Reject the records that lack one of their files, unless their whole split is held out without them."""
        without = [split for split in (VALIDATION, TEST, UNLABELLED) if not (pick[splits == split] >= 0).any()]
        self._reject_without(rows, (pick < 0) & ~np.isin(splits, without))

    def _splits(self, roles: Roles, columns: JoinedColumns) -> np.ndarray:
        """Each record's split: from the row's own cell, else from its table's name, else from its file's folder."""
        splits = self.joined.splits()
        if roles.split:
            check_split_column(columns.column(roles.split), self._where)
            named, unnamed = splits_of(columns.values(roles.split), roles.split)
            self._reject_some(unnamed)
            splits = np.where((named == NO_SPLIT) | (splits == UNLABELLED), splits, named)
            self.notes.append(f"The column {roles.split} gives the splits, and is not stored (split.column).")
        return splits

    def _asked_about(self) -> np.ndarray:
        """Which records a sample submission names."""
        picks = [pick >= 0 for rows, pick in self._pairs if rows.entry.reader == SUBMISSION]
        return np.any(picks, axis=0) if picks else np.zeros(len(self.joined), bool)

    def _in_no_row(self) -> np.ndarray:
        if not self._is_listed:
            return np.zeros(len(self.joined), bool)
        return np.asarray(np.all([pick < 0 for _, pick in self._tables], axis=0))

    def _skip(self, mask: np.ndarray) -> None:
        if not self.surveyor.needs_labels and self.surveyor.config.source.types:
            self._reject(mask, f"is in no row of {self._where}, and the model needs its columns")
        self.unlisted += self._names(np.flatnonzero(mask & self.kept))
        self.kept &= ~mask

    def _settle_unlisted(self, splits: np.ndarray) -> None:
        """With no labels, a file that no row speaks of is skipped, unless its whole split has no rows."""
        absent, asked = self._in_no_row(), self._asked_about()
        whole = [split for split in (VALIDATION, TEST, UNLABELLED) if absent[splits == split].all()]
        splits[absent & asked] = UNLABELLED
        self._skip(absent & ~asked & ~np.isin(splits, whole))

    def _settle_missing_labels(self, labels: FileLabels, splits: np.ndarray, annotation: _Picked | None) -> None:
        """A held-out split or a table that has no label at all is unlabelled. Any other missing label is a fault."""
        assert labels.codes is not None
        missing = labels.codes == NO_LABEL
        unlabelled = (splits == UNLABELLED) | labels.withheld | (missing & self._asked_about())
        for split in (VALIDATION, TEST):
            own = (splits == split) & self.kept
            if labels.are_placeholders(own, ~own & self.kept, split):
                unlabelled |= own
        origins = [_origins(rows, pick) for rows, pick in self._pairs if rows.lines is not None]
        for groups in [self._folders()] if annotation else origins:
            labelled = np.unique(groups[~missing])
            unlabelled |= missing & (groups >= 0) & ~np.isin(groups, labelled)
        splits[unlabelled], labels.codes[unlabelled] = UNLABELLED, NO_LABEL
        missing &= ~unlabelled
        if not annotation:
            self._skip(missing & self._in_no_row())
            self._reject(missing, "has no label" + (" (it is in no class folder)" if labels.in_paths else ""))
            return
        if any((rows.splits == TRAIN).any() for rows, _ in self._tables if rows.lines is not None):
            lists = [pick >= 0 for rows, pick in self._tables if rows.lines is not None]
            self._skip(~np.any(lists, axis=0) & ~unlabelled)
        if labels.if_absent == "unlisted":
            self._skip(missing)
        elif labels.if_absent == "reject":
            self._reject(missing, "has no annotation file")
        elif len(empty := np.flatnonzero(missing & self.kept)):
            self.notes.append(
                f"Images with no annotation are taken to show no object: {len(empty):,}, such as "
                f"{self._names(empty[:1])[0]}. If they are only not labelled yet, move them to a folder of their own."
            )

    def _folders(self) -> np.ndarray:
        """A number for each record's folder."""
        numbers, found = dict[str, int](), np.full(len(self.held.files) + 1, -1, np.int32)
        for some in stretches(len(self.held.files)):
            paths = self.held.files.take(some).names().to_pylist()
            found[some] = [numbers.setdefault(folder_of(path), len(numbers)) for path in paths]
        return found[self.pick]

    def _reader(self, labels: FileLabels, further: Sequence[_Picked]) -> FileReader:
        config, folder, held = self.surveyor.config, self.listing.folder, self.held
        listed = len(self.joined.entries) > 1 or held.place != "source"

        def reader_of(rows: EntryRows) -> FileReader:
            assert rows.held
            if rows.held.kind == "mask":
                return PlainMaskReader(folder, config.limits, config.image, True)
            return file_reader(rows.held.kind, folder, self.surveyor.for_entry(rows.entry).config, listed)

        own = labels.reader or reader_of(next(rows for rows, _ in self._pairs if rows.held is held))
        if held.place == "links":
            own = LinkReader(folder, config.limits, config.image, True)
        return replace(
            own,
            further=tuple((rows.held.name, reader_of(rows)) for rows, _ in further if rows.held),
            stored_as=held.name if further and not _is_named_for_kind(held) and not labels.reader else None,
            in_tars=held.place == "tars",
            tagged=labels.task == TAGS,
        )

    def _layout(self, reader: FileReader, labels: FileLabels) -> Layout:
        layout = reader.layout.model_copy(update={"body": reader.body, "task": labels.task})
        return layout.model_copy(update={"kind": "table", "has_source": True}) if reader.stored_as else layout

    def _stored(self, columns: JoinedColumns, roles: Roles, labels: FileLabels, layout: Layout) -> tuple[Column, ...]:
        """The columns that follow the files' own features. The last version's keep their order.

        Of input for a model, they are those that it reads, which are the ones that it gives types for.
        """
        unstored = {*self.joined.keys, *labels.columns, roles.split}
        unstored |= {"label"} if any("label" in rows.from_paths for rows in self.joined.entries) else set()
        names = [name for name in self.joined.names() if name not in unstored]
        if not self.surveyor.needs_labels:
            names = [find_column(one, names, "predict", self._where) for one in self.surveyor.config.source.types]
        order = {column.name: at for at, column in enumerate(self.surveyor.earlier_reading.columns)}
        own, stored = {feature.name for feature in layout.features}, []
        for name in sorted(names, key=lambda name: order.get(name, len(order))):
            column = columns.column(name)
            if name in own:
                other = unused_name(name, [*own, *names])
                columns.chooser.notes.append(f"The column {name} is stored as {other}, since its own name is taken.")
                column = column.model_copy(update={"feature": column.feature.model_copy(update={"name": other})})
            stored.append(column)
            self._reject_some(columns.misfits(name))
        return without_clashes(stored, columns.chooser.notes)

    def _parts(
        self,
        labels: FileLabels,
        splits: np.ndarray,
        roles: Roles,
        columns: JoinedColumns,
        stored: Sequence[Column],
        further: Sequence[_Picked],
    ) -> Parts:
        times = None
        if roles.time:
            check_time_column(columns.column(roles.time), self._where)
            times, undated = times_of(columns.values(roles.time), roles.time)
            self._reject_some({at: reason for at, reason in undated.items() if splits[at] != UNLABELLED})
        records = np.flatnonzero(self.kept).astype(np.int32)
        files = self.held.files.take(self.pick[records])
        parts = files.with_fields(split=splits[records], label=labels.spelled(records))
        if roles.group:
            codes, texts = self.joined.coded(roles.group)
            parts = parts.with_fields(group=pa.DictionaryArray.from_arrays(codes[records], [t or None for t in texts]))
        elif groups := groups_in((file.name for file in files), self.surveyor.config):
            parts = parts.with_fields(group=pa.array(groups, pa.string()).dictionary_encode())
        if not (stored or roles.key or roles.time or further or labels.details):
            return parts
        details = DetailMaker(columns, tuple(stored), roles.key, times, tuple(further), labels, splits)
        return parts.with_fields(detail=lambda some: details.of(records[some]))

    def _format(self, annotation: _Picked | None) -> str:
        readers = [rows.entry.reader for rows, _ in self._tables]
        if annotation:
            return "masks" if annotation[0].entry.reader == "mask" else annotation[0].entry.reader
        if self.held.place != "source":
            return self.joined.entries[0].entry.reader
        return "sidecars" if "sidecar" in readers else "list" if readers else FORMAT_OF_KIND[self.held.kind]

    def _tell(self, labels: FileLabels, stored: Sequence[Column], splits: np.ndarray) -> None:
        if labels.name and not labels.in_paths:
            self.notes.insert(0, f"The labels come from {self._where}, column {labels.name}.")
        elif not labels.task and self.surveyor.needs_labels:
            self.notes.insert(0, "There are no labels.")
        self.notes += labels.notes
        if stored:
            self.notes.append(f"Stored beside each file: {some_of([column.feature.name for column in stored], 20)}.")
        if len(unlabelled := np.flatnonzero((splits == UNLABELLED) & self.kept)):
            first = self._names(unlabelled[:1])[0]
            self.notes.append(f"{len(unlabelled):,} files, such as {first}, are the unlabelled split.")

    def _tell_of_encodings(self, reader: TextReader, parts: Parts) -> None:
        """Note the encodings of a few of the files, so that no others are read twice."""
        sample = list(parts.take(np.arange(0, len(parts), len(parts) // _SAMPLED_TEXTS + 1)))
        found = self.surveyor.examine("Find the encodings", reader.encoding_of, str, sample)
        encodings = {file.name: one for file, one in zip(sample, found, strict=True) if isinstance(one, str)}
        self.notes += encodings_note(encodings) or [f"A sample of {len(sample)} texts is read as utf-8."]

    def _warnings(self, splits: np.ndarray) -> list[Notice]:
        messages = []
        if self.unlisted:
            messages.append(
                f"Files that are in no row of {self._where} are skipped ({len(self.unlisted):,}): "
                f"{some_of(self.unlisted)}. Add rows for them, or drop them with source.exclude."
            )
        unplaced = np.flatnonzero(self._in_no_row() & self.kept & (splits == NO_SPLIT))
        if len(unplaced) and any((rows.splits == TRAIN).any() for rows, _ in self._tables):
            messages.append(
                f"Files that are in no row of {self._where} may be trained on all the same ({len(unplaced):,}), "
                f"such as {self._names(unplaced[:1])[0]}. If another list holds them out, add it to the recipe."
            )
        return [Notice(code=WarningCode.UNLISTED_FILES, message=message) for message in messages]


def _is_named_for_kind(held: RowFiles | None) -> bool:
    return held is not None and held.name == held.kind and held.kind != "mask"


def _origins(rows: EntryRows, pick: np.ndarray) -> np.ndarray:
    return np.append(rows.origin, -1)[pick]
