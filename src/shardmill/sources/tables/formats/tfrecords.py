"""TFRecords that others wrote. Their features may stand in any order, so the protobuf library parses them."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
from google.protobuf.message import DecodeError

from shardmill.errors import DataError
from shardmill.records.framing import FOOTER, HEADER, masked_crc
from shardmill.schema.settings import LimitSettings
from shardmill.sources.base import Problem
from shardmill.sources.files.streams import is_tfrecord, open_data
from shardmill.sources.files.text_chunks import is_utf8, too_long
from shardmill.sources.parts import PART_BYTES, Part
from shardmill.sources.tables.frames import FileStart, Frame, TableFormat

_TYPES = {"bytes_list": pa.large_binary(), "float_list": pa.float32(), "int64_list": pa.int64()}


class FeatureValues(NamedTuple):
    """One feature of an Example. `kind` is the name of its list, such as `float_list`."""

    kind: str
    values: list[Any]


Values = dict[str, FeatureValues]


@cache
def _example_class() -> Any:
    """`tf.train.Example`, declared here because importing TensorFlow takes ten seconds."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    feature = file.message_type.add(name="Feature")
    feature.oneof_decl.add(name="kind")
    scalars = (field.TYPE_BYTES, field.TYPE_FLOAT, field.TYPE_INT64)
    for number, (name, scalar) in enumerate(zip(_TYPES, scalars, strict=True), start=1):
        values = file.message_type.add(name=name.title())
        values.field.add(name="value", number=1, type=scalar, label=field.LABEL_REPEATED)
        feature.field.add(name=name, number=number, type_name=name.title(), oneof_index=0)
    entry = file.message_type.add(name="Entry")
    entry.field.add(name="key", number=1, type=field.TYPE_STRING)
    entry.field.add(name="value", number=2, type_name="Feature")
    features = file.message_type.add(name="Features")
    features.field.add(name="feature", number=1, type_name="Entry", label=field.LABEL_REPEATED)
    example = file.message_type.add(name="Example")
    example.field.add(name="features", number=1, type_name="Features")
    example.field.add(name="feature_lists", number=2, type=field.TYPE_BYTES)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


def parse_example(payload: bytes) -> Values | str:
    """Each feature's kind and values, or why the payload is not an Example."""
    try:
        example = _example_class().FromString(payload)
    except (DecodeError, UnicodeError):
        return "not a tf.train.Example"
    if example.feature_lists:
        return "a tf.train.SequenceExample, whose feature lists cannot be stored"
    kinds = ((entry.key, entry.value, entry.value.WhichOneof("kind")) for entry in example.features.feature)
    values = {name: FeatureValues(kind, getattr(value, kind).value[:] if kind else []) for name, value, kind in kinds}
    return values or "an Example with no features"


def read_payloads(stream: BinaryIO, part: Part, limits: LimitSettings) -> Iterator[tuple[int, bytes] | Problem]:
    """Each record's number and payload.

    A bad payload costs one record. A bad size costs the rest, since nothing marks where a record starts.
    """
    number = read = 0
    try:
        while header := stream.read(HEADER):
            number += 1
            source, size = f"{part.name}:{number}", int.from_bytes(header[:8], "little")
            unread = max(part.size - read, 0) if stream.seekable() else part.size
            if len(header) == HEADER and (not is_tfrecord(header) or size > limits.record_mb * 2**20):
                cause = too_long(limits) if is_tfrecord(header) else "its size fails its CRC"
                yield Problem(source, f"{cause}, so the rest of the file is lost too", unread)
                return
            data = stream.read(size + FOOTER) if len(header) == HEADER else b""
            read += HEADER + len(data)
            if len(data) < size + FOOTER:
                yield Problem(source, "the file ends inside this record")
            elif struct.pack("<I", masked_crc(data[:size])) != data[size:]:
                yield Problem(source, "fails its CRC")
            else:
                yield number, data[:size]
    except DataError as error:
        yield Problem(f"{part.name}:{number + 1}", str(error), part.size)


@dataclass(frozen=True)
class TFRecords(TableFormat):
    """Files of `tf.train.Example`s, each feature a column."""

    named = re.compile(r"tfrec", re.IGNORECASE)
    fixed_columns = False

    @classmethod
    def recognises(cls, start: FileStart) -> bool:
        return is_tfrecord(start.head)

    def frames(self, part: Part) -> Iterator[Frame | Problem]:
        rows: dict[int, Values] = {}
        kinds: dict[str, str] = {}
        size = 0
        with open_data(self.folder, part, self.limits) as stream:
            for found in read_payloads(stream, part, self.limits):
                if isinstance(found, Problem):
                    yield found
                    continue
                number, payload = found
                values = parse_example(payload)
                if isinstance(values, str):
                    yield Problem(f"{part.name}:{number}", values)
                    continue
                mixed = any(kinds.get(name, kind) != kind for name, (kind, some) in values.items() if some)
                if size >= PART_BYTES // 2 or mixed:  # A column of a frame has one type.
                    yield _frame(rows, kinds)
                    rows, kinds, size = {}, {}, 0
                kinds.update((name, kind) for name, (kind, some) in values.items() if some)
                rows[number] = values
                size += len(payload)
        yield _frame(rows, kinds)


def _frame(rows: dict[int, Values], kinds: dict[str, str]) -> Frame:
    columns = {}
    for name in sorted({name for row in rows.values() for name in row}):
        lists = [row[name].values if name in row else [] for row in rows.values()]
        kind = _TYPES[kinds[name]] if name in kinds else pa.null()
        if kind == pa.large_binary() and name != "image_raw":
            textual = all(b"\0" not in value and is_utf8(value) for values in lists for value in values)
            kind = pa.large_string() if textual else kind
        if max(map(len, lists)) > 1:
            columns[name] = pa.array(lists, pa.large_list(kind))
        else:
            columns[name] = pa.array([values[0] if values else None for values in lists], kind)
    return Frame(columns, np.array(list(rows), int))
