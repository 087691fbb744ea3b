"""Column names: make a header's usable, and find the one that a setting means."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from shardmill.errors import ColumnError

_ID = re.compile(r"(^|[\W_])(?i:id|uuid|guid)$|[a-z](Id|ID)$|^(?i:id)[\W_]")
_PANDAS_INDEX = re.compile(r"__index_level_\d+__|Unnamed: 0(\.\d+)?")
WHOLE_NUMBER = r"^0*(\d+?)(\.00?)?$"
"""Its first group is what a spreadsheet or pandas leaves as it is, of a code such as 007 or 7.0."""


def is_named_as_id(name: str) -> bool:
    """Whether a column has a name such as `id`, `ticket_id` or `PassengerId`."""
    return bool(_ID.search(name))


def is_row_number(name: str, type: str) -> bool:
    """Whether a column is the index that pandas adds to a file, and so says nothing about its row."""
    return type == "int64" and bool(_PANDAS_INDEX.fullmatch(name))


def plain(name: str) -> str:
    """A name with its accents composed, single spaces, and no byte order mark."""
    return " ".join(unicodedata.normalize("NFC", name).replace("\ufeff", "").split())


def unused_name(name: str, taken: Iterable[str]) -> str:
    """The name, or else the first of `name_2`, `name_3` and so on that is not taken."""
    taken, candidate, number = set(taken), name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate


def usable_names(header: Sequence[str]) -> list[str]:
    """A header as distinct names. An empty name becomes `column_N`, and a repeated one gets a number."""
    names = [plain(name) or f"column_{at}" for at, name in enumerate(header)]
    if len(set(names)) < len(names):
        for at, name in enumerate(names):
            names[at] = unused_name(name, names) if name in names[:at] else name
    return names


def find_column(wanted: str, names: Collection[str], setting: str, where: str) -> str:
    """The column that a setting means: by exact name, else whatever the letter case and spaces, else by position."""
    if wanted in names:
        return wanted
    names = list(names)
    alike = [name for name in names if plain(name).casefold() == plain(wanted).casefold()]
    if len(alike) == 1:
        return alike[0]
    if not alike and wanted.strip().removeprefix("-").isdecimal() and -len(names) <= int(wanted) < len(names):
        return names[int(wanted)]
    cause = f"several columns like {wanted!r}" if alike else f"no column {wanted!r}"
    shown = ", ".join(names[:100]) + (", ..." if len(names) > 100 else "")
    raise ColumnError(setting, f"{where} has {cause}. Its columns are: {shown}.")


def column_named(wanted: str | None, names: Collection[str]) -> str | None:
    """The column that a setting means, if there is one."""
    try:
        return None if wanted is None else find_column(wanted, names, "", "")
    except ColumnError:
        return None
