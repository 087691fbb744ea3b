"""A source as files that may have facts beside them, and how its dataset was read before."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

from shardmill.schema.reading import Reading
from shardmill.schema.settings import Config
from shardmill.sources.base import Surveyor
from shardmill.sources.joined import sidecars
from shardmill.sources.joined.facts import Facts
from shardmill.sources.joined.keys import FileIndex
from shardmill.sources.joined.roles import Roles, is_label_name
from shardmill.sources.joined.tables import KeyedTable, items_in, read_facts
from shardmill.sources.listing import Listing
from shardmill.sources.parts import Part
from shardmill.sources.paths import folder_of
from shardmill.sources.read import audio, pictures
from shardmill.sources.read.whole_files import FileKind, FileReader, file_reader
from shardmill.sources.streams import head_of
from shardmill.sources.tree import Tree, masks_among, tree_beside_labels

_SAMPLE = 50
_DECIMAL = re.compile(r"[-+]?\d*[.,]\d+")


@dataclass
class FileSource:
    """A listing, looked at as a join."""

    listing: Listing
    surveyor: Surveyor

    @cached_property
    def items(self) -> list[Part]:
        """The files that facts would be about."""
        items = [] if self.listing.single else items_in(self.listing.files)
        masks = masks_among({folder_of(item.path) for item in items}, items)
        return [item for item in items if folder_of(item.path) not in masks]

    @cached_property
    def index(self) -> FileIndex:
        """The files, to be looked up by key."""
        config = self.surveyor.config
        return FileIndex(self.listing, config if self.surveyor.needs_labels else _without_labels(config), self.items)

    @cached_property
    def tree(self) -> Tree:
        """What the items' folders mean."""
        return tree_beside_labels({folder_of(item.path) for item in self.items}, self.surveyor.config)

    def tree_around(self, tables: Sequence[Facts]) -> Tree:
        """The same, or where the listing has no items, what the folders of the tables' files mean."""
        if self.items:
            return self.tree
        folders = {folder_of(file.path) for table in tables for file in table.files}
        return tree_beside_labels(folders, self.surveyor.config)

    @property
    def in_classes(self) -> bool:
        """Whether the items' folders could be classes."""
        return len(self.tree.classes) > 1

    @property
    def was(self) -> str | None:
        """The format of the dataset's last version."""
        return self.surveyor.earlier.format if self.surveyor.earlier else None

    @property
    def was_in_classes(self) -> bool:
        """Whether the last version took its labels from the folders."""
        earlier = self.surveyor.earlier
        return bool(earlier and earlier.format in ("images", "texts", "audio", "files") and earlier.layout.task)

    @property
    def _was_whole_files(self) -> bool:
        """Such a dataset goes on storing recordings as they are, since a user's model may read those bytes."""
        return bool(self.surveyor.earlier and self.surveyor.earlier.layout.kind == "file")

    @property
    def label_is_asked(self) -> bool:
        """Whether a setting says that a table has the labels."""
        source = self.surveyor.config.source
        return source.label is not None or source.labels is not None

    @property
    def keeps_first_release(self) -> bool:
        """Whether the dataset is a list's files and labels alone, and no setting needs more of the list."""
        config = self.surveyor.config
        wanted = (config.source.labels, config.source.id, config.split.column, config.split.time)
        sliced = set(config.retrain.slices) - {"class", "classes", "label"}
        return self.was == "list" and self.surveyor.earlier_reading == Reading() and not any(wanted) and not sliced

    def read_tables(self, found: list[KeyedTable]) -> list[Facts]:
        """Read the tables. A dataset that was made of plain lists, or of a table's own cells, takes up no new kind."""
        if self.keeps_first_release or self.was == "table":
            found = [table for table in found if table.is_path_list] or ([] if self.was == "table" else found)
        return [read_facts(table, self.index) for table in found]

    def cuts_across_folders(self, tables: Sequence[Facts], roles: Roles) -> bool:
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

    def without_ids_as_labels(self, tables: Sequence[Facts], roles: Roles) -> Roles:
        """Beside class folders, a column that was only guessed to be the label is none if it differs for each file.

        Such are row numbers, and boxes written as text. Decimals are measurements, and may well be the label.
        """
        if not self.in_classes or self.surveyor.config.source.label is not None or self.surveyor.earlier_reading.label:
            return roles
        guessed = [(t, name) for t, name in zip(tables, roles.labels, strict=True) if name and not is_label_name(name)]
        texts = [text for table, name in guessed for text in table.texts(name)]
        files = {file.path for table, _ in guessed for file in table.files}
        if self.keeps_first_release or len(set(texts)) <= max(len(self.tree.classes), 0.9 * len(files)):
            return roles
        if any(_DECIMAL.fullmatch(text) for text in texts):
            return roles
        return replace(roles, labels=tuple(name if name and is_label_name(name) else None for name in roles.labels))

    def read_sidecars(self, found: sidecars.Sidecars) -> list[Facts]:
        """Read the sidecar files."""
        return sidecars.sidecar_facts(self.items, found, sidecars.read_sidecars(found, self.listing, self.surveyor))

    def reader(self, tables: Sequence[Facts]) -> FileReader:
        """The reader for the kind that most of the first files have."""
        kinds: Counter[FileKind] = Counter()
        for file in islice((file for table in tables for file in table.files), _SAMPLE):
            if pictures.SUFFIX.search(file.path) or pictures.is_picture(head_of(self.listing.folder, file, 512)):
                kinds["images"] += 1
            elif audio.SUFFIX.search(file.path) and not self._was_whole_files:
                kinds["audio"] += 1
            else:
                kinds["texts" if file.path.lower().endswith(".txt") else "files"] += 1
        kind: FileKind = kinds.most_common(1)[0][0] if kinds else "files"
        return file_reader(kind, self.listing.folder, self.surveyor.config, listed=True)


def _without_labels(config: Config) -> Config:
    """Items that are to be predicted lie elsewhere than the table that labelled the dataset."""
    return config.model_copy(update={"source": config.source.model_copy(update={"labels": None})})
