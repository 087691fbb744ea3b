"""Survey a table: cut its files, weigh every cell, and settle the schema."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from shardmill.errors import ConfigError, DataError
from shardmill.records.encode import EXACT_SUFFIX
from shardmill.schema.features import KindName, Layout
from shardmill.schema.names import column_named
from shardmill.schema.notice import Notice
from shardmill.schema.reading import Column, Reading
from shardmill.schema.recipe import toml_value
from shardmill.schema.splits import NO_SPLIT, UNLABELLED
from shardmill.sources.base import Problem, Survey
from shardmill.sources.columns.chooser import ColumnChooser, types_by_column
from shardmill.sources.columns.evidence import Evidence
from shardmill.sources.columns.roles import Roles, find_roles, id_unasked, untaken_split_column
from shardmill.sources.columns.schemas import differing_schemas, still_present, without_clashes
from shardmill.sources.columns.split_columns import check_split_column, check_time_column
from shardmill.sources.columns.tags import TagColumns
from shardmill.sources.files.encodings import encodings_note
from shardmill.sources.files.listing import Listing
from shardmill.sources.files.paths import groups_in
from shardmill.sources.parts import Part, Parts, some_of
from shardmill.sources.surveyor import Surveyor
from shardmill.sources.tables.encode.audio_rows import find_recordings
from shardmill.sources.tables.encode.image_rows import find_images
from shardmill.sources.tables.encode.reader import TableReader
from shardmill.sources.tables.formats.lines import TEXT_COLUMN
from shardmill.sources.tables.frames import TableFormat
from shardmill.sources.tables.transform_step import with_transform
from shardmill.sources.tables.weigh import file_shapes
from shardmill.sources.tables.weigh.decimal_marks import Respelled, files_with_commas, known_range
from shardmill.sources.tables.weigh.parts import PartEvidence, by_file, evidence_of, weigh_parts
from shardmill.sources.tables.weigh.tags import table_tags, without_tags
from shardmill.sources.tables.wrappers.for_model import for_model
from shardmill.sources.tables.wrappers.partitions import with_path_columns

_MOST_FOOTERS = 20


def survey_table(
    format: TableFormat, files: list[Part], listing: Listing, surveyor: Surveyor, patterns: Sequence[str] = ()
) -> Survey:
    """Survey the files of a table, each with its split. Their paths give the columns of the `patterns`."""
    return _TableSurvey(listing, surveyor).run(format, files, patterns)


@dataclass
class _TableSurvey:
    """The steps of one survey, and what they have to tell."""

    listing: Listing
    surveyor: Surveyor
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)

    @property
    def where(self) -> str:
        return self.listing.location

    def run(self, format: TableFormat, files: list[Part], patterns: Sequence[str]) -> Survey:
        config = self.surveyor.config
        parts = self._cut(format, files)
        format = for_model(with_path_columns(format, parts, patterns, self.surveyor, self.where), self.surveyor)
        weighed = self._weigh(format, parts)
        submissions = self._submissions(weighed)
        weighed = [one for one in weighed if one.file not in submissions]
        self._tell_of_sheets(format, weighed)
        format, weighed = self._with_exact_types(format, weighed)
        types = format.settings.types
        if commas := self._own_marks(format, weighed):
            format = Respelled.around(format, commas=commas)
            weighed = self._weigh(format, [one.part for one in weighed])
        own_columns = by_file(weighed)
        evidence = evidence_of(weighed)
        step = with_transform(format, evidence, self.surveyor, self.where, commas)
        if step.transform:
            format = step.format
            weighed = self._weigh(step.unnumbered, [one.part for one in weighed])
            evidence = evidence_of(weighed)
        self.notes += step.notes
        self.warnings += step.warnings

        tags = table_tags(format, [one.part for one in weighed], evidence, self.surveyor, self.where)
        if typed := [name for name in (tags.names if tags else ()) if name in step.settings.types]:
            raise ConfigError(f"source.types gives a type to {typed[0]}, which holds tags. Positions count those too.")
        declared = (tags.classes or evidence[tags.label].classes) if tags else ()
        evidence = without_tags(evidence, tags)
        own_columns = {file: without_tags(columns, tags) for file, columns in own_columns.items()}

        chooser = ColumnChooser(
            evidence, step.settings, step.earlier, self.where, format.spellings, commas, self.surveyor.for_model
        )
        of_lines = TEXT_COLUMN in format.verbatim and TEXT_COLUMN in evidence
        self._check_indexes(format, weighed)
        roles = find_roles(evidence, self.surveyor, self.where, tagged=bool(tags), has_paths=of_lines)
        pinned = id_unasked(evidence, roles, self.surveyor)
        roles = replace(roles, key=roles.key or pinned)
        if format.fixed_columns:
            file_shapes.require_same_columns(own_columns, roles.label, config.source, self.where)
        reader = self._reader(format, evidence, chooser, roles)
        if tags:
            reader = replace(reader, tags=tags, classes=declared)
        if step.transform:
            before = () if self.surveyor.earlier_reading.transform else self.surveyor.former_schemas[:1]
            reader = replace(
                reader,
                given=tuple(column.feature for column in step.transform.columns),
                before_transform=still_present(before[0], set(evidence)) if before else (),
            )
        else:
            earlier = self.surveyor.earlier_reading
            once_given = earlier.transform.columns if earlier.transform else earlier.once_given
            reader = replace(reader, once_given=still_present(once_given, set(evidence)))
        unlabelled = self._untagged(weighed, tags) if tags else self._unlabelled(weighed, roles)
        self._tell_of_columns(evidence, reader)

        label = reader.label
        kind: KindName = reader.media.kind if reader.media else "text" if of_lines else "table"
        parts = [one.part._replace(split=UNLABELLED) if one.file in unlabelled else one.part for one in weighed]
        if not roles.group and (groups := groups_in([part.name for part in parts], config)):
            parts = [part._replace(group=group) for part, group in zip(parts, groups, strict=True)]
        detected = format.describe(weighed[0].part) | ({"decimal": ","} if chooser.decimal == "," else {})
        encodings = {one.part.name: format.describe(one.part).get("encoding") for one in weighed}
        self.notes[:0] = encodings_note(encodings, detected.get("encoding"))
        return Survey(
            reader,
            Parts.of(parts),
            Layout(
                kind=kind,
                body=reader.body(reader.columns),
                task=tags.task if tags else "classification" if label else None,
            ),
            classes=reader.classes,
            numeric_task_open=label is not None and label.feature.type not in ("string", "bytes"),
            reading=Reading(
                columns=reader.columns,
                label=tags.label if tags else roles.label,
                label_column=label,
                types=types,
                tag_separator=tags.separator if tags else None,
                one_tag=bool(tags and tags.one_tag),
                split=roles.split,
                id=pinned,
                transform=step.transform,
                once_given=reader.once_given,
            ),
            problems=tuple(self.problems),
            skipped=tuple(submissions),
            notes=(*_first_notes(detected, reader), *self.notes, *chooser.misfits, *chooser.notes),
            warnings=(*self.warnings, *chooser.warnings),
            misfits=tuple(chooser.misfits),
            lacking=file_shapes.lacking_columns(
                own_columns, dict.fromkeys(own_columns, format), self.surveyor.known_statistics
            ),
            detected=detected | ({"label": label.name} if label else {}),
        )

    def _cut(self, format: TableFormat, files: list[Part]) -> list[Part]:
        cuts = self.surveyor.examine("Measure files", format.cut, list[Part], files)
        self.problems += [found for found in cuts if isinstance(found, Problem)]
        return [part for found in cuts if not isinstance(found, Problem) for part in found]

    def _weigh(self, format: TableFormat, parts: list[Part]) -> list[PartEvidence]:
        weighed, problems = weigh_parts(format, parts, self.surveyor)
        self.problems += problems
        if not any(one.columns for one in weighed):
            raise DataError(
                self.problems[0].reason if self.problems else f"{self.where} holds no rows that can be read."
            )
        return weighed

    def _with_exact_types(
        self, format: TableFormat, weighed: list[PartEvidence]
    ) -> tuple[TableFormat, list[PartEvidence]]:
        """Weigh again if `source.types` gives a column by its position or another spelling, since its type counts."""
        settings = format.settings
        if not settings.types or (settings.transform and not self.surveyor.needs_labels):  # Those are of its output.
            return format, weighed
        names = dict.fromkeys(name for one in weighed for name in one.columns)
        types = types_by_column(settings, names)
        if types == settings.types:
            return format, weighed
        for file, own in by_file(weighed).items():
            if own.keys() == names.keys() and types_by_column(settings, own) != types:
                raise ConfigError(f"{file} has its columns in another order, so source.types must give their names.")
        format = replace(format, settings=settings.model_copy(update={"types": types}))
        return format, self._weigh(format, [one.part for one in weighed])

    def _own_marks(self, format: TableFormat, weighed: list[PartEvidence]) -> dict[str, tuple[str, ...]]:
        """The columns whose decimal mark must be settled file by file, each with the files that have a comma."""
        if not format.untyped or format.spellings:
            return {}
        reading, statistics = self.surveyor.earlier_reading, self.surveyor.known_statistics
        evidence = evidence_of(weighed)
        earlier = self.surveyor.earlier_columns(evidence)
        settings = format.settings.model_copy(update={"types": {}})
        chooser = ColumnChooser(evidence, settings, earlier, self.where, for_model=self.surveyor.for_model)
        as_text = {name.casefold() for name, kind in format.settings.types.items() if kind == "string"}
        as_text |= {name.casefold() for name, one in earlier.items() if one.feature.type == "string" and not one.empty}
        usual = {name: chooser.usual_mark(name) for name in evidence if name.casefold() not in as_text}
        features = {name: one.feature.name for name, one in earlier.items()}
        if self.surveyor.earlier and self.surveyor.earlier.layout.task == "regression":
            features[column_named(format.settings.label or reading.label, evidence) or ""] = "label"
        spans = {name: known_range(statistics[stored]) for name, stored in features.items() if stored in statistics}
        known = {name: span for name, span in spans.items() if span and not reading.transform}
        files = by_file([one._replace(file=one.part.name) for one in weighed])
        parts = {one.part.name: one.part for one in weighed}
        commas = files_with_commas(
            files,
            known,
            format.settings.decimal,
            usual,
            lambda file: format.describe(parts[file]).get("delimiter", ",") == ",",
            chooser.learnt_mark,
        )
        for name, some in commas.items():
            having = f"a decimal comma in {some_of(some)}, and elsewhere " if some else ""
            self.notes.append(f"{name} is read with {having}a decimal point, as its values and its range show.")
        return commas

    def _submissions(self, weighed: list[PartEvidence]) -> list[str]:
        """The files that are skipped, as a competition's sample submission is."""
        files = file_shapes.files_without_features(by_file(weighed), self.surveyor.config.source)
        for file in files:
            if not file_shapes.is_named_submission(file):
                raise DataError(
                    f"{file} has labels but no features. To join it to the other rows, give it an entry of its own in "
                    f"the recipe. To leave it out, set source.exclude={toml_value([file])}."
                )
            self.notes.append(f"{file} has no features, as a sample submission has none, and is skipped.")
        return files

    def _check_indexes(self, format: TableFormat, weighed: list[PartEvidence]) -> None:
        """pandas writes no column for an index that is a range. Its rows must not silently lack their id or group."""
        config = self.surveyor.config
        for wanted in filter(None, [config.source.id, config.split.group] if self.surveyor.needs_labels else []):
            lacking = {one.file: one.part for one in weighed if one.columns and not column_named(wanted, one.columns)}
            for file, part in islice(lacking.items(), _MOST_FOOTERS):
                if column_named(wanted, format.unwritten(part)):
                    raise DataError(
                        f"In {file}, {wanted} is pandas' index, and was saved as a range and not as a column. Save "
                        "the table with to_parquet(index=True)."
                    )

    def _tell_of_sheets(self, format: TableFormat, weighed: list[PartEvidence]) -> None:
        source = self.surveyor.config.source
        sheets = dict.fromkeys(filter(None, (format.sheet(one.part) for one in weighed)))
        if sheets:
            self.notes.append(f"The rows are those of {', '.join(list(sheets)[:5])} (source.sheet).")
        elif source.sheet is not None and self.surveyor.needs_labels:
            raise ConfigError(f"source.sheet is set, but {self.where} has no sheets, and no arrays under keys.")

    def _unlabelled(self, weighed: list[PartEvidence], roles: Roles) -> set[str]:
        """The files that have no labels."""
        if not self.surveyor.needs_labels:
            return set()
        files = by_file(weighed)
        if roles.label is None:
            self._suggest_label(files, weighed)
            return set()
        unlabelled = file_shapes.unlabelled_files(files, roles.label)
        if unlabelled:
            shown = some_of(unlabelled, 5)
            self.notes.append(f"There are no labels in {shown}, so those rows are the unlabelled split.")
            self.warnings += file_shapes.renamed_label(files, unlabelled, roles.label, self.surveyor.config.source)
        return set(unlabelled)

    def _untagged(self, weighed: list[PartEvidence], tags: TagColumns) -> set[str]:
        columns = by_file(weighed)
        if files := file_shapes.unlabelled_files(columns, *tags.names):
            self.notes.append(f"There are no tags in {some_of(files, 5)}, so those rows are the unlabelled split.")
        for file, own in columns.items():
            if any(own[name].fits is not None for name in tags.names if name in own):
                tags.require_all(own, file)
        return set(files)

    def _suggest_label(self, files: file_shapes.Files, weighed: list[PartEvidence]) -> None:
        in_splits = [set(files[one.file]) for one in weighed if one.columns and one.part.split != NO_SPLIT]
        if in_splits and len(partial := set.union(*in_splits) - set.intersection(*in_splits)) == 1:
            self.notes.append(f"Only some of the splits have the column {partial.pop()}, which may be the label.")

    def _reader(
        self, format: TableFormat, evidence: Mapping[str, Evidence], chooser: ColumnChooser, roles: Roles
    ) -> TableReader:
        chooser.verbatim = format.verbatim
        label = self._label(roles.label, evidence, chooser) if roles.label else None
        columns = self._features([name for name in evidence if name not in (roles.label, roles.split)], chooser)
        split = chooser.column(roles.split) if roles.split and self.surveyor.needs_labels else None
        if split:
            check_split_column(split, self.where)
        for column in filter(None, [*columns, label, split]):
            if column.name == roles.time:
                check_time_column(column, self.where)
        images, earlier = find_images(evidence, self.surveyor.config.image), self.surveyor.earlier
        images_before = find_images(evidence, earlier.settings.image) if earlier else images
        recordings = find_recordings(evidence, self.surveyor.config.audio, self.surveyor.earlier_reading.columns)
        if recordings and not images:
            columns = recordings.marked(columns)
        return TableReader(
            self.listing.folder,
            format,
            columns,
            roles,
            label,
            split,
            classes=evidence[label.name].classes if label and label.feature.type == "int64" else (),
            media=images or recordings,
            former_images=None if images_before == images else images_before,
            former=differing_schemas(self.surveyor.former_schemas, columns, set(evidence)),
        )

    def _label(self, name: str, evidence: Mapping[str, Evidence], chooser: ColumnChooser) -> Column:
        misfit = evidence[name].misfit
        settled = name in chooser.by_hand or self.surveyor.config.source.task == "classification"
        if misfit and not settled and self.surveyor.needs_labels:
            raise ConfigError(
                f"The label {name} has numbers, but also {misfit!r}. Reject such rows with "
                f'source.types.{name}="float", or, if the numbers name classes, set source.task="classification".'
            )
        return chooser.column(name)

    def _features(self, names: list[str], chooser: ColumnChooser) -> tuple[Column, ...]:
        """The last version's come first, in their order, so that rows keep their bytes when columns are moved."""
        if not names:
            raise DataError(f"{self.where} has no column besides the label. If it should have, set source.delimiter.")
        order = {column.name: at for at, column in enumerate(self.surveyor.earlier_reading.columns)}
        ordered = sorted(names, key=lambda name: (name not in chooser.verbatim, order.get(name, len(order))))
        return without_clashes([chooser.column(name) for name in ordered], chooser.notes)

    def _tell_of_columns(self, evidence: Mapping[str, Evidence], reader: TableReader) -> None:
        self.warnings += untaken_split_column(evidence, reader.roles, self.surveyor)
        if reader.split:
            self.notes.append(f"The column {reader.split.name} gives the splits, and is not stored (split.column).")


def _first_notes(detected: Mapping[str, object], reader: TableReader) -> list[str]:
    label = reader.label
    notes = [f"The label is the column {label.name}." if label else "There is no label. Name its column with --label."]
    if reader.tags:
        notes = [reader.tags.note]
    if detected:
        notes.append("Read with " + ", ".join(f"source.{key}={value!r}" for key, value in detected.items()) + ".")
    if exact := [column.feature.name for column in reader.columns if column.feature.type == "float64"]:
        notes.append(
            f"float32 would round {', '.join(exact[:20])}. Each keeps its exact values too, as NAME{EXACT_SUFFIX}."
        )
    return notes
