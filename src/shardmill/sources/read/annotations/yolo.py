"""YOLO: a text file for each image, with a class id, a centre and a size on each line."""

import re
from dataclasses import dataclass

from shardmill.errors import DataError
from shardmill.schema.splits import NO_SPLIT
from shardmill.sources.encodings import decode_text
from shardmill.sources.parts import Part
from shardmill.sources.paths import SPLIT_WORDS, folder_of
from shardmill.sources.read.annotations.box_reader import Box, BoxReader, ImageBoxes
from shardmill.sources.read.annotations.class_files import MOST_CLASSES, NAMES_FILE, ClassFile, by_id, read_classes
from shardmill.sources.read.annotations.findings import Findings
from shardmill.sources.read.annotations.images import Images
from shardmill.storage.folder import Folder

_TEXT, _YAML = re.compile(r"\.txt$", re.IGNORECASE), re.compile(r"\.ya?ml$", re.IGNORECASE)
_LINE = re.compile(r"\s*\d+(\.0*)?([ \t]+-?([01]?\.\d+|[01]|\d(\.\d+)?e[-+]\d+)){4}[ \t]*(\r|\n|$)")
_SAMPLE = 20


def find(images: Images) -> Findings | None:
    """The source's YOLO annotations, if it has them."""
    files = [file for file in images.named(images.matching(_TEXT)) if not NAMES_FILE.search(file.path)]
    filled = [file for file in files if file.size]
    boxed = [file for file in filled[:: max(1, len(filled) // _SAMPLE)] if _LINE.match(images.head(file, 4096))]
    if not boxed:
        return None
    own, strays = images.paired(files)
    if not images.covered_by(own):
        return None
    config, folder = images.config, images.listing.folder
    classes, folder_splits = _read_yaml(images) or (read_classes(images, from_zero=True), {})
    details = images.parsed(_Parse(folder, classes.names), str, list(own.values()))
    # YOLO's own tools read an image as a viewer shows it, and need no file for one that has no object.
    reader = BoxReader(folder, config.limits, config.image, True, config.source.upright is not False)
    found = Findings("YOLO's boxes", reader, [*own.values(), *classes.files], classes.names or _numbered(details))
    found.if_absent, found.folder_splits = ImageBoxes("").as_detail(), folder_splits
    for path, detail in zip(own, details, strict=True):
        found.add(path, detail)
    found.reject_strays((file for file in strays if _LINE.match(images.head(file, 4096))), images)
    return found


def _numbered(details: list[str]) -> tuple[str, ...]:
    """Names for classes that have none, under which each keeps its id."""
    ids = (int(box.name) for detail in details for box in ImageBoxes.from_detail(detail).boxes)
    return tuple(map(str, range(max(ids, default=0) + 1)))


def _read_yaml(images: Images) -> tuple[ClassFile, dict[str, int]] | None:
    """The classes that a YAML file names, and the split of each folder that it names."""
    import yaml

    files = [file for file in images.matching(_YAML) if re.search(r"(?m)^names\s*:", images.text(file))]
    if not files:
        return None
    found = []
    for file in files:
        try:
            document = yaml.load(images.text(file), yaml.BaseLoader)  # All values stay text: a class may be "no".
            names = document["names"]
            pairs = enumerate(names) if isinstance(names, list) else names.items()
            numbered = {int(at): name.strip() for at, name in pairs}
        except yaml.YAMLError as error:
            raise DataError(f"{file.name} cannot be read as YAML: {' '.join(str(error).split())}.") from None
        except (ValueError, TypeError, AttributeError, KeyError):
            raise DataError(f"{file.name}: names must be a list of names, or a map from ids to names.") from None
        found.append(by_id(numbered, file))
        if found[-1] != found[0]:
            raise DataError(f"{files[0].name} and {file.name} name other classes. Drop one with source.exclude.")
    return ClassFile(found[0], files=(*files, *images.matching(NAMES_FILE))), _folder_splits(document, images)


def _folder_splits(document: dict[str, object], images: Images) -> dict[str, int]:
    """The path that is nearest to a folder counts. One that is given for two splits, as small examples do, has none."""
    folders, fits = {folder_of(file.path) for file in images.files}, dict[str, dict[int, int]]()
    for key in ("train", "val", "test"):
        value = document.get(key)
        for path in value if isinstance(value, list) else [value]:
            inside = re.sub(r"^(\.*/)+|/+$", "", path) if isinstance(path, str) else ""
            for folder in (folder for folder in folders if inside and f"/{inside}/" in f"/{folder}/"):
                by_end, end = fits.setdefault(folder, {}), f"/{folder}/".rindex(f"/{inside}/") + len(inside)
                by_end[end] = SPLIT_WORDS[key] if by_end.get(end) in (None, SPLIT_WORDS[key]) else NO_SPLIT
    return {folder: by_end[max(by_end)] for folder, by_end in fits.items()}


@dataclass(frozen=True)
class _Parse:
    """Reads one text file as a detail. If there are `classes`, an id beyond them is unknown."""

    folder: Folder
    classes: tuple[str, ...]

    def __call__(self, file: Part) -> str:
        found = ImageBoxes(file.name, relative=True)
        for number, line in enumerate(decode_text(self.folder.read(file.path), None, "replace").splitlines(), start=1):
            if not line.strip():
                continue
            try:
                label, x, y, width, height = map(float, line.split())
            except ValueError:
                raise DataError(
                    f"{file.name}, line {number}: a YOLO box is five numbers (class, x, y, width, height), and this "
                    f"is {line[:60]!r}."
                ) from None
            if label.is_integer() and 0 <= label < (len(self.classes) or MOST_CLASSES):
                name = self.classes[int(label)] if self.classes else str(int(label))
                edges = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
                found.boxes.append(Box(f"line {number}", name, *edges))
            else:
                found.leave_out(f"line {number} ({label:g})", "of an unknown class")
        return found.as_detail()
