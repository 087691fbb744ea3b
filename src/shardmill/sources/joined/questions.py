"""Find the files that a competition asks about: those that its test table or its sample submission names.

Where they share a folder with the labelled files, nothing else tells them from files that were left out, or that show
no object. Only the keys of such a table are used. A sample submission's answers are made up.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from shardmill.errors import ConfigError, DataError
from shardmill.sources.joined.keys import FileIndex
from shardmill.sources.joined.tables import SUBMISSION, keyed_table, read_facts
from shardmill.sources.parts import Part

_MOST_TABLES = 20


class Questions(NamedTuple):
    """A table, and the paths of the files in it that have no label. It is `whole` if it names no others."""

    table: Part
    paths: frozenset[str]
    whole: bool


def find_questions(tables: Iterable[Part], index: FileIndex, labelled: Collection[str]) -> list[Questions]:
    """What each table asks about. A split's table that mostly names `labelled` paths only holds files out."""
    found = []
    for table in sorted(tables, key=lambda file: file.path.count("/"))[:_MOST_TABLES]:
        named = _paths_in(table, index)
        asked = frozenset(path for path in named if path not in labelled)
        if asked and (SUBMISSION.search(table.path) or len(asked) > len(named) / 2):
            found.append(Questions(table, asked, whole=asked == named))
    return found


def _paths_in(table: Part, index: FileIndex) -> set[str]:
    try:
        keyed = keyed_table(table, index)
        return {file.path for file in read_facts(keyed, index).files} if keyed else set()
    except (DataError, ConfigError):  # Nobody asked for this table, so it stays a skipped file and stops nothing.
        return set()
