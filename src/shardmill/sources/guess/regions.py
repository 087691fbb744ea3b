"""Images whose masks are to be painted: from a table of run lengths, or from COCO's outlines."""

import re
from collections.abc import Sequence

from shardmill.errors import ConfigError, DataError
from shardmill.schema.names import plain
from shardmill.schema.recipe import Entry
from shardmill.sources.columns.texts import as_texts
from shardmill.sources.files.kinds import is_answers
from shardmill.sources.guess.annotated import class_entry, with_lists
from shardmill.sources.guess.boxes import coco_files, tables_entry
from shardmill.sources.guess.census import Census, Group, Guess
from shardmill.sources.guess.folders import files_entry
from shardmill.sources.guess.keyed import KeyedTables, first_rows
from shardmill.sources.parts import Part
from shardmill.sources.read.annotations.class_files import NAMES_FILE
from shardmill.sources.read.annotations.region_reader import ALONG_ROWS, COCO_MASKS, DOWN_COLUMNS
from shardmill.sources.read.annotations.run_table import RUNS_NAMES, run_roles
from shardmill.sources.read.annotations.runs import runs_in_pairs

_MOST_TABLES, _SAMPLE_ROWS = 20, 500
_ANY_SIZE = 1 << 60


def guess_outlines(census: Census, images: Sequence[Group]) -> Guess | None:
    """COCO's files as masks. They have boxes too, so this must be asked for."""
    chosen, every = coco_files(census, asked=True, masks=True)
    if not chosen:
        return None
    entries = [files_entry(census, "image", images), tables_entry(census, COCO_MASKS, chosen, ["json"])]
    guess = Guess(entries, None, images, ["The masks are painted from COCO's outlines."], passed_over=set(every))
    return with_lists(census, guess, "segmentation")


def guess_run_lengths(census: Census, images: Sequence[Group]) -> Guess | None:
    """Tables of run lengths. No table says in which order its pixels count, so the user must."""
    asked = census.format if census.format in (DOWN_COLUMNS, ALONG_ROWS) else None
    files = KeyedTables(census, images).candidates(("table",))[:_MOST_TABLES]
    tables = [file for file in files if census.is_named(file.path) and _has_runs(census, file, bool(asked))]
    if not tables:
        return None
    entry = tables_entry(census, asked or DOWN_COLUMNS, tables, ["table"])
    guess = Guess([files_entry(census, "image", images), entry, *class_entry(census, NAMES_FILE)], None, images)
    guess.notes.append("The masks are painted from run lengths.")
    if not asked:
        guess.doubts.append(
            f"{tables[0].name} has masks as run lengths, and nothing says in which order the pixels count. The draft "
            f'goes down each column, as source.format="{DOWN_COLUMNS}" does. To go along each row, set '
            f'source.format="{ALONG_ROWS}". The report draws the masks on their images.'
        )
    return with_lists(census, guess, "segmentation")


def _has_runs(census: Census, file: Part, asked: bool) -> bool:
    source, letters = census.config.source, re.sub(r"[\W_]", "", census.head(file, 4096).lower())
    is_text = file.path.lower().endswith((".csv", ".tsv"))
    if is_answers(file.path) or (is_text and not any(name in letters for name in RUNS_NAMES)):
        return False
    try:
        frame = first_rows(census, Entry.of("table", "*"), file)
    except (DataError, ConfigError):  # A file that nothing shows to be of runs must stop no other format.
        return False
    if not frame or not (roles := run_roles(frame.columns)):
        return False
    if asked:
        return True
    if source.label and plain(source.label) != plain(roles["runs"]) and source.task != "segmentation":
        return False
    try:
        cells = as_texts(frame.columns[roles["runs"]]).to_pylist()
    except (DataError, ValueError, NotImplementedError):  # It holds files, or lists.
        return False
    filled = [cell for cell in cells if " " in cell.strip()][:_SAMPLE_ROWS]
    return sum(map(_are_runs, filled)) > len(filled) / 2 and any(len(cell.split()) > 2 for cell in filled)


def _are_runs(cell: str) -> bool:
    try:
        runs_in_pairs(cell, _ANY_SIZE)
    except ValueError:
        return False
    return True
