"""What a file's name says that it holds. Every rule that goes by an extension asks here."""

import re

import pyarrow as pa
import pyarrow.compute as pc

_EXTENSIONS = {
    "image": "jpg jpeg jpe jfif png gif bmp webp tif tiff avif heic heif pbm pgm ppm jp2",
    # The last three cannot be decoded. They are listed so that such files are rejects, and not skipped.
    "audio": "wav wave flac ogg oga opus mp3 aif aiff m4a aac wma",
    "table": "csv tsv jsonl ndjson parquet pq xls xlsx xlsm xlsb ods arrow feather arff",
    "text": "txt text lst list cls",
    "json": "json",
    "xml": "xml",
    "packed": "npy npz mat h5 hdf5 pkl pickle sqlite db tfrecord tfrecords",
    "archive": "zip tar tgz rar 7z",
    "note": "md rst pdf doc docx rtf tex bib htm html css js py pyc ipynb r rmd m sh bat c cpp h java "
    "yaml yml toml cfg ini log lock svg url dvc crc names labels",
}
_KINDS = {extension: kind for kind, extensions in _EXTENSIONS.items() for extension in extensions.split()}
OTHER = "other"
"""The kind of a file whose extension says nothing."""
DATA = ("image", "audio", "table", "packed", "archive")
"""The kinds that hold data wherever they lie. A text or a JSON document may be a mere note."""
COMPRESSED = r"(?i:\.(?:gz|bz2|xz|zst))?"
_EXTENSION = re.compile(rf"\.(?P<extension>[^./]+?){COMPRESSED}$")
_ANSWERS = re.compile(
    r"(sample.?(submission|solution|prediction|answer)|submission.?(sample|format|example)|(^|/)submission)[^/]*$",
    re.IGNORECASE,
)
_PREDICTIONS = re.compile(r"(^|[^a-z])(preds|predictions?|submissions?)([^a-z/][^/]*)?$", re.IGNORECASE)
_MEDIA = "|".join(extension for extension, kind in _KINDS.items() if kind in ("image", "audio"))


def without_media_extension(paths: pa.Array) -> pa.Array:
    """The paths of photos and recordings, without what names their format, which may be `.jpg.png`."""
    return pc.replace_substring_regex(paths, rf"(?i)(\.({_MEDIA}))+$", "")


def extension_of(path: str) -> str:
    """A file's extension in lower case, or the one before that of its compression: `csv` for `a.CSV.gz`."""
    found = _EXTENSION.search(path)
    return found["extension"].lower() if found else ""


def extensions_of(paths: pa.Array) -> pa.DictionaryArray:
    """`extension_of` each path."""
    found = pc.struct_field(pc.extract_regex(paths, _EXTENSION.pattern), 0)
    return pc.ascii_lower(found.fill_null("")).dictionary_encode()


def kind_of_extension(extension: str) -> str:
    """One of image, audio, table, text, json, xml, packed, archive, note and other."""
    return _KINDS.get(extension, OTHER)


def kind_of(path: str) -> str:
    """The kind that a file's extension shows."""
    return kind_of_extension(extension_of(path))


def is_submission(path: str) -> bool:
    """Whether a table is named as a competition's example of an answer, whose labels are made up."""
    return bool(_ANSWERS.search(path))


def is_answers(path: str) -> bool:
    """Whether a table is named as a sample submission or as a model's predictions. Neither gives true labels."""
    return is_submission(path) or bool(_PREDICTIONS.search(path))
