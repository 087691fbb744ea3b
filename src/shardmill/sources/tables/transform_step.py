"""Put `source.transform` into a table's survey: choose the types that the function gets, and say what changed."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from shardmill.schema.notice import Notice, WarningCode
from shardmill.schema.reading import Column, Transform
from shardmill.schema.settings import SourceSettings
from shardmill.sources.columns.chooser import BY_HAND, ColumnChooser
from shardmill.sources.columns.evidence import Evidence
from shardmill.sources.surveyor import Surveyor
from shardmill.sources.tables.frames import TableFormat
from shardmill.sources.tables.wrappers.transform import Transformed, UserFunction

_AS_TEXT = Evidence(fits=frozenset({"string"}))


@dataclass(frozen=True)
class TransformStep:
    """A table as it comes out of the user's function, or as it is if there is none.

    `settings` and `earlier` are those by which its columns are to be chosen.
    """

    format: TableFormat
    settings: SourceSettings
    earlier: Mapping[str, Column]
    transform: Transform | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[Notice, ...] = ()

    @property
    def unnumbered(self) -> TableFormat:
        """The format for a pass that needs only the values."""
        return replace(self.format, numbered=False) if isinstance(self.format, Transformed) else self.format


def with_transform(
    format: TableFormat, evidence: Mapping[str, Evidence], surveyor: Surveyor, where: str, respelled: Collection[str]
) -> TransformStep:
    """The step for a table whose own columns have this evidence."""
    settings, reading = format.settings, surveyor.earlier_reading
    earlier = surveyor.earlier_columns(evidence)
    if not settings.transform:
        gone = (f"{reading.transform.function} is no longer applied (source.transform).",) if reading.transform else ()
        return TransformStep(format, settings, earlier, notes=gone)

    function = UserFunction.find(settings.transform, surveyor.config.code_dir)
    # At predict, source.types holds the types of the model's inputs, which are what the function returns.
    own_types = {name: kind for name, kind in settings.types.items() if name in evidence and surveyor.needs_labels}
    were_given = {column.name: column for column in reading.transform.columns} if reading.transform else earlier
    if not surveyor.needs_labels:  # A stray word is a reject, and does not give the function text for numbers.
        spoilt = (one for name, one in were_given.items() if name in evidence and evidence[name].is_only_text)
        own_types = {one.name: BY_HAND[one.feature.type] for one in spoilt if one.feature.type in BY_HAND}
    named = {name: _AS_TEXT if found.classes and not found.repeated else found for name, found in evidence.items()}
    own = settings.model_copy(update={"types": own_types})
    chooser = ColumnChooser(named, own, were_given, where, (), respelled, surveyor.for_model)
    given = [chooser.column(name) for name in evidence]
    if not surveyor.needs_labels and reading.label in were_given and reading.label not in evidence:
        given.append(were_given[reading.label or ""])  # As nulls, which an unlabelled file gives it too.

    notes, warnings = [*chooser.misfits, *chooser.notes], list(chooser.warnings)
    was = reading.transform
    if reading.columns and (was is None or (was.function, was.code) != (function.reference, function.checksum)):
        change = "has been edited" if was and was.function == function.reference else "is new"
        if surveyor.needs_labels:
            notes.append(
                f"The code of {function.reference} {change}, so every row is converted again (source.transform)."
            )
            # Any value fits a column of text, so one that the function now makes numbers of would stay text.
            earlier = {name: column for name, column in earlier.items() if column.feature.type != "string"}
        else:
            message = f"The code of {function.reference} {change} since the model's data was ingested with it."
            warnings.append(Notice(code=WarningCode.TRANSFORM_CHANGED, message=message))
    made_types = {name: kind for name, kind in settings.types.items() if name not in own_types}
    return TransformStep(
        Transformed.around(format, function=function, given=tuple(given), rejects_left_out=not surveyor.needs_labels),
        settings.model_copy(update={"types": made_types, "nulls": [], "decimal": None, "day_first": None}),
        earlier,
        Transform(function=function.reference, code=function.checksum, columns=tuple(given)),
        tuple(notes),
        tuple(warnings),
    )
