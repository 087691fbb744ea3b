"""The table formats by name, and which of them a file has. A new format is its own file and one line here."""

from shardmill.sources.tables.formats.aligned import Aligned
from shardmill.sources.tables.formats.arff import Arff
from shardmill.sources.tables.formats.arrow import ArrowFile
from shardmill.sources.tables.formats.delimited import Delimited
from shardmill.sources.tables.formats.fasttext import FastText
from shardmill.sources.tables.formats.json_array import JsonArray
from shardmill.sources.tables.formats.json_lines import JsonLines
from shardmill.sources.tables.formats.libsvm import LibSvm
from shardmill.sources.tables.formats.parquet import Parquet
from shardmill.sources.tables.formats.tfrecords import TFRecords
from shardmill.sources.tables.formats.workbook import Workbook
from shardmill.sources.tables.frames import FileStart, TableFormat

TABLE_FORMATS: dict[str, type[TableFormat]] = {
    "tfrecord": TFRecords,
    "parquet": Parquet,
    "arrow": ArrowFile,
    "arff": Arff,
    "workbook": Workbook,
    "json_array": JsonArray,
    "json_lines": JsonLines,
    "libsvm": LibSvm,
    "fasttext": FastText,
    "aligned": Aligned,
    "delimited": Delimited,
}
"""They are asked in this order, so those that are surest of a file come first."""

TABLE_KINDS = tuple(reversed([kind for kind in TABLE_FORMATS if kind != "tfrecord"]))
"""What `source.format = "table"` reads, the plainest first. TFRecords have a `source.format` of their own."""


def table_kind(start: FileStart) -> str | None:
    """The name of the table format that a file's first bytes and its name show, if they show one."""
    return next((kind for kind, format in TABLE_FORMATS.items() if format.recognises(start)), None)
