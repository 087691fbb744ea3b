"""Find classes whose names show that cells with several tags were cut in the wrong places, or not at all."""

from collections.abc import Sequence

from shardmill.reports.sections import shortened
from shardmill.sources.columns.tag_cells import IN_BRACKETS, tags_in

_LEAST_NAMES = {"|": 1, ";": 1, ",": 1, " ": 5}
"""The marks that part tags, and how many names must have one. A sea lion may well be beside a sea and a lion."""
_MOST_PIECES = 0.8
_BRACKETS = {"(": ")", "[": "]", "{": "}"}


def miscut_tags(new: Sequence[str], classes: Sequence[str], separator: str | None) -> str | None:
    """What to tell if `new` tags are pieces of one, or several of the `classes`. Only cells have a `separator`."""
    if separator and (joined := _joined(new, classes)):
        name, mark = joined
        return (
            f"The tag {_shown(name)} is other tags with {mark!r} between them. Write all cells with one mark, and "
            f"name it in source.tag_separator, which is now {separator!r}."
        )
    if separator and (halves := _halves(new)):
        return (
            f"The tags {_shown(halves[0])} and {_shown(halves[1])} were cut inside brackets. Write each cell as "
            "plain names with one mark between them, or as a list of names."
        )
    return None


def several_in_one(new: Sequence[str], classes: Sequence[str]) -> str | None:
    """A `new` class that is a list, or is made of other `classes`, if there is one."""
    joined = _joined(new, classes)
    return joined[0] if joined else next(filter(_is_list, new), None)


def _is_list(name: str) -> bool:
    """Two items without quotes may be the ends of an interval, which is one class."""
    least = 2 if name.startswith("{") or name.endswith(("']", '"]', "')", '")', ")]")) else 3
    return bool(IN_BRACKETS.match(name)) and len(tags_in(name, None)) >= least


def _joined(names: Sequence[str], classes: Sequence[str]) -> tuple[str, str] | None:
    """A name and a mark in it, if nearly all the pieces of the classes with that mark are classes themselves."""
    known = set(classes)

    def are_known(name: str, mark: str) -> list[bool]:
        return [piece.strip() in known for piece in name.split(mark)]

    for mark, least in _LEAST_NAMES.items():
        found = [name for name in names if mark in name and all(are_known(name, mark))]
        if len(found) >= least:
            pieces = [is_known for name in classes if mark in name for is_known in are_known(name, mark)]
            if sum(pieces) > _MOST_PIECES * len(pieces):
                return found[0], mark
    return None


def _halves(names: Sequence[str]) -> tuple[str, str] | None:
    names = [name for name in names if any(map(str.isalnum, name))]  # The others may be faces, such as :)
    for opening, closing in _BRACKETS.items():
        opened = next((name for name in names if name.count(opening) > name.count(closing)), None)
        closed = next((name for name in names if name.count(opening) < name.count(closing)), None)
        if opened and closed:
            return opened, closed
        for name in names:  # Alone in its cell, [sea] is a list of one.
            if name.startswith(opening) and name.endswith(closing) and name[1:-1] in names:
                return name, name[1:-1]
    return None


def _shown(name: str) -> str:
    return repr(shortened(name, 40))
