"""A JSON object from each file's key to its label, or to an object of its columns: `{"a.jpg": "cat"}`."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from shardmill.errors import DataError
from shardmill.sources.files.encodings import decode_text
from shardmill.sources.files.streams import open_data
from shardmill.sources.parts import Part
from shardmill.sources.tables.formats.json_lines import columns_from, json_fields
from shardmill.sources.tables.frames import Frame, TableFormat


@dataclass(frozen=True)
class JsonMap(TableFormat):
    """A row for each entry. Its key is the column `file`, and a plain value the column `value`."""

    def frames(self, part: Part) -> Iterator[Frame]:
        with open_data(self.folder, part, self.limits) as stream:
            data = stream.read()
        try:
            text = decode_text(data, self.settings.encoding)
            rows = [json_fields(value, "value") | {"file": key} for key, value in json.loads(text).items()]
        except (ValueError, RecursionError) as error:
            raise DataError(f"{self.folder.url(part.name)} is not valid JSON: {error}.") from None
        yield Frame(columns_from(rows), np.arange(len(rows)) + 1)
