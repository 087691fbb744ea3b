"""Obey a recipe: match its entries, read each into rows, join them, and hand the records on to get their roles.

selection ── read/ ── join ─┬─ file_records     each record holds files
                            └─ tables/          each record is a row
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

import numpy as np

from shardmill.errors import ConfigError, DataError
from shardmill.schema.recipe import Entry, Recipe
from shardmill.schema.settings import is_code_reference
from shardmill.schema.splits import NO_SPLIT
from shardmill.sources.base import Problem, Survey
from shardmill.sources.columns.tags import TASK as TAGS
from shardmill.sources.columns.texts import spelled_out
from shardmill.sources.files.listing import Listing, is_excluded, list_files
from shardmill.sources.files.paths import beside_splits, with_splits
from shardmill.sources.files.patterns import escaped, spells_out
from shardmill.sources.files.selection import SKIP, SUBMISSION, Matched, match, no_match, select
from shardmill.sources.joining.file_records import survey_files
from shardmill.sources.joining.join import (
    JoinCondition,
    Joined,
    check_aligned,
    join,
    key_texts,
    link_of,
    nothing_joins,
    partner_ids,
    shown_keys,
)
from shardmill.sources.joining.named_files import add_named_files
from shardmill.sources.parts import Part, Parts, some_of
from shardmill.sources.read.annotations.class_files import ClassFile, check_other_lists, read_classes
from shardmill.sources.read.annotations.region_reader import REGION_FORMATS
from shardmill.sources.read.registry import BOX_FORMATS, CLASSES, EMBEDDED, PACKED, ROWS, with_known_reader
from shardmill.sources.read.rows import FILE_KINDS, EntryRows
from shardmill.sources.read.table_entry import format_of, made_up_answers, shared_kind, tables_among
from shardmill.sources.read.table_states import not_in_present_state, with_saved_features
from shardmill.sources.surveyor import Surveyor
from shardmill.sources.tables.formats.joined import JoinedTable, parts_holding
from shardmill.sources.tables.formats.lines import TEXT_COLUMN
from shardmill.sources.tables.formats.tfrecords import TFRecords
from shardmill.sources.tables.formats.user_class import UserClass
from shardmill.sources.tables.frames import TableFormat
from shardmill.sources.tables.survey import survey_table

_STREAMED = ("table", "lines", "map", "tfrecord")
"""The readers whose rows the workers read themselves, where nothing is joined to them."""
_FOR_EACH_FILE = (*FILE_KINDS, "sidecar", "voc", "yolo", "labelme", EMBEDDED)


class BetterRecipeError(ConfigError):
    """A doubt about a recipe, with the draft that settles it. Its arguments are the doubt and the draft."""

    def __str__(self) -> str:
        return f"{self.args[0]}\n\n{self.args[1].as_toml()}"


def assemble(recipe: Recipe, listing: Listing, surveyor: Surveyor) -> Survey:
    """What a source holds, as the recipe reads it. The survey has the recipe with its label settled."""
    entries, surveyor = [with_known_reader(entry) for entry in recipe.read], replace(surveyor, label=recipe.label)
    if is_code_reference(entries[0].reader):
        config = surveyor.config
        format = UserClass(
            listing.folder, config.source, config.limits, entries[0].reader, listing.location, config.code_dir
        )
        survey = survey_table(format, with_splits(format.files(), listing, config), listing, surveyor)
        survey = replace(survey, format=entries[0].reader)
    else:
        survey = _Assembly(_records_first(entries), listing, surveyor, np.zeros(len(listing.files), bool)).survey()
    chosen_by_format = any(entry.reader in (*PACKED, "boxes", "mask") for entry in entries)
    label = survey.reading.label or survey.label_in_paths or (recipe.label if chosen_by_format else None)
    return replace(survey, recipe=Recipe(read=recipe.read, label=label, id=survey.reading.id))


def _records_first(entries: list[Entry]) -> list[Entry]:
    """The entries, with the one that makes the records first.

    Boxes and regions are about images, wherever their entry stands. Entries that give no rows go last.
    """
    rest = [entry for entry in entries if entry.reader in (SKIP, CLASSES)]
    entries = [entry for entry in entries if entry not in rest]
    if not entries:
        raise ConfigError("source.read: no entry gives any records.")
    if entries[0].reader in (*BOX_FORMATS, *REGION_FORMATS):
        images = next((entry for entry in entries if entry.reader == "image"), Entry.of("image", "**/*"))
        entries = [images, *(entry for entry in entries if entry is not images)]
    for at, entry in enumerate(entries):
        if not entry.patterns and (not at or entry.reader not in FILE_KINDS):
            raise ConfigError(f'source.read: {entry.title} needs files, such as files = "*".')
        if len(entries) > 1 and entry.reader not in ROWS:
            raise ConfigError(f"source.read: {entry.title} holds whole records, so no entry can be joined to it.")
    return [*entries, *rest]


@dataclass
class _Assembly:
    """One reading of a source, and what it leaves out."""

    entries: list[Entry]
    listing: Listing
    surveyor: Surveyor
    used: np.ndarray
    """Which of the listing's files are read though no pattern matches them."""
    problems: list[Problem] = field(default_factory=list)
    unlisted: list[str] = field(default_factory=list)
    withheld: list[np.ndarray] = field(default_factory=list)

    def survey(self) -> Survey:
        listing, surveyor = self.listing, self.surveyor
        selection = select(self.entries[: 1 if listing.single else None], listing, self._uses_splits)
        matched = [*selection.matched, *self._around()]
        for one in matched:
            if one.entry.patterns and not len(one.files) and one.entry.reader not in (SKIP, SUBMISSION):
                raise no_match(one.entry, listing)
        classes = self._classes([one for one in matched if one.entry.reader == CLASSES])
        first, *others = [one for one in matched if one.entry.reader not in (SKIP, CLASSES)]
        if first.entry.reader in PACKED:
            survey = PACKED[first.entry.reader](self._own(first), surveyor.for_entry(first.entry))
        elif first.entry.reader in _STREAMED and not others:
            survey = self._streamed(first)
        else:
            survey = self._joined(first, others, classes)
        is_table = first.entry.reader == "table" and survey.layout.kind == "table"
        columns = [column.name for column in survey.reading.columns if is_table]
        strays, skipped = selection.left_over(
            self.used,
            weigh=first.entry.reader in (*PACKED, *_STREAMED),
            tables_among=lambda files: tables_among(files, columns, listing, surveyor.config) if columns else (),
        )
        return replace(
            survey,
            format=survey.format or ("table" if first.entry.reader == "map" else first.entry.reader),
            classes=survey.classes or (classes.names if survey.layout.task == "classification" else ()),
            problems=(*survey.problems, *self.problems, *strays),
            skipped=tuple(dict.fromkeys([*survey.skipped, *skipped])),
        )

    @property
    def _uses_splits(self) -> bool:
        return self.surveyor.config.source.splits is not False

    def _own(self, matched: Matched) -> Listing:
        return replace(self.listing, files=matched.with_splits())

    def _around(self) -> list[Matched]:
        """Where the source is one file, the other entries match the files of its folder."""
        listing, entries = self.listing, self.entries[1:]
        if not listing.single or not entries:
            return []
        if any(entry.patterns for entry in entries):
            _ = listing.folder.remote and listing.around  # A change to any of those files must be seen.
            listing = list_files(listing.folder.url(), self.surveyor.config, listing.settle_seconds)
        return select(entries, replace(listing, single=False), self._uses_splits).matched

    def _classes(self, matched: Sequence[Matched]) -> ClassFile:
        files = [file for one in matched for file in one.files]
        if not files:
            return ClassFile(self.listing.classes)
        encoding = self.surveyor.for_entry(matched[0].entry).config.source.encoding
        from_zero = not any(entry.reader in ("voc", "mask") for entry in self.entries)
        classes = read_classes(files, self.listing.folder, encoding, from_zero)
        if any(entry.reader in ("yolo", "mask") for entry in self.entries):  # Their files have only ids.
            check_other_lists(classes, self.listing.files, self.listing.folder, encoding, from_zero)
        return classes

    def _streamed(self, matched: Matched) -> Survey:
        entry, listing, surveyor = matched.entry, self.listing, self.surveyor.for_entry(matched.entry)
        config, outdated = surveyor.config, not_in_present_state(listing) | made_up_answers(matched, listing, surveyor)
        files = with_saved_features([file for file in matched.with_splits() if file.path not in outdated], listing)
        if outdated:
            self.used |= np.array([file.path in outdated for file in listing.files])
        if entry.reader == "tfrecord":
            format: TableFormat = TFRecords(listing.folder, config.source, config.limits)
        else:
            kind = shared_kind(files, listing, config) if entry.reader == "table" else ""
            format = format_of(entry, kind, listing, config)
        survey = survey_table(format, files, listing, surveyor, entry.patterns)
        if surveyor.needs_labels and not surveyor.for_model and not survey.reading.split:
            self._check_beside_splits(entry, survey)
        of_lines = "lines" if survey.layout.kind == "text" else survey.format
        return replace(survey, format=of_lines, skipped=(*survey.skipped, *sorted(outdated)))

    def _check_beside_splits(self, entry: Entry, survey: Survey) -> None:
        """Refuse to train on holdout/ beside train/ and test/, unless a recipe that is no mere guess names it."""
        decided = entry.patterns if self.surveyor.config.source.read or self.surveyor.settled else ()
        doubted = beside_splits({part.name: part.split for part in survey.parts})
        doubted = {
            path: place
            for path, place in doubted.items()
            if not any(spells_out(pattern, place.rpartition("/")[2]) for pattern in decided)
        }
        if not doubted:
            return
        places = sorted(set(doubted.values()))
        held_out = {
            f"{{split=test}}{escaped(place)}" + ("" if place == path else f"/**/*{escaped(PurePosixPath(path).suffix)}")
            for path, place in doubted.items()
        }
        read = (entry.changed(files=[*sorted(held_out), *entry.patterns]), *self.entries[1:])
        raise BetterRecipeError(
            f"In {self.listing.location}, the rows of {some_of(places)} would be trained on, though they may be meant "
            "as a split of their own. To hold them out, put this draft into shardmill.toml. To train on them, take "
            "{split=test} out of it. To leave them out, set source.exclude.",
            Recipe(read=read, label=survey.reading.label),
        )

    def _joined(self, first: Matched, others: Sequence[Matched], classes: ClassFile) -> Survey:
        joined = Joined.of(self._rows(first))
        ghosts = self._withheld_rows(first.entry)
        for matched in others:
            if matched.entry.patterns:
                self._join(joined, matched, ghosts)
            else:
                used, withheld = add_named_files(joined, matched.entry, self.listing, self.surveyor.config)
                self.used |= used
                self.withheld.append(joined.picks[0][withheld])
        withheld = np.isin(joined.picks[0], np.concatenate([np.empty(0, int), *self.withheld]))
        if any(rows.held for rows in joined.entries):
            survey = survey_files(joined, withheld, self.unlisted, classes, self.listing, self.surveyor)
        else:
            survey = self._rows_as_table(joined)
        held_back = int(withheld.sum()) if self.listing.single or joined.entries[0].held else 0
        return replace(
            survey,
            problems=(*(problem for rows in joined.entries for problem in rows.problems), *survey.problems),
            skipped=(*(name for rows in joined.entries for name in rows.skipped), *survey.skipped),
            lacking={name: file for rows in joined.entries for name, file in rows.lacking.items()},
            dropped=sum(rows.dropped for rows in joined.entries) + (0 if self._is_waiting else held_back),
            waiting=held_back if self._is_waiting else 0,
            notes=(*survey.notes, *(note for rows in joined.entries for note in rows.notes)),
            links=joined.entries[0].links,
        )

    @property
    def _is_waiting(self) -> bool:
        return bool(self.listing.waiting or (self.listing.single and self.listing.settle_seconds))

    def _rows(self, matched: Matched) -> EntryRows:
        return ROWS[matched.entry.reader](matched, self.listing, self.surveyor.for_entry(matched.entry))

    def _withheld_rows(self, entry: Entry) -> EntryRows | None:
        """The rows that an entry would have for the files that are excluded or too new, if each is a file."""
        if not self.listing.withheld:
            return None
        files = Parts.of(Part(path, 0, "") for path in self.listing.withheld)
        _, matched = match(entry, files, use_splits=self._uses_splits)
        if entry.reader not in _FOR_EACH_FILE:
            exclude = self.surveyor.config.source.exclude
            arriving = [file.name for file in matched.files if not is_excluded(file.path, exclude)]
            if arriving and entry is not self.entries[0]:
                raise DataError(f"{arriving[0]} is still arriving, and may speak of any record.")
            return None
        if not len(matched.files):
            return None
        return self._rows(matched) if entry.reader in FILE_KINDS else EntryRows.for_each_file(matched)

    def _join(self, joined: Joined, matched: Matched, ghosts: EntryRows | None) -> None:
        """Join one entry. A row or a record whose partner is withheld is no reject."""
        entry, absent = matched.entry, self._withheld_rows(matched.entry)
        rows = self._rows(matched)
        if entry.reader == SUBMISSION and not len(rows):
            return
        link = link_of(rows, joined)
        check_aligned(link, joined, rows)
        elsewhere = np.unique(ghosts.splits).tolist() if ghosts else []
        ids = partner_ids(link, joined, rows, elsewhere)
        has_ghost = np.zeros(len(rows), bool)
        if ghosts and not link.holds_files and len(joined.entries[0].columns) >= len(ghosts.columns):
            has_ghost = _having_partner(*_ids_or_none(link, Joined.of(ghosts), rows)[::-1], len(rows))
        if absent:
            lacking = ~_having_partner(*ids, len(joined))
            lacking &= _having_partner(*_ids_or_none(link, joined, absent), len(joined))
            self.withheld.append(joined.picks[0][lacking])
        if not has_ghost.any() and entry.reader != SUBMISSION and not _having_partner(*ids, len(joined)).any():
            raise nothing_joins(link, joined, rows)
        many = entry.many or entry.reader == SUBMISSION or self.surveyor.config.source.task == TAGS
        is_lookup = link.key is None and len(np.unique(ids[0][ids[0] > 0])) < np.count_nonzero(ids[0])
        unused = join(joined, rows, link, ids, many)
        if entry.reader == SUBMISSION:
            rows.columns = {}
        elif not is_lookup:
            self._account_for(unused[~has_ghost[unused]], rows, link, joined)

    def _account_for(self, unused: np.ndarray, rows: EntryRows, link: JoinCondition, joined: Joined) -> None:
        """The rows that found no record are rejects, unless they hold nothing but a key."""
        places = rows.places(unused)
        if rows.held and not joined.entries[0].held:
            self.unlisted += [] if self.listing.single else places
        elif link.key is None:
            keys = shown_keys(Joined.of(rows), [name for name, _ in link.columns], unused)
            self.problems += [Problem(at, f"finds no partner: {key}") for at, key in zip(places, keys, strict=True)]
        elif rows.lines is None and rows.keys is None:
            self.problems += [Problem(place, f"its {link.file} is missing") for place in places]
        elif rows.keys is None and set(rows.columns) == {link.key} and (rows.splits != NO_SPLIT).all():
            rows.notes += [f"{len(places):,} lines, such as {places[0]}, give a split to no file."] if places else []
        else:
            keys = key_texts(link, rows).take(unused).to_pylist()
            reason = "no such file: {}" if rows.keys is None else "its image is missing: {!r}"
            self.problems += [Problem(at, reason.format(key[:200])) for at, key in zip(places, keys, strict=True)]

    def _rows_as_table(self, joined: Joined) -> Survey:
        """The survey of records that hold no file. They are a table, and are typed and encoded as any other is."""
        first, config = joined.entries[0], self.surveyor.for_entry(joined.entries[0].entry).config
        names = [name for name in joined.names() if name not in joined.keys or name in self._role_names]
        untyped = any(map(joined.is_untyped, names))
        columns = {name: joined.column(name) for name in names}
        columns = {name: spelled_out(cells).fill_null("") if untyped else cells for name, cells in columns.items()}
        of_lines = any(rows.entry.reader == "lines" for rows, _ in joined.having(TEXT_COLUMN))
        in_paths = any("label" in rows.from_paths for rows in joined.entries)
        verbatim = (TEXT_COLUMN,) * of_lines + ("label",) * in_paths
        origin, splits = first.origin[joined.picks[0]], joined.splits()
        lines = np.zeros(len(joined), int) if first.lines is None else first.lines[joined.picks[0]]
        files, parts = list(first.files), list[Part]()
        order = np.lexsort((splits, origin))
        for rows in np.split(order, np.flatnonzero(np.diff(origin[order]) | np.diff(splits[order])) + 1):
            file = files[origin[rows[0]]]._replace(split=int(splits[rows[0]]))
            parts += parts_holding(file, columns, rows, lines)
        format = JoinedTable(
            self.listing.folder, config.source, config.limits, untyped, verbatim, joined.spellings(self.surveyor)
        )
        survey = survey_table(format, parts, self.listing, replace(self.surveyor, config=config))
        return replace(survey, format="lines" if survey.layout.kind == "text" else "table")

    @property
    def _role_names(self) -> set[str | None]:
        config = self.surveyor.config
        return {self.surveyor.label or "label", config.source.id, config.split.group, config.split.time}


def _ids_or_none(link: JoinCondition, joined: Joined, rows: EntryRows) -> tuple[np.ndarray, np.ndarray]:
    """`partner_ids` with withheld files on one side. Those may lack a column, or be the very twins that made a tie."""
    try:
        return partner_ids(link, joined, rows)
    except (DataError, LookupError, StopIteration):
        return np.empty(0, int), np.empty(0, int)


def _having_partner(own: np.ndarray, others: np.ndarray, count: int) -> np.ndarray:
    return np.isin(own, others[others > 0]) if len(own) else np.zeros(count, bool)
