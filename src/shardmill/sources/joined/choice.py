"""Say whether a source is files with facts beside them, and whether its folders or its facts give the labels.

Folders that may be classes are, unless a setting asks for a table, or its labels plainly cut across them. A dataset
goes on being read as it was, unless that missed its labels or captions.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

from shardmill.errors import ConfigError, DataError
from shardmill.schema.notice import Notice
from shardmill.schema.reading import Reading
from shardmill.schema.settings import Config
from shardmill.schema.splits import UNLABELLED
from shardmill.sources import folders, pictures, raw_images
from shardmill.sources.base import Survey, Surveyor
from shardmill.sources.joined import sidecars, webdataset
from shardmill.sources.joined.facts import Facts
from shardmill.sources.joined.join import Join
from shardmill.sources.joined.keys import FileIndex
from shardmill.sources.joined.roles import Roles, column_named, column_of_classes, find_roles, settings_name_a_column
from shardmill.sources.joined.tables import KeyedTable, find_tables, items_in, read_facts
from shardmill.sources.listing import Listing, list_files
from shardmill.sources.parts import Part, some_of
from shardmill.sources.paths import folder_of
from shardmill.sources.streams import head_of
from shardmill.sources.tree import Tree, mask_folders, tree_beside_labels
from shardmill.sources.whole_files import FileKind, FileReader, file_reader

_FIRST_RELEASE_LISTS = 20
_SAMPLE = 50


def detect(listing: Listing, surveyor: Surveyor) -> tuple[str, Survey] | None:
    """The format's name and the survey, if tables or sidecar files have something to say of the source's files."""
    source = _Source(listing, surveyor)
    tables = source.tables_worth_reading()
    if tables and (surveyor.config.source.labels or source.has_label(tables)):
        return "list", source.join_tables(tables)
    if beside := source.sidecars_worth_reading():
        return "sidecars", source.join_sidecars(beside, source.reader(beside))
    return ("list", source.join_tables(tables)) if tables else None


def is_list(listing: Listing, surveyor: Surveyor) -> bool:
    """Whether the source holds text whose lines are the paths of files."""
    return bool(find_tables(FileIndex(listing, _without_labels(surveyor.config), []), text_only=True))


def _without_labels(config: Config) -> Config:
    """Items that are to be predicted lie elsewhere than the table that labelled the dataset."""
    return config.model_copy(update={"source": config.source.model_copy(update={"labels": None})})


def survey_list(listing: Listing, surveyor: Surveyor) -> Survey:
    """Survey the files that the source's tables name."""
    source = _Source(listing, surveyor, asked=True)
    tables = source.read_tables(find_tables(source.index))
    if not tables and listing.single:  # Its keys may be the names of files somewhere below its folder.
        around = list_files(listing.folder.url(), surveyor.config, listing.settle_seconds)
        index = FileIndex(listing, surveyor.config, items_in(around.files))
        tables = [read_facts(table, index) for table in find_tables(index)]
    if not tables:
        raise DataError(
            f"{listing.location} holds no table that names files which exist. A key is a path from the table's folder, "
            "a file's name, or its name without the extension."
        )
    return source.join_tables(tables)


def survey_sidecars(listing: Listing, surveyor: Surveyor) -> Survey:
    """Survey files that have sidecar files beside them."""
    source = _Source(listing, surveyor, asked=True)
    facts = source.read_sidecars(sidecars.find_sidecars(listing, source.items, surveyor.config.source.encoding))
    if not facts:
        raise DataError(f"{listing.location} holds no files that have a .cls, .txt or .json file of the same name.")
    return source.join_sidecars(facts, source.reader(facts))


def survey_webdataset(listing: Listing, surveyor: Surveyor) -> Survey:
    """Survey tars of images and their sidecar files."""
    config, samples = surveyor.config, webdataset.read_samples(listing, surveyor)
    if not samples.images:
        cause = samples.problems[0].reason if samples.problems else f"The tars of {listing.location} hold no images."
        raise DataError(cause)
    facts = samples.facts if surveyor.needs_labels and samples.facts else [Facts("the tars", samples.images, {})]
    source = _Source(listing, surveyor, asked=True)
    source.items, source.tree = samples.images, samples.tree
    survey = source.join_sidecars(facts, webdataset.TarImageReader(listing.folder, config.limits, config.image, True))
    tars = {tar.name for tar in samples.tars}
    return replace(
        survey,
        problems=(*samples.problems, *survey.problems),
        skipped=(*(name for name in survey.skipped if name not in tars), *samples.skipped),
        dropped=samples.dropped,
    )


def survey_images(listing: Listing, surveyor: Surveyor) -> Survey:
    """Survey class folders. A table may label a split that has none, as Tiny ImageNet's validation list does."""
    survey = folders.survey("images", listing, surveyor)
    if not surveyor.needs_labels or not (survey.parts.column("split").to_numpy() == UNLABELLED).any():
        return survey
    source = _Source(listing, surveyor)
    index = FileIndex(listing, surveyor.config, [item for item in source.items if not source.tree.place(item).label])
    tables, labels = [], []
    for table in (read_facts(table, index) for table in find_tables(index)):
        label = column_of_classes(table, source.tree.classes)
        if label and not any(source.tree.place(file).label for file in table.files):
            tables.append(replace(table, columns={label: table.columns[label]}, key=None))
            labels.append(label)
    if not tables:
        return survey
    join = Join(listing, surveyor, source.reader(tables), tables, Roles(tuple(labels)), source.items, source.tree)
    join.folder_labels = True
    return replace(join.survey(), corrections=(f"{join.where} gives labels",))


@dataclass
class _Source:
    """A listing, looked at as a join. It is `asked` for if `source.format` names one."""

    listing: Listing
    surveyor: Surveyor
    asked: bool = False

    @cached_property
    def items(self) -> list[Part]:
        items = [] if self.listing.single else items_in(self.listing.files)
        masks = mask_folders({folder_of(item.path) for item in items})
        return [item for item in items if folder_of(item.path) not in masks]

    @cached_property
    def index(self) -> FileIndex:
        config = self.surveyor.config
        return FileIndex(self.listing, config if self.surveyor.needs_labels else _without_labels(config), self.items)

    @cached_property
    def tree(self) -> Tree:
        return tree_beside_labels({folder_of(item.path) for item in self.items}, self.surveyor.config)

    @property
    def in_classes(self) -> bool:
        return len(self.tree.classes) > 1

    @property
    def was(self) -> str | None:
        """The format of the dataset's last version."""
        return self.surveyor.earlier.format if self.surveyor.earlier else None

    @property
    def was_in_classes(self) -> bool:
        earlier = self.surveyor.earlier
        return bool(earlier and earlier.format in ("images", "texts", "files") and earlier.layout.task)

    @property
    def label_is_asked(self) -> bool:
        source = self.surveyor.config.source
        return source.label is not None or source.labels is not None

    @property
    def keeps_first_release(self) -> bool:
        """Whether the dataset is a list's files and labels alone, and no setting needs more of the list."""
        config = self.surveyor.config
        wanted = (config.source.labels, config.source.id, config.split.column, config.split.time)
        return self.was == "list" and self.surveyor.earlier_reading == Reading() and not any(wanted)

    def read_tables(self, found: list[KeyedTable]) -> list[Facts]:
        if self.keeps_first_release or self.was == "table":
            found = [table for table in found if table.is_path_list] or ([] if self.was == "table" else found)
        return [read_facts(table, self.index) for table in found]

    def tables_worth_reading(self) -> list[Facts]:
        config = self.surveyor.config
        found = find_tables(self.index, text_only=not self.items)
        if config.source.labels:
            return [read_facts(table, self.index) for table in found]
        of_images = bool(self.items and pictures.SUFFIX.search(self.items[0].path))
        paths_win = not of_images or self.keeps_first_release
        if not found or self.label_is_asked or (paths_win and any(table.is_path_list for table in found)):
            return self.read_tables(found)
        if self.in_classes:
            return self._tables_beside_classes(found)
        tables = self.read_tables(found)
        if not tables or any(table.path_list for table in tables) or settings_name_a_column(tables, config):
            return tables
        roles = find_roles(tables, self.surveyor, guess=True)
        if roles.label or roles.captions:
            return tables
        # A few names in a note, such as blurry.txt, must not make the other files vanish.
        named = len({file.path for table in tables for file in table.files})
        return tables if self.was in (None, "list") and named >= len(self.items) / 2 else []

    def _tables_beside_classes(self, found: list[KeyedTable]) -> list[Facts]:
        """They count if a setting names a column, or if their labels show that the folders are no classes."""
        config = self.surveyor.config
        needed = config.split.column or config.split.time or config.source.id or self.was == "list"
        if self.was_in_classes and not (needed or config.split.group):
            return []
        try:
            tables = self.read_tables(found)
        except DataError:
            if needed:
                raise
            return []  # As where each class has a 1.jpg, and the table gives only that.
        if self.was == "list" or settings_name_a_column(tables, config):
            return tables
        if self.was_in_classes or sum(len(table.files) for table in tables) < len(self.items) / 2:
            return []
        numbered = len({re.sub(r"\d+", "#", name) for name in self.tree.classes}) == 1
        roles = find_roles(tables, self.surveyor, guess=True)
        of_labels = "label" in " ".join([roles.label or "", *(table.name for table in tables)]).lower()
        return tables if roles.label and (numbered or of_labels) and self._cuts_across_folders(tables, roles) else []

    def _cuts_across_folders(self, tables: Sequence[Facts], roles: Roles) -> bool:
        """Whether the labels are more than other names for the class folders, with a few put right."""
        pairs = Counter(
            (self.tree.place(file).label, text)
            for table, label in zip(tables, roles.labels, strict=True)
            if label
            for file, text in zip(table.files, table.texts(label), strict=True)
        )
        commonest: dict[str | None, int] = {}
        for (folder, _), count in pairs.items():
            commonest[folder] = max(count, commonest.get(folder, 0))
        return sum(commonest.values()) < 0.9 * pairs.total() or len(commonest) > len({text for _, text in pairs})

    def has_label(self, tables: list[Facts]) -> bool:
        wanted = self.surveyor.config.source.label
        if wanted is not None:
            return any(column_named(wanted, table) for table in tables)
        return any(table.path_list for table in tables) or bool(find_roles(tables, self.surveyor, guess=True).label)

    def read_sidecars(self, found: sidecars.Sidecars) -> list[Facts]:
        return sidecars.sidecar_facts(self.items, found, sidecars.read_sidecars(found, self.listing, self.surveyor))

    def sidecars_worth_reading(self) -> list[Facts]:
        """A dataset that was stored without its sidecars takes them up only for a label, captions or a setting."""
        config = self.surveyor.config
        facts = self.read_sidecars(sidecars.find_sidecars(self.listing, self.items, config.source.encoding))
        if not facts or self.was in (None, "sidecars") or self.label_is_asked or settings_name_a_column(facts, config):
            return facts
        roles = find_roles(facts, self.surveyor, guess=not self.in_classes)
        if self.in_classes:
            return facts if roles.label and self._cuts_across_folders(facts, roles) else []
        return facts if self.was != "table" and (roles.label or roles.captions) else []

    def reader(self, tables: Sequence[Facts]) -> FileReader:
        """The reader for the kind that most of the first files have."""
        kinds: Counter[FileKind] = Counter()
        for file in islice((file for table in tables for file in table.files), _SAMPLE):
            if pictures.SUFFIX.search(file.path) or pictures.is_picture(head_of(self.listing.folder, file, 512)):
                kinds["images"] += 1
            else:
                kinds["texts" if file.path.lower().endswith(".txt") else "files"] += 1
        kind: FileKind = kinds.most_common(1)[0][0] if kinds else "files"
        return file_reader(kind, self.listing.folder, self.surveyor.config, listed=True)

    def join_tables(self, tables: list[Facts]) -> Survey:
        config = self.surveyor.config
        bare = self.keeps_first_release and all(table.path_list for table in tables)
        # A table that is read for a setting's sake need not hold a label.
        beside_classes = self.in_classes and not bare and settings_name_a_column(tables, config)
        roles = find_roles(tables, self.surveyor, guess=not beside_classes, bare=bare)
        if bare and roles.captions and not roles.label:
            bare, roles = False, find_roles(tables, self.surveyor, guess=True)
        tree = self.tree
        if not self.items:
            tree = tree_beside_labels({folder_of(file.path) for table in tables for file in table.files}, config)
        join = Join(self.listing, self.surveyor, self.reader(tables), tables, roles, self.items, tree)
        join.bare = bare or not self.surveyor.needs_labels
        join.folder_labels = (
            self.in_classes and not roles.label and not join.bare and (beside_classes or not self.asked)
        )
        optional = all("metadata" in table.name.rpartition("/")[2].lower() for table in tables)
        self._ask_for_label(join, insist=not optional and not roles.captions)
        survey = join.survey()

        misread = not all(table.path_list for table in tables) or len(tables) > _FIRST_RELEASE_LISTS
        corrections = [f"the files are joined to {join.where}"] if misread else []
        if roles.captions and not roles.label:
            corrections.append("captions are text, and no classes")
        if (survey.parts.column("split").to_numpy() == UNLABELLED).any():
            corrections.append("files with no labels are unlabelled")
        return replace(survey, corrections=tuple(corrections))

    def join_sidecars(self, facts: list[Facts], reader: FileReader) -> Survey:
        roles = find_roles(facts, self.surveyor, guess=not self.in_classes)
        join = Join(self.listing, self.surveyor, reader, facts, roles, self.items, self.tree)
        settled = self.label_is_asked or self.surveyor.earlier_reading.label
        if self.in_classes and not settled and not (roles.label and self._cuts_across_folders(facts, roles)):
            join.roles, join.folder_labels = replace(roles, labels=(None,) * len(facts)), True
        self._ask_for_label(join, insist=False)
        survey = replace(join.survey(), corrections=("the sidecar files are read",))

        names = raw_images.class_file(self.listing)
        labels = set(survey.parts.column("label").drop_null().unique().to_pylist())
        if names is None or join.folder_labels or not labels or not all(map(str.isdecimal, labels)):
            return survey
        skipped = tuple(name for name in survey.skipped if name != names.name)
        return replace(survey, classes=raw_images.declared_classes(self.listing), skipped=skipped)

    @staticmethod
    def _ask_for_label(join: Join, insist: bool) -> None:
        """Where several columns could be the label, none is guessed."""
        candidates = join.roles.candidates
        if not candidates or join.folder_labels:
            return
        message = f"Name the label's column with --label. {join.where} has: {some_of(candidates, 100)}."
        if insist:
            raise ConfigError(message)
        join.warnings.append(Notice(code="no_label", message=f"The files are stored with no label. {message}"))
