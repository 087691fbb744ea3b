"""Files that name the classes: a name on each line, perhaps after its id or beside its colour, or YOLO's YAML."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from shardmill.errors import DataError
from shardmill.sources.files.encodings import decode_text
from shardmill.sources.files.kinds import extension_of
from shardmill.sources.files.paths import class_name
from shardmill.sources.parts import Part, Parts
from shardmill.storage.folder import Folder

MOST_CLASSES = 100_000
NAMES_FILE = re.compile(r"(^|/)(classes|class_names)\.txt$|\.names$|_darknet\.labels$", re.IGNORECASE)

_NUMBERED = re.compile(r"(\d{1,9})[\s:,]+(\S.*)")
_RGB = r"(?P<r>\d{1,3})[\s,]+(?P<g>\d{1,3})[\s,]+(?P<b>\d{1,3})"
_COLOURED = [re.compile(rf"{_RGB}[\s,]+(?P<name>\D.*)"), re.compile(rf"(?P<name>\D.*?|\d[^\s,:]*)[\s,:]+{_RGB}(:.*)?")]
_COMMENT = re.compile(r"#.*[\s:]\S")  # A class may be "#" or "#1".
_VALUES_HEADER = re.compile(r"pixel value\s*,\s*class", re.IGNORECASE)
_MOST_OTHER_LISTS = 200
_ONE_LIST = (
    "All annotations are read by one list. If some were numbered by the other, renumber them, or leave their whole "
    "folder out. If a list is merely outdated, leave that out with source.exclude."
)


class ClassFile(NamedTuple):
    """The classes in the order of their ids, each one's 0xRRGGBB if it has one, and a file that says so.

    A file `is_numbered` if it states each id. One of YOLO's may say that the lines of boxes go on with `keypoints`.
    """

    names: tuple[str, ...] = ()
    colours: tuple[int, ...] = ()
    file: str = ""
    is_numbered: bool = False
    keypoints: bool = False


def read_classes(files: Sequence[Part], folder: Folder, encoding: str | None, from_zero: bool) -> ClassFile:
    """The classes that some files give. If there are several, they must agree.

    Where ids count `from_zero`, numbers that do not are part of the names, as in "1 euro" and "2 euros".
    """
    found = []
    for file in files:
        try:
            found.append(_parsed(decode_text(folder.read(file.path), encoding), file, from_zero))
        except UnicodeError as error:
            raise DataError(f"{file.name} cannot be read as text ({error}). Mend it, or set source.encoding.") from None
    for file, other in zip(files, found, strict=True):
        if other.names != found[0].names:
            raise DataError(f"{files[0].name} and {file.name} name other classes. {_ONE_LIST}")
    return max(found, key=lambda one: len(one.colours))._replace(file=files[0].name) if found else ClassFile()


def check_other_lists(classes: ClassFile, files: Parts, folder: Folder, encoding: str | None, from_zero: bool) -> None:
    """Refuse a list among the `files` that gives some of the `classes` other ids, as a second annotator's may."""
    namesake = rf"(^|/){re.escape(posixpath.basename(classes.file))}$|\.ya?ml$"
    ids = {name.casefold(): at for at, name in enumerate(classes.names)}
    others = files.where(files.matching(re.compile(f"{NAMES_FILE.pattern}|{namesake}", re.IGNORECASE)))
    for file in islice(others, _MOST_OTHER_LISTS):
        try:
            names = read_classes([file], folder, encoding, from_zero).names
        except DataError:
            continue
        shared = {name: at for at, name in enumerate(names) if name.casefold() in ids}
        moved = [name for name, at in shared.items() if ids[name.casefold()] != at]
        if moved and len(shared) > len(names) / 2:  # Else it is another model's, as coco.names is.
            raise DataError(f"{classes.file} and {file.name} give the class {moved[0]!r} other ids. {_ONE_LIST}")


def by_id(names: Mapping[int, str], file: Part) -> tuple[str, ...]:
    """The names in the order of their ids. An id that has none is named by its number."""
    if max(names, default=0) >= MOST_CLASSES:
        raise DataError(f"{file.name} has the class id {max(names)}. Ids must count up from 0.")
    ordered = tuple(class_name(names.get(at, "")) or str(at) for at in range(max(names, default=-1) + 1))
    if twice := [name for name, count in Counter(ordered).items() if count > 1]:
        raise DataError(f"{file.name} has the class {twice[0]!r} twice. Give each class its own name.")
    return ordered


def yaml_document(text: str, file: Part) -> dict[str, Any]:
    """A YAML file's content, in which all values stay text: a class may be "no"."""
    import yaml

    try:
        document = yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise DataError(f"{file.name} cannot be read as YAML: {' '.join(str(error).split())}.") from None
    if not isinstance(document, dict):
        raise DataError(f"{file.name} has no keys, such as names. In YAML, a space must follow each key's colon.")
    return document


def _yaml_classes(text: str, file: Part) -> ClassFile:
    document = yaml_document(text, file)
    try:
        names = document["names"]
        pairs = enumerate(names) if isinstance(names, list) else names.items()
        numbered = {int(at): name.strip() for at, name in pairs}
    except (ValueError, TypeError, AttributeError, KeyError):
        raise DataError(f"{file.name}: names must be a list of names, or a map from ids to names.") from None
    return ClassFile(by_id(numbered, file), is_numbered=True, keypoints="kpt_shape" in document)


def _parsed(text: str, file: Part, from_zero: bool) -> ClassFile:
    if extension_of(file.path) in ("yaml", "yml"):
        return _yaml_classes(text, file)
    lines = [line.strip() for line in text.rstrip().splitlines() if not _COMMENT.match(line)]
    has_header = bool(lines) and bool(re.search(r"\br(ed)?\W+g(reen)?\W+b(lue)?\b", lines[0], re.IGNORECASE))
    for pattern in _COLOURED:
        rows = [row for line in lines[has_header:] if (row := pattern.fullmatch(line))]
        if rows and len(rows) == len(lines) - has_header:
            colours = tuple(int(row["r"]) << 16 | int(row["g"]) << 8 | int(row["b"]) for row in rows)
            if len(set(colours)) < len(colours):
                raise DataError(f"{file.name} gives two classes one colour, so no mask can tell them apart.")
            return ClassFile(by_id(dict(enumerate(row["name"] for row in rows)), file), colours)
    if lines and _VALUES_HEADER.fullmatch(lines[0]):
        del lines[0]
    elif has_header or file.path.lower().endswith(".csv"):
        raise DataError(f"{file.name} is no table of colours: each row must be a name, then red, green and blue.")
    numbered = {int(row[1]): row[2] for line in lines if (row := _NUMBERED.fullmatch(line))}
    starts = (0,) if from_zero else (0, 1)  # Not so "10 euro" and "20 euro".
    counts_up = len(numbered) == len(lines) and min(numbered, default=0) in starts
    return ClassFile(by_id(numbered if counts_up else dict(enumerate(lines)), file), is_numbered=counts_up)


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
