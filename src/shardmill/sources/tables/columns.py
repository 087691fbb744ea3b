"""Choose how each column is read, from the evidence, the settings and the dataset's last version."""

from collections.abc import Mapping

from shardmill.errors import ConfigError
from shardmill.schema.features import Feature, ValueType
from shardmill.schema.names import find_column
from shardmill.schema.reading import Column
from shardmill.schema.settings import SourceSettings
from shardmill.sources.tables import dates
from shardmill.sources.tables.evidence import ALWAYS_NULL, MAYBE_NULL, Evidence

_PREFERRED: tuple[ValueType, ...] = ("bool", "int64", "float", "float32", "float64", "timestamp", "string", "bytes")
_BY_HAND: dict[str, tuple[ValueType, ...]] = {
    "int": ("int64",),
    "float": ("float", "float32", "float64"),
    "string": ("string",),
    "bool": ("bool",),
    "date": ("timestamp",),
}
_POINT = ("point", "grouped_point", "comma", "grouped_comma", "either")
_COMMA = ("comma", "grouped_comma", "point", "grouped_point", "either")


def null_words(settings: SourceSettings) -> tuple[str, ...]:
    return (*ALWAYS_NULL, *MAYBE_NULL) if settings.nulls is None else tuple(settings.nulls)


class ColumnChooser:
    def __init__(
        self, evidence: Mapping[str, Evidence], settings: SourceSettings, earlier: Mapping[str, Column], where: str
    ) -> None:
        self._evidence, self._settings, self._earlier, self._where = evidence, settings, earlier, where
        self.by_hand = {
            find_column(name, list(evidence), "source.types", where): kind for name, kind in settings.types.items()
        }
        self.notes: list[str] = []
        self.misfits: list[str] = []
        self.decimal = settings.decimal or self._agreed({".": _POINT[:2], ",": _COMMA[:2]})
        self._day_order = self._agreed({style: (style,) for style in dates.STYLES[1:]})
        if settings.day_first is not None:
            self._day_order = "day_first" if settings.day_first else "month_first"
        typed = [found for found in evidence.values() if found.fits and found.fits != {"string"}]
        self._null_elsewhere = {word for found in typed for word in found.null_words}

    def _agreed(self, options: Mapping[str, tuple[str, ...]]) -> str | None:
        """The one option that the columns which fit only one agree on."""
        votes = set()
        for found in self._evidence.values():
            styles = {fit.partition("/")[2] for fit in found.fits or ()}
            fitting = [option for option, its in options.items() if styles & set(its)]
            votes |= set(fitting) if len(fitting) == 1 else set()
        return votes.pop() if len(votes) == 1 else None

    def column(self, name: str) -> Column:
        found, earlier = self._evidence[name], self._earlier.get(name)
        kinds: tuple[ValueType, ...] = _BY_HAND.get(self.by_hand.get(name, ""), _PREFERRED)
        if earlier and not earlier.empty and earlier.feature.type in kinds:
            kinds = (earlier.feature.type, *kinds)  # A column keeps its type for as long as its cells fit.
        elif found.fits is None and name not in self.by_hand:
            kinds = ("string",)
        kind, style, checked = self._reading(name, kinds, found, earlier)
        nulls = self._nulls(name, kind, found, earlier)
        not_nulls = tuple(sorted({*found.null_words, *(earlier.not_nulls if earlier else ())} - {"", *nulls}))
        repeated = found.repeated or bool(earlier and earlier.feature.repeated)
        if found.misfit and kind == "string" and name not in self.by_hand:
            self.misfits.append(
                f"{name} is text because of cells like {found.misfit!r}. To reject those rows and keep numbers, "
                f'set source.types.{name}="float".'
            )
        if found.loses_nanoseconds and kind == "timestamp":
            self.notes.append(f'{name} is cut to whole microseconds (source.types.{name}="string" keeps all).')
        feature = Feature(name=name, type=kind, repeated=repeated)
        empty = found.fits is None and (earlier is None or earlier.empty)
        return Column(
            name=name, feature=feature, style=style, nulls=nulls, not_nulls=not_nulls, checked=checked, empty=empty
        )

    def _reading(
        self, name: str, kinds: tuple[ValueType, ...], found: Evidence, earlier: Column | None
    ) -> tuple[ValueType, str, bool]:
        fits = found.fits
        number_styles = self._number_styles(name, fits, earlier)
        for kind in kinds:
            if fits is None or kind in fits:
                return kind, "point" if kind != "timestamp" else "unambiguous", True
            styles = self._date_styles(name, fits, earlier) if kind == "timestamp" else number_styles
            if style := next((style for style in styles if f"{kind}/{style}" in fits), None):
                return kind, style, True
        if name not in self.by_hand:
            raise ConfigError(f"{name} holds both numbers and bytes in {self._where}. Ingest those files apart.")
        loose = "grouped_comma" if self.decimal == "," else "grouped_point" if self.decimal else "point"
        kind = _BY_HAND[self.by_hand[name]][-1]
        return kind, self._day_order or "unambiguous" if kind == "timestamp" else loose, False

    def _number_styles(self, name: str, fits: frozenset[str] | None, earlier: Column | None) -> tuple[str, ...]:
        """The styles of one decimal mark only: 1.234 must not be an integer just because it could be."""
        styles = {fit.partition("/")[2] for fit in fits or ()}
        decimal = self.decimal or (earlier and {"comma": ",", "grouped_point": "."}.get(earlier.style))
        if not decimal and "point" not in styles and "grouped_point" in styles and styles & set(_COMMA[:2]):
            if self.by_hand.get(name) != "string" and not _only_spaces_group(fits):
                raise ConfigError(
                    f"In {self._where}, {name} has numbers like 1,234, which may be above a thousand or just above "
                    'one. Set source.decimal to "." or ",".'
                )
        order = _COMMA if decimal == "," else _POINT
        if self._settings.decimal:
            return order[:2] if styles & set(order[:2]) or "point" not in styles else ("point",)
        return next((some for some in (order[:2], order[2:4]) if styles & set(some)), order[4:])

    def _date_styles(self, name: str, fits: frozenset[str], earlier: Column | None) -> tuple[str, ...]:
        fitting = tuple(style for style in dates.STYLES if f"timestamp/{style}" in fits)
        if "unambiguous" in fitting:
            return ("unambiguous",)
        order = self._day_order or (earlier.style if earlier and earlier.style in fitting else None)
        if self._settings.day_first is not None and fitting and order not in fitting:
            raise ConfigError(f"In {self._where}, the dates of {name} do not agree with source.day_first.")
        if len(fitting) == 2 and order is None:
            raise ConfigError(
                f"In {self._where}, {name} has dates like 01/02/2024, which may be in January or in February. "
                f'Set source.day_first to true or false, or keep the text with source.types.{name}="string".'
            )
        return (order,) if order and len(fitting) == 2 else fitting

    def _nulls(self, name: str, kind: ValueType, found: Evidence, earlier: Column | None) -> tuple[str, ...]:
        if kind != "string" or self._settings.nulls is not None:
            return null_words(self._settings)
        numeric = found.fits is None or len(found.fits) > 1  # Ids kept as text, or no value at all.
        doubtful = found.null_words & set(MAYBE_NULL)
        nulls = {word for word in doubtful if numeric or word == "NA" or word in self._null_elsewhere}
        nulls -= {"NA"} if found.has_codes else set()
        if earlier and earlier.feature.type == "string":  # What a word meant before, it means still.
            nulls = (nulls | (set(earlier.nulls) & set(MAYBE_NULL))) - set(earlier.not_nulls)
        if doubtful - nulls:
            self.notes.append(
                f"In {name}, {', '.join(sorted(doubtful - nulls))} is a value, not a null (source.nulls)."
            )
        if words := sorted(found.null_words & {*ALWAYS_NULL, *nulls}):
            self.notes.append(f"In {name}, {', '.join(words)} is a null, not a value (source.nulls).")
        return (*ALWAYS_NULL, *sorted(nulls))


def _only_spaces_group(fits: frozenset[str] | None) -> bool:
    """Whole numbers in both styles, such as 1 234, mean the same in both."""
    return fits is not None and {"int64/grouped_point", "int64/grouped_comma"} <= fits
