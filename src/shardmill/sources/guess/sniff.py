"""Tell what one file is from its first bytes. The name only settles what the bytes leave open."""

from shardmill.sources.files.encodings import as_text
from shardmill.sources.files.kinds import kind_of
from shardmill.sources.files.streams import head_of, is_tfrecord
from shardmill.sources.media import audio, pictures
from shardmill.sources.parts import Part
from shardmill.sources.read.arrays import idx, numpy_arrays
from shardmill.sources.tables.formats.registry import table_kind
from shardmill.sources.tables.frames import FileStart
from shardmill.storage.folder import Folder

_CIFAR = {"cifar10": (3073, (10,)), "cifar100": (3074, (20, 100))}


def sniff_file(folder: Folder, file: Part, encoding: str | None) -> str:
    """A file's kind: a format's name, or image, audio, text, document, binary or empty."""
    head = head_of(folder, file)
    if is_tfrecord(head):
        return "tfrecord"
    if pictures.is_picture(head) or kind_of(file.path) == "image":
        return "image"
    if audio.is_recording(head):
        return "audio"
    if head.startswith(numpy_arrays.MAGIC) or (head.startswith(b"PK") and numpy_arrays.is_npz(folder, file)):
        return "numpy"
    for name, (size, classes) in _CIFAR.items():
        labels_fit = all(max(head[at::size], default=count) < count for at, count in enumerate(classes))
        if file.size % size == 0 and labels_fit and (file.path.endswith(".bin") or as_text(head, None) is None):
            return name
    if idx.NAME.search(file.path.rpartition("/")[2]) or idx.is_idx(head):
        return "idx"
    start = FileStart.of(file.path, head, encoding)
    if kind := table_kind(start):
        return kind
    if start.text is None:
        return "binary"
    return "document" if start.is_document else "text" if start.lines else "empty"
