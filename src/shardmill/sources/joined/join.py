"""Join facts to files: give each item its label, split, group and other columns, and account for the rest."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from shardmill.errors import ConfigError
from shardmill.schema.notice import Notice
from shardmill.schema.reading import Column, Reading
from shardmill.schema.splits import NO_SPLIT, TEST, TRAIN, UNLABELLED, VALIDATION
from shardmill.sources.base import Problem, Survey, Surveyor
from shardmill.sources.joined.columns import TypedColumns, class_names, spelled_labels
from shardmill.sources.joined.facts import Facts, as_texts
from shardmill.sources.joined.keys import FileIndex
from shardmill.sources.joined.questions import find_questions
from shardmill.sources.joined.roles import Roles
from shardmill.sources.joined.rows import JoinedRows
from shardmill.sources.joined.tables import SUBMISSION, TABLE
from shardmill.sources.listing import Listing
from shardmill.sources.parts import Part, Parts, printable, some_of
from shardmill.sources.paths import folder_of, group_of, group_pattern
from shardmill.sources.read.whole_files import Beside, FileReader
from shardmill.sources.tree import Tree


@dataclass
class Join:
    """One join, and what it has to tell. `items` are the files that the tables might have named.

    With `folder_labels`, a file that no table labels has its folder's class. A `bare` join gives files and labels
    alone, as the first release did, so that a dataset from then keeps its records.
    """

    listing: Listing
    surveyor: Surveyor
    reader: FileReader
    tables: Sequence[Facts]
    roles: Roles
    items: Sequence[Part]
    tree: Tree
    folder_labels: bool = False
    bare: bool = False
    notes: list[str] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)

    @property
    def where(self) -> str:
        """The tables, as a message names them."""
        return some_of([table.name for table in self.tables])

    def survey(self) -> Survey:
        """Make the join, and give a part for each item."""
        roles = self.roles
        rows = JoinedRows.of(self.tables, roles.labels, merge=not self.bare)
        labels = self._labels(rows)
        classes = self._number_by_declared_classes(rows, labels)
        labelled = any(label is not None for label in labels)
        if roles.label and not labelled:
            message = f"The column {roles.label} of {self.where} is empty, so it gives no labels."
            self.warnings.append(Notice(code="no_label", message=message))
        skipped = self._add_unlisted(rows, labels, labelled)
        labelled = labelled or self.folder_labels

        stored = [name for name in rows.names() if name != roles.split]
        if self.bare:
            self._leave_out(stored)
            stored = []
        read = dict.fromkeys([*stored, *filter(None, [roles.split, roles.time])])
        typed = TypedColumns(rows, list(read), self.surveyor, self.where)
        splits = self._splits(rows, typed)
        if labelled:
            self._settle_missing_labels(rows, labels, splits, typed.rejects)
        columns = typed.features(stored, self.reader.layout, roles.renamed)
        parts = self._parts(rows, labels, splits, typed, columns)

        body = (*self.reader.layout.body, *(column.feature for column in columns))
        rejects = (Problem(rows.files[at].name, reason) for at, reason in sorted(typed.rejects.items()))
        used = [*rows.files, *(file for table in self.tables for file in table.origins)]
        self._tell(skipped, columns)
        self._warn_of_pairs(columns)
        self._warn_of_strays(rows, splits)
        return Survey(
            self.reader,
            parts,
            self.reader.layout.model_copy(update={"body": body, "task": "classification" if labelled else None}),
            classes=classes,
            numeric_task_open=not self.folder_labels,
            reading=self._reading(columns),
            problems=(*(problem for table in self.tables for problem in table.problems), *rejects),
            skipped=tuple(dict.fromkeys([*self.listing.names_except(used), *skipped])),
            # A folder's listing has counted these files already.
            dropped=sum(table.dropped for table in self.tables) if self.listing.single else 0,
            waiting=sum(table.waiting for table in self.tables) if self.listing.single else 0,
            notes=(*self.notes, *typed.chooser.misfits, *typed.chooser.notes),
            warnings=(*self.warnings, *typed.chooser.warnings),
            misfits=tuple(typed.chooser.misfits),
        )

    def _labels(self, rows: JoinedRows) -> list[str | None]:
        if self.roles.label is None:
            labels: list[str | None] = [None] * len(rows)
        elif self.roles.tagged:
            labels = rows.labels().to_pylist()
        elif self.bare or self.folder_labels:
            labels = class_names(rows.labels())
        else:
            labels = spelled_labels(rows.labels(), self.roles.label, self.surveyor, self.where)
        if self.folder_labels:
            return [label or self.tree.place(file).label for label, file in zip(labels, rows.files, strict=True)]
        return labels

    def _number_by_declared_classes(self, rows: JoinedRows, labels: list[str | None]) -> tuple[str, ...]:
        """The classes that the tables name, as Hugging Face's Parquet does. There, a row with -1 is unlabelled.

        Tables may list their classes in different orders, so `labels` become positions in the list of them all.
        """
        pairs = zip(self.tables, self.roles.labels, strict=True)
        declared = {table.name: table.classes.get(label, ()) for table, label in pairs if label}
        if self.folder_labels or not all(declared.values()):
            return ()
        classes = tuple(dict.fromkeys(name for names in declared.values() for name in names))
        position = {name: str(at) for at, name in enumerate(classes)}
        for at, (table, label) in enumerate(zip(rows.tables, labels, strict=True)):
            if table is None or label is None:
                continue
            own = declared[table.name]
            labels[at] = position[own[int(label)]] if label.isdecimal() and int(label) < len(own) else None
            if label == "-1":
                rows.splits[at] = UNLABELLED
        return classes

    def _add_unlisted(self, rows: JoinedRows, labels: list[str | None], labelled: bool) -> list[str]:
        """Add the files in no row that their folders or a sample submission explain. Return the others' names."""
        listed = {file.path for file in (*rows.files, *(file for table in self.tables for file in table.origins))}
        spoken_for = {self.tree.place(file).split for file in rows.files}
        classes, unexplained, unplaced = set(labels) - {None}, [], []
        for file in (item for item in self.items if item.path not in listed):
            label, split = self.tree.place(file)
            whole_split = not self.bare and split not in spoken_for and split != NO_SPLIT
            if label is not None and (self.folder_labels or (whole_split and label in classes)):
                labels.append(label)
                rows.append(file)
                unplaced += [file.name] * (split == NO_SPLIT)
            elif whole_split and split != TRAIN and (labelled or self.folder_labels):
                labels.append(None)
                rows.splits[rows.append(file)] = UNLABELLED
            else:
                unexplained.append(file)
        if unplaced and any(table.split == TRAIN for table in self.tables):
            message = (
                f"{len(unplaced):,} files are in no row of {self.where}, and may be trained on all the same: "
                f"{some_of(unplaced)}. If another list holds them out, give source.labels a glob that takes it too."
            )
            self.warnings.append(Notice(code="unlisted_files", message=message))
        asked = self._in_submissions(listed) if unexplained and not self.bare else set()
        for file in (file for file in unexplained if file.path in asked):
            labels.append(None)
            rows.splits[rows.append(file)] = UNLABELLED
        return [file.name for file in unexplained if file.path not in asked]

    def _in_submissions(self, listed: set[str]) -> set[str]:
        """The paths that a sample submission names, and no table does."""
        files = self.listing.files
        submissions = files.where(files.matching(SUBMISSION) & files.matching(TABLE))
        index = FileIndex(self.listing, self.surveyor.config, list(self.items))
        return {path for questions in find_questions(submissions, index, listed) for path in questions.paths}

    def _splits(self, rows: JoinedRows, typed: TypedColumns) -> np.ndarray:
        """From the row's own cell, else its table's name, else its file's folder."""
        splits = np.array(rows.splits, np.int8)
        if self.roles.split:
            named = typed.splits(self.roles.split)
            splits = np.where((named == NO_SPLIT) | (splits == UNLABELLED), splits, named)
            self.notes.append(f"The column {self.roles.split} gives the splits, and is not stored (split.column).")
        if self.bare:
            return splits
        of_folders = np.array([self.tree.place(file).split for file in rows.files], np.int8)
        of_folders[of_folders == UNLABELLED] = NO_SPLIT  # Only the lack of a label makes it so.
        placed = np.where(splits == NO_SPLIT, of_folders, splits)
        return placed if np.isin(placed, (TRAIN, NO_SPLIT)).any() else splits

    def _settle_missing_labels(
        self, rows: JoinedRows, labels: list[str | None], splits: np.ndarray, rejects: dict[int, str]
    ) -> None:
        """A table or a held-out split that has no labels is unlabelled. Any other missing label is a reject."""
        groups: dict[tuple[str, int], list[int]] = {}
        for at, (table, split) in enumerate(zip(rows.tables, splits.tolist(), strict=True)):
            held_out = split in (VALIDATION, TEST, UNLABELLED)
            groups.setdefault((table.name if table else "", split if held_out else NO_SPLIT), []).append(at)
        counts = Counter(labels)
        labelled = {file.path for file, label in zip(rows.files, labels, strict=True) if label is not None}
        overlapping = {
            table.name
            for table, label in zip(self.tables, self.roles.labels, strict=True)
            if label is None and any(file.path in labelled for file in table.files)
        }
        for (name, split), items in groups.items():
            values = {labels[at] for at in items}
            withheld = values == {"-1"} and split == TEST and counts["-1"] == len(items) > 1 and len(counts) > 2
            withheld |= self.roles.tagged and split == TEST and values == {""} and len(items) > 1
            if split == UNLABELLED or withheld or (values == {None} and (split == TEST or name not in overlapping)):
                splits[items] = UNLABELLED
                for at in items:
                    labels[at] = None
            else:
                rejects |= {at: "has no label" for at in items if labels[at] is None}
        if count := int((splits == UNLABELLED).sum()):
            first = rows.files[int(np.argmax(splits == UNLABELLED))].name
            self.notes.append(f"{count:,} files, such as {first}, have no labels, and are the unlabelled split.")

    def _parts(
        self,
        rows: JoinedRows,
        labels: list[str | None],
        splits: np.ndarray,
        typed: TypedColumns,
        columns: Sequence[Column],
    ) -> Parts:
        roles, nothing = self.roles, [None] * len(rows)
        features = typed.encoded(columns)
        keys = class_names(rows.column(roles.id)) if roles.id else nothing
        times = typed.times(roles.time, optional=splits == UNLABELLED) if roles.time else nothing
        groups = self._groups(rows)

        def part(at: int, split: int) -> Part:
            placed = rows.files[at]._replace(label=labels[at], split=split, group=groups[at])
            beside = Beside(features[at], keys[at], times[at])
            return placed.with_detail(beside) if beside != Beside() else placed

        return Parts.of(part(at, split) for at, split in enumerate(splits.tolist()) if at not in typed.rejects)

    def _groups(self, rows: JoinedRows) -> Sequence[str | None]:
        config = self.surveyor.config
        if self.roles.group:
            cells = rows.column(self.roles.group)
            return [text or None for text in as_texts(cells)]
        pattern = group_pattern(config)
        groups = [group_of(file, pattern) for file in rows.files]
        if pattern and not any(groups):
            raise ConfigError(f"split.group: {config.split.group} is no column of {self.where}, and matches no path.")
        return groups

    def _reading(self, columns: tuple[Column, ...]) -> Reading:
        if self.bare:
            return Reading()
        key = next((table.key for table in self.tables if table.key), None)
        label = None if self.folder_labels else self.roles.label
        return Reading(columns=columns, label=label, split=self.roles.split, key=key)

    def _leave_out(self, names: list[str]) -> None:
        if left_out := [name for name in names if name != self.roles.group]:
            self.notes.append(
                f"As in earlier versions, these columns are not stored: {some_of(left_out)}. "
                "To store them, name the list in source.labels."
            )

    def _warn_of_pairs(self, columns: tuple[Column, ...]) -> None:
        """A record holds one file, so a second image in its row is only a name."""
        stored = {column.name for column in columns}
        alike: dict[tuple[str, ...], list[str]] = {}
        for table in self.tables:
            if table.key and table.other_keys:
                alike.setdefault((table.key, *table.other_keys), []).append(table.name)
        for (key, *others), tables in alike.items():
            fates = dict.fromkeys(others, "is not stored")
            fates |= {name: "is stored as a name, without its image" for name in others if name in stored}
            fates |= {name: "is taken for the label, without its image" for name in others if name in self.roles.labels}
            stored_as = "; ".join(f"{name} {fate}" for name, fate in fates.items())
            message = (
                f"The rows of {some_of(tables)} name several files each, in the columns {', '.join([key, *others])}. "
                f"A record holds only the file of {key}: {stored_as}. "
                'A model will not see them together. To store the names alone, set source.format="table".'
            )
            self.warnings.append(Notice(code="paired_files", message=message))

    def _warn_of_strays(self, rows: JoinedRows, splits: np.ndarray) -> None:
        """Beside a train split, a folder of no split is often no data, as GTSRB's Meta, which has each class's icon."""
        if not (splits == TRAIN).any() or not (splits == NO_SPLIT).any():
            return
        of_splits = {folder_of(rows.files[at].path) for at in np.flatnonzero(splits != NO_SPLIT)}
        unsplit = [(folder_of(rows.files[at].path), rows.tables[at]) for at in np.flatnonzero(splits == NO_SPLIT)]
        strays = [(folder, table) for folder, table in unsplit if table and table.key and folder not in of_splits]
        if not strays:
            return
        folders = sorted({printable(folder) or "the top folder" for folder, _ in strays})
        tables = sorted({table.name for _, table in strays})
        message = (
            f"{len(strays):,} files in {some_of(folders)}, named by {some_of(tables)}, are in none of the source's "
            "splits, but are stored and may be trained on. If they are no data, such as icons of the classes, drop "
            "them, and a table that names only them, with source.exclude. If they are, put train in the name of their "
            "table or folder."
        )
        self.warnings.append(Notice(code="unsplit_files", message=message))

    def _tell(self, skipped: list[str], columns: tuple[Column, ...]) -> None:
        labelling = [table.name for table, label in zip(self.tables, self.roles.labels, strict=True) if label]
        if self.folder_labels:
            first = "Each folder is a class." + f" The other labels come from {some_of(labelling)}." * bool(labelling)
        elif labelling:
            headed = any(table.headed and table.key for table in self.tables)
            first = f"The labels come from {some_of(labelling)}" + (f", column {self.roles.label}." if headed else ".")
        else:
            first = f"There is no label in {self.where}."
        self.notes.insert(0, first)
        if columns:
            self.notes.append(f"Stored beside each file: {some_of([column.feature.name for column in columns], 20)}.")
        if skipped:
            message = f"{len(skipped):,} files are in no row of {self.where}, and are skipped: {some_of(skipped)}."
            self.warnings.append(
                Notice(code="unlisted_files", message=f"{message} Add rows for them, or drop them with source.exclude.")
            )
