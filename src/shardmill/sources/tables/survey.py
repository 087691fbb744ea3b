"""Survey a table: cut its files, weigh every cell, and settle the schema."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shardmill.errors import ConfigError, DataError
from shardmill.records.encode import EXACT_SUFFIX
from shardmill.schema.features import Kind, Layout
from shardmill.schema.names import find_column, unused_name
from shardmill.schema.reading import Column, Reading
from shardmill.schema.settings import Config
from shardmill.sources.base import Problem, Survey, Surveyor
from shardmill.sources.listing import Listing
from shardmill.sources.parts import Part, Parts
from shardmill.sources.paths import with_splits
from shardmill.sources.sniff import sniff_file
from shardmill.sources.tables.columns import ColumnChooser, null_words
from shardmill.sources.tables.evidence import Evidence, combined, weigh_text, weigh_typed
from shardmill.sources.tables.frames import TableFormat
from shardmill.sources.tables.image_rows import find_images
from shardmill.sources.tables.reader import TableReader
from shardmill.sources.tables.registry import TABLE_FORMATS
from shardmill.sources.tables.user_class import UserClass


@dataclass(frozen=True)
class TypeInference:
    format: TableFormat

    def __call__(self, part: Part) -> dict[str, Evidence]:
        found: dict[str, list[Evidence]] = {}
        words = null_words(self.format.settings)
        for frame in self.format.frames(part):
            for name, cells in () if isinstance(frame, Problem) else frame.columns.items():
                weighed = (
                    weigh_text(cells, words) if self.format.untyped else weigh_typed(cells, self.format.text_dates)
                )
                found.setdefault(name, []).append(weighed)
        return {name: combined(pieces) for name, pieces in found.items()}


def table_files(listing: Listing, config: Config, wanted: Sequence[str]) -> tuple[TableFormat, list[Part]]:
    """The format that most of the bytes have, and its files. A file that is only named like one is a reject."""
    kinds = {file: sniff_file(listing.folder, file, config.source.encoding) for file in listing.files}
    if listing.single or not set(kinds.values()) & set(wanted):
        kinds = {file: "delimited" if kind == "text" else kind for file, kind in kinds.items()}
    weights: Counter[str] = Counter()
    for file, kind in kinds.items():
        weights[kind] += file.size * (kind in wanted)
    chosen = max(wanted, key=weights.__getitem__)
    others = [
        file.name
        for file, kind in kinds.items()
        if kind != chosen and kind in wanted and TABLE_FORMATS[kind].named.search(file.path)
    ]
    if others and chosen != "tfrecord":
        raise ConfigError(
            f"{listing.location} holds tables of several formats, such as {others[0]}. "
            "Choose one with a glob such as 'folder/*.csv', or with source.exclude."
        )
    files = [
        file
        for file, kind in kinds.items()
        if kind == chosen or TABLE_FORMATS[chosen].named.search(file.path) or listing.single
    ]
    return TABLE_FORMATS[chosen](listing.folder, config.source, config.limits), files


def survey(wanted: Sequence[str], listing: Listing, surveyor: Surveyor) -> Survey:
    return _survey(listing, surveyor, *table_files(listing, surveyor.config, wanted))


def survey_user_class(listing: Listing, surveyor: Surveyor) -> Survey:
    config = surveyor.config
    format = UserClass(listing.folder, config.source, config.limits, listing.location, config.code_dir)
    return _survey(listing, surveyor, format, format.files())


def _survey(listing: Listing, surveyor: Surveyor, format: TableFormat, files: list[Part]) -> Survey:
    config, where = surveyor.config, listing.location
    cuts = surveyor.examine("Measure files", format.cut, list[Part], with_splits(files, listing, config))
    parts = [part for found in cuts if not isinstance(found, Problem) for part in found]
    weighed = surveyor.examine("Infer types", TypeInference(format), dict[str, Evidence], parts)
    problems = tuple(found for found in [*cuts, *weighed] if isinstance(found, Problem))
    sound = [(part, found) for part, found in zip(parts, weighed, strict=True) if not isinstance(found, Problem)]
    names = list(dict.fromkeys(name for _, found in sound for name in found))
    if not names:
        raise DataError(problems[0].reason if problems else f"{where} holds no rows that can be read.")
    evidence = {name: combined(found[name] for _, found in sound if name in found) for name in names}

    earlier = surveyor.earlier_reading.columns
    chooser = ColumnChooser(evidence, config.source, {column.name: column for column in earlier}, where)
    label = _label(config, chooser, evidence, where)
    if format.fixed_columns:
        _require_same_columns(sound, listing)
    order = {column.name: at for at, column in enumerate(earlier)}
    features = sorted(
        (name for name in names if not label or name != label.name), key=lambda n: order.get(n, len(order))
    )
    if not features:
        raise DataError(f"{where} has no column besides the label. If it should have, set source.delimiter.")
    columns = _without_clashes([chooser.column(name) for name in features], chooser.notes)

    def optional(name: str | None, setting: str) -> str | None:
        return None if name is None else find_column(name, names, setting, where)

    changed = earlier and [_essence(column) for column in earlier] != [_essence(column) for column in columns]
    reader = TableReader(
        listing.folder,
        format,
        columns,
        label,
        key=optional(config.source.id, "source.id"),
        group=optional(config.split.group, "split.group"),
        images=find_images(evidence, config.image),
        former=tuple(column.model_copy(update={"checked": False}) for column in earlier) if changed else (),
    )
    kind: Kind = "table" if reader.images is None else "raw_image" if reader.images.shape else "image"
    detected = format.describe(sound[0][0]) | ({"decimal": ","} if chooser.decimal == "," else {})
    return Survey(
        reader,
        Parts.of(part for part, _ in sound),
        Layout(kind=kind, body=reader.body(columns), task="classification" if label else None),
        numeric_task_open=label is not None and label.feature.type not in ("string", "bytes"),
        reading=Reading(columns=columns, label=label.name if label else None),
        problems=problems,
        skipped=listing.names_except(files),
        notes=(*_notes(detected, columns, label), *chooser.misfits, *chooser.notes),
        misfits=tuple(chooser.misfits),
        detected=detected | ({"label": label.name} if label else {}),
    )


def _essence(column: Column) -> tuple[object, ...]:
    """What decides the bytes of a value."""
    return column.name, column.feature, column.nulls


def _label(config: Config, chooser: ColumnChooser, evidence: dict[str, Evidence], where: str) -> Column | None:
    wanted = config.source.label
    if wanted is None:
        wanted = next((name for name in evidence if name.lower() in ("label", "image/class/label")), None)
        if wanted is None or evidence[wanted].repeated:
            return None
    name = find_column(wanted, list(evidence), "source.label", where)
    if evidence[name].repeated:
        raise ConfigError(f"source.label: {name} holds lists, and a label is one value.")
    if evidence[name].misfit and name not in chooser.by_hand and config.source.task != "classification":
        raise ConfigError(
            f"The label {name} has numbers, but also {evidence[name].misfit!r}. Reject such rows with "
            f'source.types.{name}="float", or make every value a class with source.task="classification".'
        )
    return chooser.column(name)


def _require_same_columns(sound: list[tuple[Part, dict[str, Evidence]]], listing: Listing) -> None:
    """Files may gain or lack a few columns, which are then null. Different tables must not be mixed."""
    named = [(part, {name for name in found if not re.fullmatch(r"column_\d+", name)}) for part, found in sound]
    widest, most = max(named, key=lambda pair: len(pair[1]))
    for part, names in named:
        respelled = {name.casefold() for name in names - most} & {name.casefold() for name in most - names}
        if names and (respelled or len(names & most) <= len(names | most) / 2):
            raise DataError(
                f"{listing.folder.url(part.name)} and {widest.name} have different columns, such as "
                f"{', '.join(sorted(names ^ most)[:6])}. Give one file or a glob, or drop some with source.exclude."
            )


def _without_clashes(columns: list[Column], notes: list[str]) -> tuple[Column, ...]:
    names = [column.name for column in columns]
    reserved = {"label", *(f"{name}/missing" for name in names)}
    reserved |= {column.name + EXACT_SUFFIX for column in columns if column.feature.type == "float64"}
    for at, column in enumerate(columns):
        if column.name in reserved:
            name = unused_name(column.name, [*names, *reserved])
            notes.append(f"The column {column.name} is stored as {name}, since its own name is taken.")
            columns[at] = column.model_copy(update={"feature": column.feature.model_copy(update={"name": name})})
    return tuple(columns)


def _notes(detected: dict[str, Any], columns: tuple[Column, ...], label: Column | None) -> list[str]:
    notes = [f"The label is the column {label.name}." if label else "There is no label. Name its column with --label."]
    if detected:
        notes.append("Read with " + ", ".join(f"source.{key}={value!r}" for key, value in detected.items()) + ".")
    if exact := [column.feature.name for column in columns if column.feature.type == "float64"]:
        notes.append(
            f"float32 would round {', '.join(exact[:20])}. Each keeps its exact values too, as NAME{EXACT_SUFFIX}."
        )
    return notes
