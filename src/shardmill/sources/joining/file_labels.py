"""The labels of records that hold files: from a column, from columns of tags, or from boxes or masks."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import ColumnError, ConfigError
from shardmill.records.hashes import keys_of, mixed
from shardmill.schema.reading import Column
from shardmill.schema.settings import Config, SourceSettings
from shardmill.schema.splits import TEST
from shardmill.sources.columns.arrow_types import TEXT, is_list, simplified
from shardmill.sources.columns.cells import convert, converted
from shardmill.sources.columns.chooser import ColumnChooser, null_words, settings_of, types_by_column
from shardmill.sources.columns.evidence import VERBATIM, Evidence, combined, weigh_text, weigh_typed
from shardmill.sources.columns.tags import TASK as TAGS
from shardmill.sources.columns.tags import TagColumns, find_tags, holds_names_or_ids
from shardmill.sources.columns.texts import as_texts, coded, spelled_out
from shardmill.sources.files.listing import Listing
from shardmill.sources.files.paths import class_name
from shardmill.sources.joining.join import Joined
from shardmill.sources.media.whole_files import TAG_SEPARATOR, FileReader
from shardmill.sources.parts import stretches
from shardmill.sources.read.annotations.box_reader import NO_BOXES, BoxReader, ImageBoxes
from shardmill.sources.read.annotations.class_files import ClassFile, names_for
from shardmill.sources.read.annotations.masks import mask_reader
from shardmill.sources.read.annotations.region_reader import REGION_FORMATS, RegionReader, region_classes
from shardmill.sources.read.annotations.run_table import FOREGROUND
from shardmill.sources.read.annotations.voc import ParseVoc
from shardmill.sources.read.annotations.yolo import ParseYolo, numbered_classes
from shardmill.sources.read.rows import Annotations, EntryRows
from shardmill.sources.surveyor import Surveyor
from shardmill.storage.folder import Folder
from shardmill.targets.base import classes_in_order, in_one_spelling

NO_LABEL = -1
_PLACEHOLDER = "-1"


class JoinedColumns:
    """The columns of a join, weighed and converted as those of a table are, a stretch at a time."""

    def __init__(self, joined: Joined, surveyor: Surveyor, where: str) -> None:
        self.joined, self.surveyor, self.where, self._spellings = joined, surveyor, where, joined.spellings(surveyor)
        self.types = types_by_column(surveyor.config.source, joined.names())
        self.evidence = {name: self._weigh(name) for name in joined.names()}
        earlier = {column.name: column for column in surveyor.earlier_reading.columns}
        source = self.surveyor.config.source
        self.chooser = ColumnChooser(self.evidence, source, earlier, where, self._spellings, (), surveyor.for_model)
        self._chosen: dict[str, Column] = {}

    def column(self, name: str) -> Column:
        """How a column is read."""
        if name not in self._chosen:
            self._chosen[name] = self.chooser.column(name)
        return self._chosen[name]

    def settings(self, name: str) -> SourceSettings:
        """The settings of the entry that a column came from."""
        return settings_of(name, self._spellings, self.surveyor.config.source)

    def values(self, name: str, records: np.ndarray | None = None) -> pa.Array:
        """A column's values, for all the records or for some."""
        return convert(self._cells(name, records), self.column(name), self.joined.is_untyped(name))[0]

    def misfits(self, name: str) -> dict[int, str]:
        """Why each record whose cell does not fit its type is a reject, with the place of that cell."""
        if self.column(name).checked:
            return {}
        _, reasons = converted(self._cells, [self.column(name)], self.joined.is_untyped)
        return {at: f"{reason}, in {self.joined.place_of(name, at)}" for at, reason in reasons.items()}

    def tags(self) -> TagColumns | None:
        """The columns of tags, if the settings ask for tags."""
        lists = {name: holds_names_or_ids(found) for name, found in self.evidence.items() if found.repeated}
        names = [name for name in self.evidence if name not in self.joined.keys]
        if not names:
            return None
        return find_tags(names, lists, self._signs, self.surveyor, self.where)

    def _signs(self, tags: TagColumns) -> set[str]:
        """Table by table, since one may be unlabelled."""
        origin, found = _tables_of(self.joined, tags), set[str]()
        for some in (np.flatnonzero(origin == at) for at in np.unique(origin)):
            found.update(tags.signs_in({name: self.joined.column(name, some) for name in tags.names}, len(some)))
        return found

    def _cells(self, name: str, records: np.ndarray | None = None) -> pa.Array:
        cells = self.joined.column(name, records)
        return as_texts(cells) if self.joined.is_untyped(name) and not is_list(cells.type) else cells

    def _weigh(self, name: str) -> Evidence:
        having = [rows for rows, _ in self.joined.having(name)]
        if name == "label" and all(name in rows.from_paths for rows in having):
            return VERBATIM
        nulls, pieces = null_words(self.settings(name)), [Evidence(classes=having[0].classes.get(name, ()))]
        given, is_untyped = self.types.get(name), self.joined.is_untyped(name)
        for some in stretches(len(self.joined), 1 << 16):
            cells = self._cells(name, some)
            pieces.append(weigh_text(cells, nulls, given) if is_untyped else weigh_typed(cells, True, given))
        return combined(pieces)


@dataclass
class FileLabels:
    """Each record's label, as its place among `texts`, or NO_LABEL. With no `codes`, the records have none.

    `withheld` marks those that are declared to have no label, and `repeats` those that only add tags to another.
    """

    withheld: np.ndarray
    repeats: np.ndarray
    task: str | None = None
    name: str | None = None
    columns: tuple[str, ...] = ()
    read_as: Column | None = None
    codes: np.ndarray | None = None
    texts: list[str] = field(default_factory=list)
    classes: tuple[str, ...] = ()
    in_paths: bool = False
    rejects: dict[int, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    reader: FileReader | None = None
    if_absent: str | None = None
    details: Callable[[np.ndarray, np.ndarray], list[str | None]] | None = None
    """Gives the annotations of some records, of which the second array marks the labelled ones."""

    @classmethod
    def none(cls, count: int) -> "FileLabels":
        """The labels of `count` records that have none."""
        return cls(np.zeros(count, bool), np.zeros(count, bool))

    def spelled(self, records: np.ndarray) -> pa.Array:
        """Some records' labels, as their parts carry them."""
        if self.codes is None or self.details:
            return pa.nulls(len(records))
        codes = self.codes[records]
        return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), pa.array(self.texts, pa.string()))

    def are_placeholders(self, own: np.ndarray, others: np.ndarray, split: int) -> bool:
        """Whether a held-out split has no real label.

        GLUE labels every test row -1. If train has -1 too, it is a real class. Blank tags and boxes count as well.
        """
        assert self.codes is not None
        present = {self.texts[code] for code in np.unique(self.codes[own]) if code >= 0}
        elsewhere = {self.texts[code] for code in np.unique(self.codes[others]) if code >= 0}
        if present == {""}:
            return bool(elsewhere - {""}) and (self.task != TAGS or (split == TEST and own.sum() > 1))
        withheld = present == {_PLACEHOLDER} and split == TEST and own.sum() > 1 and len(elsewhere) > 1
        return not present or (withheld and _PLACEHOLDER not in elsewhere)


def labels_from(
    joined: Joined, columns: JoinedColumns, name: str | None, tags: TagColumns | None, files: np.ndarray
) -> FileLabels:
    """The labels in a column, or the tags in some. `files` has a number for each record's file."""
    labels = FileLabels.none(len(joined))
    if tags:
        return _tags(labels, joined, tags, files)
    if name is None or not columns.surveyor.needs_labels:
        return labels
    having = [rows for rows, _ in joined.having(name)]
    if columns.evidence[name].repeated:
        raise ColumnError("source.label", f"{name} holds lists in {columns.where}, and a label is one value.")
    if name in joined.keys and not any(name in rows.from_paths for rows in having) and joined.entries[0].held:
        others = ", ".join(other for other in joined.names() if other not in joined.keys)
        raise ColumnError("source.label", f"{name} names the files in {columns.where}. Beside it are: {others}.")
    labels.task, labels.name, labels.columns = "classification", name, (name,)
    labels.in_paths = name == "label" and any(name in rows.from_paths for rows in having)
    codes, texts = joined.coded(name)
    if labels.in_paths:
        spelled = [class_name(text) or None for text in texts]
    else:
        spelled, labels.read_as = _spelled(texts, name, columns)
    if declared := columns.evidence[name].classes:
        labels.classes, labels.withheld = declared, np.array([text == _PLACEHOLDER for text in spelled])[codes]
        spelled = [None if text == _PLACEHOLDER else text for text in spelled]
    labels.texts = list(dict.fromkeys(filter(None, spelled)))
    places = {text: at for at, text in enumerate(labels.texts)}
    labels.codes = np.array([places.get(text or "", NO_LABEL) for text in spelled], np.int32)[codes]
    if not labels.texts:
        raise ConfigError(
            f"The column {name} of {columns.where} is empty, so it gives no labels. Fill it, or remove it."
        )
    return labels


def _spelled(texts: list[str], name: str, columns: JoinedColumns) -> tuple[list[str | None], Column]:
    """Each text as a class's name or a number. A word such as NaN is no label, and 1,5 is a number, as in a table."""
    cells = pa.array([text.strip() for text in texts], TEXT)
    settings = columns.settings(name).model_copy(update={"types": {}})
    evidence = weigh_text(cells, null_words(settings))
    if not any(fit.startswith("float") for fit in evidence.fits or ()):  # Dates and the like are classes as written.
        settings = settings.model_copy(update={"types": {name: "string"}})
    earlier = columns.surveyor.earlier_columns([name]) if columns.joined.is_untyped(name) else {}
    learnt = {name: earlier[name]} if name in earlier and columns.surveyor.for_model else {}
    chooser = ColumnChooser({name: evidence}, settings, learnt, columns.where, for_model=bool(learnt))
    column = chosen = chooser.column(name)
    if column.style not in ("comma", "grouped_comma", "grouped_point"):
        column = column.model_copy(update={"feature": column.feature.model_copy(update={"type": "string"})})
    plain = as_texts(convert(cells, column, untyped=True)[0]).to_pylist()
    return [class_name(text) or None for text in plain], chosen


def _tables_of(joined: Joined, tags: TagColumns) -> np.ndarray:
    """A number for the table that has each record's tags, or -1. Sidecars count as one table."""
    rows, pick = joined.having(tags.names[0])[-1]
    return np.asarray(np.append(rows.origin if rows.lines is not None else np.zeros(len(rows), int), -1)[pick])


def _tags(labels: FileLabels, joined: Joined, tags: TagColumns, files: np.ndarray) -> FileLabels:
    """Several rows that name one file give it all their tags. A table in which those cells are empty has none."""
    cells = {name: simplified(joined.column(name)) for name in tags.names}
    (rows, _), origin = joined.having(tags.names[0])[-1], _tables_of(joined, tags)
    found, labels.rejects = tags.labels(cells, len(joined), rows.classes.get(tags.label, ()))
    codes, texts = coded(found.fill_null("") if tags.one_tag else pc.binary_join(found, pa.scalar(TAG_SEPARATOR, TEXT)))
    valid = np.array([column.is_valid().to_numpy(zero_copy_only=False) for column in cells.values()])
    filled = np.any([pc.not_equal(spelled_out(column).fill_null(""), "") for column in cells.values()], axis=0)
    tagged = np.unique(origin[filled])
    if rows.lines is not None and len(rows.files) > 1:
        for at in tagged.tolist():
            present = [name for name, own in zip(tags.names, valid, strict=True) if own[origin == at].any()]
            tags.require_all(present, rows.files.take(np.array([at])).names()[0].as_py())
    labels.task, labels.name, labels.columns, labels.classes = tags.task, tags.label, tags.names, tags.classes
    has_label = np.isin(origin, tagged) & found.is_valid().to_numpy(zero_copy_only=False)
    labels.codes, labels.texts, labels.notes = np.where(has_label, codes, NO_LABEL), texts, [tags.note]
    sound = (labels.codes >= 0) & (files >= 0) & ~np.isin(np.arange(len(joined)), list(labels.rejects))
    if not tags.one_tag and len(np.unique(files[sound])) < sound.sum():
        _unite_tags(labels, joined, np.flatnonzero(sound), files)
    return labels


def _unite_tags(labels: FileLabels, joined: Joined, records: np.ndarray, files: np.ndarray) -> None:
    """A row that differs from an earlier one in its tags alone has nothing more to say."""
    assert labels.codes is not None
    united: dict[int, set[str]] = {}
    for file, code in zip(files[records].tolist(), labels.codes[records].tolist(), strict=True):
        united.setdefault(file, set()).update(filter(None, labels.texts[code].split(TAG_SEPARATOR)))
    codes, texts = coded(pa.array([TAG_SEPARATOR.join(sorted(united[file])) for file in files[records].tolist()]))
    labels.codes[records] = codes + len(labels.texts)
    labels.texts += texts
    hashes = mixed(files[records].astype(np.uint64) * np.uint64(8) + (joined.splits()[records] + 1).astype(np.uint64))
    for name in set(joined.names()) - {*labels.columns, *joined.keys}:
        hashes = mixed(hashes) + keys_of(spelled_out(joined.column(name, records)))
    labels.repeats[records] = True
    labels.repeats[records[np.unique(hashes, return_index=True)[1]]] = False


def _box_reader(format: str, found: Annotations, classes: ClassFile, folder: Folder, config: Config) -> BoxReader:
    upright, kind = config.source.upright, BoxReader
    parse: Callable[[str, bytes], ImageBoxes] | None = ParseVoc(classes.names) if format == "voc" else None
    if format == "yolo":
        parse = ParseYolo(classes.names, classes.keypoints)
    elif format.startswith("labelme"):
        from shardmill.sources.read.annotations import labelme  # No other source waits for its decoder.

        parse = labelme.ParseLabelMe(classes.names, config.source.encoding)
        kind = BoxReader if format == "labelme" else labelme.EmbeddedReader
    if parse and format != "voc":  # YOLO's tools and LabelMe read an image as a viewer shows it.
        upright = upright is not False
    names = tuple(names_for(found.cells, classes).items()) if found.cells and classes.names else None
    return kind(folder, config.limits, config.image, True, upright, parse, names)


def _region_reader(
    format: str, found: Annotations, classes: ClassFile, folder: Folder, surveyor: Surveyor
) -> RegionReader:
    config, earlier = surveyor.config, surveyor.earlier
    before = earlier.classes if earlier and earlier.layout.task == "segmentation" else ()
    called = found.classes or classes_in_order(found.cells)
    names = dict(zip(called, found.classes or in_one_spelling(called, before), strict=True))
    listed = list(names.values())
    if classes.names and found.cells == (FOREGROUND,) and len(classes.names) <= 2:
        names, listed = {FOREGROUND: classes.names[-1]}, [classes.names[-1]]
    elif classes.names and found.cells:
        names, listed = names_for(found.cells, classes), list(classes.names)
    known = region_classes(listed, before)
    upright = config.source.upright
    return RegionReader(
        folder, config.limits, config.image, True, upright, known, format=format, names=(*names.items(),)
    )


def annotated_labels(
    picked: tuple[EntryRows, np.ndarray], classes: ClassFile, listing: Listing, surveyor: Surveyor
) -> FileLabels:
    """The boxes or masks of an entry, with the reader that stores them."""
    (rows, pick), folder = picked, listing.folder
    source, surveyor = surveyor.config.source, surveyor.for_entry(rows.entry)
    if source.colours and not source.read and source.colours != surveyor.config.source.colours:
        raise ConfigError("source.colours differs from the colours in the dataset's recipe. Add --guess-again.")
    config, format, labels = surveyor.config, rows.entry.reader, FileLabels.none(len(pick))
    found = rows.annotations or Annotations(lambda some: rows.files.take(some).references(), "reject")
    if format == "mask":
        labels.reader = masks = mask_reader(rows.files.take(pick[pick >= 0]), classes, folder, surveyor)
        labels.classes = masks.classes
    elif format in REGION_FORMATS:
        labels.reader = masks = _region_reader(format, found, classes, folder, surveyor)
        labels.classes = masks.classes
    else:
        labels.reader = boxes = _box_reader(format, found, classes, folder, config)
        labels.classes = classes.names if boxes.parse or boxes.names else found.classes
        if format == "yolo" and not labels.classes:
            labels.classes = numbered_classes(rows.files.take(pick[pick >= 0]), folder, surveyor)
    labels.task = labels.reader.layout.task
    if config.source.task not in ("auto", labels.task):
        raise ConfigError(
            f"source.task is {config.source.task}, but {rows.entry.title} is for {labels.task}. Unset it."
        )
    filled = np.ones(len(rows), bool) if found.filled is None else found.filled
    labels.codes, labels.texts = np.append(filled.astype(np.int8), NO_LABEL).astype(np.int8)[pick], ["", "annotated"]

    def details(records: np.ndarray, labelled: np.ndarray) -> list[str | None]:
        own = pick[records]
        texts = iter(found.details(own[labelled & (own >= 0)]))
        pairs = zip(own.tolist(), labelled.tolist(), strict=True)
        return [None if not is_labelled else next(texts) if row >= 0 else NO_BOXES for row, is_labelled in pairs]

    labels.if_absent, labels.details = found.if_absent, details
    return labels
