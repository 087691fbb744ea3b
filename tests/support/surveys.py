"""Survey and read a source in this process, with no store, and write small sources of files."""

import io
import tarfile
import tomllib
import zlib
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest

from shardmill.config.load import validated
from shardmill.errors import ConfigError
from shardmill.records.decode import decode_bodies
from shardmill.schema.reading import Reading
from shardmill.schema.splits import ALL_SPLITS
from shardmill.sources.base import Batch
from shardmill.sources.recipe import input_format, listed, survey_input, survey_source
from shardmill.sources.surveyor import Surveyor
from support.data import encoded, write


@dataclass
class Read:
    format: str
    survey: object
    batches: list
    records: list
    rejects: dict
    skipped: set

    @property
    def labels(self):
        return {record["source"]: record["label"] for record in self.records}

    @property
    def counts(self):
        return Counter((record["split"], record["label"]) for record in self.records)

    @property
    def features(self):
        return {feature.name: feature.type for feature in self.survey.layout.body[4:]}

    def column(self, name):
        return {record["source"]: record[name] for record in self.records}

    def warnings(self, code):
        return " ".join(warning.message for warning in self.survey.warnings if warning.code == code)


def surveyed(source, config, needs_labels=True, **history):
    listing = listed(str(source), config)
    surveyor = Surveyor(config=config, needs_labels=needs_labels, **history)
    if needs_labels:
        return listing, survey_source(listing, surveyor)
    return listing, survey_input(listing, surveyor, config.source.format or input_format(listing, surveyor))


def read(source, reading=None, needs_labels=True, **settings):
    """Settings are written with `__` for the dot."""
    values = {"source": {"uri": str(source)}}
    for key, value in settings.items():
        section, name = key.split("__")
        values.setdefault(section, {})[name] = value
    config = validated(values)
    listing, survey = surveyed(source, config, needs_labels, earlier_reading=reading or Reading())
    parts, batches, records, problems = list(survey.parts), [], [], list(survey.problems)
    for found in survey.reader.read(parts, lambda contents: np.zeros(len(contents), bool)):
        if not isinstance(found, Batch):
            problems.append(found[1])
            continue
        batches.append(found)
        labels = found.labels.to_pylist() if found.labels else [None] * len(found.part)
        bodies = decode_bodies(found.bodies, survey.layout.body).to_pylist()
        for part, label, body in zip((parts[at] for at in found.part), labels, bodies, strict=True):
            split = ALL_SPLITS[part.split] if part.split >= 0 else None
            records.append(body | {"source": part.name, "label": label, "split": split, "group": part.group})
    skipped = {*listing.skipped, *survey.skipped, *(problem.source for problem in problems if not problem.reason)}
    rejects = {problem.source: problem.reason for problem in problems if problem.reason}
    return Read(survey.format, survey, batches, records, rejects, skipped)


def draft_in(message):
    """The settings of the draft at the end of an error's message."""
    return tomllib.loads(message[message.index("\n[source]") :])["source"]


def drafted(source, doubt, **settings):
    """The source as the draft reads it, after an ingest has stopped with this doubt."""
    with pytest.raises(ConfigError, match=f"(?s)not certain how to read.*{doubt}") as caught:
        read(source, **settings)
    return read(source, **settings | {f"source__{key}": value for key, value in draft_in(str(caught.value)).items()})


def photo(name):
    """A small PNG that only this name has."""
    return encoded(np.random.default_rng(zlib.crc32(name.encode())).integers(0, 256, (6, 8, 3), dtype=np.uint8))


def lay_out(folder, photos=(), files=None):
    for name in photos:
        write(folder / name, photo(name))
    for name, data in (files or {}).items():
        write(folder / name, data)
    return folder


def table(header, rows, delimiter=","):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in [*([header.split(",")] if header else []), *rows])


def write_tar(path, members, mode="w"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode) as tar:
        for name, data in members.items():
            member, data = tarfile.TarInfo(name), data.encode() if isinstance(data, str) else data
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return path
