"""Say whether a source is files with facts beside them, and whether its folders or its facts give the labels.

Folders that may be classes are, unless a setting asks for a table, or its labels plainly cut across them. A dataset
goes on being read as it was, unless that missed its labels or captions.
"""

import re

from shardmill.errors import DataError
from shardmill.sources.base import Survey, Surveyor
from shardmill.sources.joined import sidecars
from shardmill.sources.joined.facts import Facts
from shardmill.sources.joined.roles import column_named, find_roles, settings_name_a_column
from shardmill.sources.joined.source import FileSource
from shardmill.sources.joined.surveys import join_sidecars, join_tables
from shardmill.sources.joined.tables import TABLE, KeyedTable, find_tables, read_facts
from shardmill.sources.listing import Listing
from shardmill.sources.read import pictures

_CLS = re.compile(r"\.cls$")


def detect(listing: Listing, surveyor: Surveyor) -> tuple[str, Survey] | None:
    """The format's name and the survey, if tables or sidecar files have something to say of the source's files."""
    if not _may_hold_facts(listing, surveyor):
        return None  # Looking closer takes a Python object for each file.
    source = FileSource(listing, surveyor)
    tables = _tables_worth_reading(source)
    if tables and (surveyor.config.source.labels or _has_label(source, tables)):
        return "list", join_tables(source, tables)
    if beside := _sidecars_worth_reading(source):
        return "sidecars", join_sidecars(source, beside, source.reader(beside))
    return ("list", join_tables(source, tables)) if tables else None


def is_list(listing: Listing, surveyor: Surveyor) -> bool:
    """Whether the source holds text whose lines are the paths of files."""
    return bool(find_tables(FileSource(listing, surveyor).index, text_only=True))


def _may_hold_facts(listing: Listing, surveyor: Surveyor) -> bool:
    if listing.single or surveyor.config.source.labels:
        return True
    return any(listing.files.matching(named).any() for named in (TABLE, sidecars.SIDECAR))


def _tables_worth_reading(source: FileSource) -> list[Facts]:
    config = source.surveyor.config
    found = find_tables(source.index, text_only=not source.items)
    if config.source.labels:
        return [read_facts(table, source.index) for table in found]
    of_images = bool(source.items and pictures.SUFFIX.search(source.items[0].path))
    paths_win = not of_images or source.keeps_first_release
    if not found or source.label_is_asked or (paths_win and any(table.is_path_list for table in found)):
        return source.read_tables(found)
    if source.in_classes:
        return _tables_beside_classes(source, found)
    tables = source.read_tables(found)
    if not tables or any(table.path_list for table in tables) or settings_name_a_column(tables, config):
        return tables
    roles = find_roles(tables, source.surveyor, guess=True)
    if roles.label or roles.captions:
        return tables
    # A few names in a note, such as blurry.txt, must not make the other files vanish.
    named = len({file.path for table in tables for file in table.files})
    return tables if source.was in (None, "list") and named >= len(source.items) / 2 else []


def _tables_beside_classes(source: FileSource, found: list[KeyedTable]) -> list[Facts]:
    """They count if a setting names a column, or if their labels show that the folders are no classes."""
    config = source.surveyor.config
    needed = config.split.column or config.split.time or config.source.id or source.was == "list"
    if source.was_in_classes and not (needed or config.split.group):
        return []
    try:
        tables = source.read_tables(found)
    except DataError:
        if needed:
            raise
        return []  # As where each class has a 1.jpg, and the table gives only that.
    if source.was == "list" or settings_name_a_column(tables, config):
        return tables
    if source.was_in_classes or sum(len(table.files) for table in tables) < len(source.items) / 2:
        return []
    numbered = len({re.sub(r"\d+", "#", name) for name in source.tree.classes}) == 1
    roles = source.without_ids_as_labels(tables, find_roles(tables, source.surveyor, guess=True))
    of_labels = "label" in " ".join([roles.label or "", *(table.name for table in tables)]).lower()
    return tables if roles.label and (numbered or of_labels) and source.cuts_across_folders(tables, roles) else []


def _has_label(source: FileSource, tables: list[Facts]) -> bool:
    wanted = source.surveyor.config.source.label
    if wanted is not None:
        return any(column_named(wanted, table) for table in tables)
    return any(table.path_list for table in tables) or bool(find_roles(tables, source.surveyor, guess=True).label)


def _sidecars_worth_reading(source: FileSource) -> list[Facts]:
    """A dataset that was stored without its sidecars takes them up only for a label, captions or a setting."""
    config = source.surveyor.config
    asked = source.label_is_asked or config.split.group or config.split.column or config.split.time or config.source.id
    if source.was_in_classes and source.in_classes and not asked and not source.listing.files.matching(_CLS).any():
        return []
    facts = source.read_sidecars(sidecars.find_sidecars(source.listing, source.items, config.source.encoding))
    if not facts or source.was in (None, "sidecars") or source.label_is_asked or settings_name_a_column(facts, config):
        return facts
    roles = find_roles(facts, source.surveyor, guess=not source.in_classes)
    if source.in_classes:
        return facts if roles.label and source.cuts_across_folders(facts, roles) else []
    return facts if source.was != "table" and (roles.label or roles.captions) else []
