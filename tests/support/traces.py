"""Look for a name in every file of a store or a cache."""

import io
import zipfile

import pyarrow.parquet as pq

from shardmill.storage.locations import open_folder


def unpacked(name, data):
    """A file's bytes, and what it holds in compressed form."""
    yield data
    if zipfile.is_zipfile(io.BytesIO(data)):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for member in archive.namelist():
                yield from unpacked(member, archive.read(member))
    elif name.endswith(".parquet"):
        table = pq.ParquetFile(io.BytesIO(data), read_dictionary=range(len(pq.read_schema(io.BytesIO(data))))).read()
        words = [chunk.dictionary for column in table for chunk in column.chunks if hasattr(chunk, "dictionary")]
        yield str([table.to_pylist(), *(some.to_pylist() for some in words)]).encode()


def files_that_name(person, *locations):
    forms = [person.encode(encoding) for encoding in ("utf-8", "utf-16-le", "utf-32-le")]
    return sorted(
        entry.path
        for folder in map(open_folder, locations)
        for entry in folder.walk()
        if any(form in data for data in unpacked(entry.path, folder.read(entry.path)) for form in forms)
    )
