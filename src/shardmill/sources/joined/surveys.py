"""The formats that are joins: each finds its facts, settles what gives the labels, and makes the join."""

from dataclasses import replace

from shardmill.errors import ConfigError, DataError
from shardmill.schema.notice import Notice
from shardmill.schema.splits import UNLABELLED
from shardmill.sources import folders
from shardmill.sources.base import Survey, Surveyor
from shardmill.sources.joined import sidecars, webdataset
from shardmill.sources.joined.facts import Facts
from shardmill.sources.joined.join import Join
from shardmill.sources.joined.keys import FileIndex
from shardmill.sources.joined.roles import Roles, column_of_classes, find_roles, settings_name_a_column
from shardmill.sources.joined.source import FileSource
from shardmill.sources.joined.tables import find_tables, items_in, read_facts
from shardmill.sources.joined.tags import JoinedTags, joined_tags
from shardmill.sources.listing import Listing, list_files
from shardmill.sources.parts import some_of
from shardmill.sources.read import raw_images
from shardmill.sources.read.whole_files import FileReader

_FIRST_RELEASE_LISTS = 20


def survey_list(listing: Listing, surveyor: Surveyor) -> Survey:
    """Survey the files that the source's tables name."""
    source = FileSource(listing, surveyor)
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
    return join_tables(source, tables)


def survey_sidecars(listing: Listing, surveyor: Surveyor) -> Survey:
    """Survey files that have sidecar files beside them."""
    source = FileSource(listing, surveyor)
    facts = source.read_sidecars(sidecars.find_sidecars(listing, source.items, surveyor.config.source.encoding))
    if not facts:
        raise DataError(f"{listing.location} holds no files that have a .cls, .txt or .json file of the same name.")
    return join_sidecars(source, facts, source.reader(facts))


def survey_webdataset(listing: Listing, surveyor: Surveyor) -> Survey:
    """Survey tars of images or recordings and their sidecar files."""
    samples = webdataset.read_samples(listing, surveyor)
    if not samples.items:
        empty = f"The tars of {listing.location} hold no images or recordings."
        raise DataError(samples.problems[0].reason if samples.problems else empty)
    facts = samples.facts if surveyor.needs_labels and samples.facts else [Facts("the tars", samples.items, {})]
    source = FileSource(listing, surveyor)
    source.items, source.tree = samples.items, samples.tree
    survey = join_sidecars(source, facts, samples.reader)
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
    source = FileSource(listing, surveyor)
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


def join_tables(source: FileSource, tables: list[Facts]) -> Survey:
    """Join tables to the files that they name."""
    if tags := joined_tags(tables, source.surveyor):
        return _join_tags(source, tags, source.reader(tables))
    config = source.surveyor.config
    bare = source.keeps_first_release and all(table.path_list for table in tables)
    # A table that is read for a setting's sake need not hold a label.
    beside_classes = source.in_classes and not bare and settings_name_a_column(tables, config)
    roles = find_roles(tables, source.surveyor, guess=not beside_classes, bare=bare)
    if bare and roles.captions and not roles.label:
        bare, roles = False, find_roles(tables, source.surveyor, guess=True)
    roles = source.without_ids_as_labels(tables, roles)
    tree = source.tree_around(tables)
    join = Join(source.listing, source.surveyor, source.reader(tables), tables, roles, source.items, tree)
    join.bare = bare or not source.surveyor.needs_labels
    join.folder_labels = (
        source.in_classes and not roles.label and not join.bare and (beside_classes or not roles.candidates)
    )
    optional = all("metadata" in table.name.rpartition("/")[2].lower() for table in tables)
    _ask_for_label(join, insist=not optional and not roles.captions)
    survey = join.survey()

    misread = not all(table.path_list for table in tables) or len(tables) > _FIRST_RELEASE_LISTS
    corrections = [f"the files are joined to {join.where}"] if misread else []
    if roles.captions and not roles.label:
        corrections.append("captions are text, and no classes")
    if (survey.parts.column("split").to_numpy() == UNLABELLED).any():
        corrections.append("files with no labels are unlabelled")
    return replace(survey, corrections=tuple(corrections))


def join_sidecars(source: FileSource, facts: list[Facts], reader: FileReader) -> Survey:
    """Join sidecars to their files. A `classes.txt` names the classes, if the labels are numbers."""
    if tags := joined_tags(facts, source.surveyor):
        return _join_tags(source, tags, reader)
    roles = find_roles(facts, source.surveyor, guess=not source.in_classes)
    join = Join(source.listing, source.surveyor, reader, facts, roles, source.items, source.tree)
    settled = source.label_is_asked or source.surveyor.earlier_reading.label
    if source.in_classes and not settled and not (roles.label and source.cuts_across_folders(facts, roles)):
        join.roles, join.folder_labels = replace(roles, labels=(None,) * len(facts)), True
    _ask_for_label(join, insist=False)
    survey = replace(join.survey(), corrections=("the sidecar files are read",))

    names = raw_images.class_file(source.listing)
    labels = set(survey.parts.column("label").drop_null().unique().to_pylist())
    if names is None or join.folder_labels or not labels or not all(map(str.isdecimal, labels)):
        return survey
    skipped = tuple(name for name in survey.skipped if name != names.name)
    return replace(survey, classes=raw_images.declared_classes(source.listing), skipped=skipped)


def _join_tags(source: FileSource, tags: JoinedTags, reader: FileReader) -> Survey:
    tree = source.tree_around(tags.tables)
    roles = find_roles(tags.tables, source.surveyor, guess=False, tags=tags.columns.label)
    return tags.applied_to(
        Join(source.listing, source.surveyor, reader, tags.tables, roles, source.items, tree).survey()
    )


def _ask_for_label(join: Join, insist: bool) -> None:
    """Where several columns could be the label, none is guessed."""
    candidates = join.roles.candidates
    if not candidates or join.folder_labels:
        return
    message = f"Name the label's column with --label. {join.where} has: {some_of(candidates, 100)}."
    if insist:
        raise ConfigError(message)
    join.warnings.append(Notice(code="no_label", message=f"The files are stored with no label. {message}"))
