"""Give the classes of a table's rows the names that a file of classes has for them."""

import re
from collections.abc import Collection

from shardmill.errors import DataError
from shardmill.sources.read.annotations.class_files import ClassFile

_ID = re.compile(r"\d{1,9}(\.0*)?")


def names_for(cells: Collection[str], classes: ClassFile) -> dict[str, str]:
    """The class that each cell stands for. A cell that has none is of an unknown class.

    Cells are ids if all are whole numbers, and the classes are not named so themselves.
    """
    names = classes.names
    if set(cells) <= set(names) or not all(map(_ID.fullmatch, cells)):
        return {cell: cell for cell in cells if cell in names}
    ids = {cell: int(float(cell)) for cell in cells}
    from_zero, from_one = 0 in ids.values(), max(ids.values()) == len(names)
    if not classes.is_numbered and from_zero == from_one:
        raise DataError(
            f"The table has class ids from {min(ids.values())} to {max(ids.values())}, and {classes.file} names "
            f"{len(names)} classes, so nothing says whether its first line is class 0 or class 1. Start each line "
            f'with its id: "0 {names[0]}", or else "0 background" and then "1 {names[0]}".'
        )
    first = int(from_one and not classes.is_numbered)
    return {cell: names[id - first] for cell, id in ids.items() if id - first < len(names)}
