"""Choose how each column is read, from the evidence, the settings and the dataset's last version."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from shardmill.errors import ConfigError, DoubtError
from shardmill.schema.features import Feature, ValueType
from shardmill.schema.names import column_named, find_column
from shardmill.schema.notice import Notice, WarningCode
from shardmill.schema.reading import Column
from shardmill.schema.settings import ColumnType, SourceSettings
from shardmill.sources.columns import dates
from shardmill.sources.columns.evidence import ALWAYS_NULL, APART_FROM_STRAYS, DATES, MAYBE_NULL, Evidence
from shardmill.sources.columns.short_dates import doubt_about

_PREFERRED: tuple[ValueType, ...] = ("bool", "int64", "float", "float32", "float64", "timestamp", "string", "bytes")
_TYPES_OF: dict[str, tuple[ValueType, ...]] = {
    "int": ("int64",),
    "float": ("float", "float32", "float64"),
    "string": ("string",),
    "bool": ("bool",),
    "date": ("timestamp",),
}
BY_HAND: dict[str, ColumnType] = {"string": "string", "bool": "bool", "timestamp": "date"}
"""What `source.types` says for a model's input, by the type of the feature. Any number there may have decimals."""
BY_HAND |= dict.fromkeys(("int64", "float", "float32", "float64"), "float")
_CANNOT_BE_NULL_IN_LIST = ("bool", "int64", "timestamp")
_STYLES_OF_MARK = {".": ("point", "grouped_point"), ",": ("comma", "grouped_comma")}
_MARK_OF_STYLE = {"comma": ",", "grouped_comma": ",", "grouped_point": "."}
_POINT, _COMMA = _STYLES_OF_MARK.values()

Spellings = tuple[tuple[tuple[str, ...], SourceSettings], ...]
"""Where tables are joined, each one's columns with its own settings."""


class _Choice(NamedTuple):
    type: ValueType
    style: str
    checked: bool


def null_words(settings: SourceSettings) -> tuple[str, ...]:
    """The cells that may mean no value, besides empty ones."""
    return (*ALWAYS_NULL, *MAYBE_NULL) if settings.nulls is None else tuple(settings.nulls)


def settings_of(name: str, spellings: Spellings, default: SourceSettings) -> SourceSettings:
    """The settings of the table that a column came from."""
    return next((settings for names, settings in spellings if name in names), default)


def types_by_column(settings: SourceSettings, names: Collection[str]) -> dict[str, ColumnType]:
    """`source.types`, by the exact names of these columns. A key that means none of them stays as it is."""
    return {column_named(wanted, names) or wanted: kind for wanted, kind in settings.types.items()}


def disputed_mark(name: str, written: str, where: str) -> DoubtError:
    """The error for numbers that a model's data would have read in one way, and the rest of its input in the other."""
    return DoubtError(
        f"In {where}, {name} has numbers like 1{written}234, and the input may have another decimal mark than the "
        'training data had. Set source.decimal to the mark that it has here, "." or ",", or give typed numbers.'
    )


def check_own_marks(name: str, found: Evidence, learnt: str | None, where: str) -> None:
    """Refuse 1.234 beside 1,5 in one column, if that would make thousands of what the training data had as decimals."""
    has_both = "either" in found.styles and found.styles.isdisjoint(("point", "comma"))
    if learnt and has_both and {_MARK_OF_STYLE.get(style) for style in found.styles} - {None, learnt}:
        raise disputed_mark(name, learnt, where)


class ColumnChooser:
    """Chooses the readings of one table's columns, which settle each other's doubts, and collects what to tell.

    `misfits` are the notes that say why a known column of numbers is text, and `by_hand` is `source.types` by column.
    The `verbatim` columns stay text, just as it is written. Joined tables, with their `spellings`, are judged apart.
    The `respelled` columns have a plain point, whatever the others have. Input `for_model` may have very few rows, so
    its columns do not overrule what the `earlier` ones tell: where the two disagree about a cell, the user is asked.
    """

    def __init__(
        self,
        evidence: Mapping[str, Evidence],
        settings: SourceSettings,
        earlier: Mapping[str, Column],
        where: str,
        spellings: Spellings = (),
        respelled: Collection[str] = (),
        for_model: bool = False,
    ) -> None:
        self._respelled, self._for_model = respelled, for_model
        self._evidence, self._settings, self._earlier, self._where = evidence, settings, earlier, where
        self.by_hand = {find_column(one, evidence, "source.types", where): kind for one, kind in settings.types.items()}
        self._label = column_named(settings.label, evidence) if for_model else None
        self.verbatim: Collection[str] = ()
        self.notes: list[str] = []
        self.misfits: list[str] = []
        self.warnings: list[Notice] = []
        self._marks = self._votes(_STYLES_OF_MARK)
        self.decimal = settings.decimal or _only(self._marks)
        self._day_order = _only(self._votes({"day_first": ("day_first",), "month_first": ("month_first",)}))
        if settings.day_first is not None:
            self._day_order = "day_first" if settings.day_first else "month_first"
        typed = [found for found in evidence.values() if found.fits and found.fits != {"string"}]
        self._null_elsewhere = {word for found in typed for word in found.null_words}
        self._had_commas = any(one.style in _COMMA for name, one in earlier.items() if name != self._label)
        self._apart: dict[str, ColumnChooser] = {}
        for names, own in spellings:
            some = {name: evidence[name] for name in names if name in evidence}
            chooser = ColumnChooser(some, own.model_copy(update={"types": {}}), earlier, where, for_model=for_model)
            chooser.by_hand, chooser.warnings, chooser._label = self.by_hand, self.warnings, self._label
            chooser.notes, chooser.misfits = self.notes, self.misfits
            self._apart |= dict.fromkeys(some, chooser)

    def _votes(self, options: Mapping[str, tuple[str, ...]]) -> set[str]:
        """The options for which there is a column that fits the styles of no other."""
        fitting = (
            [option for option, styles in options.items() if found.styles & set(styles)]
            for name, found in self._evidence.items()
            if name not in self._respelled and not (self._for_model and _is_typed(found))
        )
        return {some[0] for some in fitting if len(some) == 1}

    def column(self, name: str) -> Column:
        """How a column is read. Its notes are added to the chooser's, so ask once for each."""
        if name in self.verbatim:
            return Column(name=name, feature=Feature(name=name, type="string"))
        if name in self._apart:
            return self._apart[name].column(name)
        found, earlier = self._evidence[name], self._earlier.get(name)
        try:
            choice = self._choose(name, found, earlier)
        except ConfigError:
            if not self._is_strange_to_model(name) or "string" not in (found.fits or ()):
                raise
            choice = _Choice("string", "point", checked=True)  # No answer depends on how its doubts are settled.
        nulls = self._nulls(name, choice.type, found, earlier)
        values = {*found.null_words, *(earlier.not_nulls if earlier else ())} - {"", *nulls}
        repeated = found.repeated or bool(earlier and earlier.feature.repeated)
        self._tell(name, found, choice)
        return Column(
            name=name,
            feature=Feature(name=name, type=choice.type, repeated=repeated),
            style=(choice.type == "string" and self._style_of_times(name, found, earlier)) or choice.style,
            nulls=nulls,
            not_nulls=tuple(sorted(values)),
            checked=choice.checked,
            empty=found.fits is None and (earlier is None or earlier.empty),
        )

    def _style_of_times(self, name: str, found: Evidence, earlier: Column | None) -> str | None:
        """In a column of text, times of day keep the spelling of their first type. Other mixed times are an error."""
        if earlier and earlier.style in dates.TIME_STYLES:
            return earlier.style
        if self._for_model:
            return None
        of_day = sorted(found.time_types & dates.TIME_STYLES.keys(), key=dates.TIME_STYLES.__getitem__)
        if of_day and (len(found.time_types) == 1 or earlier is None or earlier.empty):
            return of_day[0]
        if len(found.time_types) > 1 and name not in self.by_hand:
            as_dates = "" if of_day else f'To read them all as dates, set source.types.{name}="date". '
            raise ConfigError(
                f"In {self._where}, files have {name} as {' and as '.join(sorted(found.time_types, reverse=True))}, so "
                f"one time would be stored in several spellings. {as_dates}Write the files with one type, or set "
                f'source.types.{name}="string" to keep each spelling.'
            )
        return None

    def _is_strange_to_model(self, name: str) -> bool:
        return self._for_model and name not in (*self._earlier, *self.by_hand, self._label)

    def _tell(self, name: str, found: Evidence, choice: _Choice) -> None:
        if (stray := found.misfit or found.no_date) and choice.type == "string" and name not in self.by_hand:
            values, kind = ("numbers", "float") if found.misfit else ("dates", "date")
            message = (
                f"{name} is text because of cells like {stray!r}. To reject those rows and keep {values}, "
                f'set source.types.{name}="{kind}".'
            )
            if name in self._earlier:
                self.misfits.append(message)
            else:
                self.warnings.append(Notice(code=WarningCode.TEXT_AMONG_NUMBERS, message=message))
        if found.loses_nanoseconds and choice.type == "timestamp":
            self.notes.append(f'{name} is cut to whole microseconds (source.types.{name}="string" keeps all).')
        self.notes += [f"{name} {remark}." for remark in sorted(found.remarks)]
        if found.null_in_list and choice.type not in _CANNOT_BE_NULL_IN_LIST:
            filler = "an empty value" if choice.type in ("string", "bytes") else "NaN"
            self.notes.append(f"In {name}, a null inside a list is stored as {filler}.")
        guessed = self.decimal is None and len(self._marks) > 1 and name not in (*self.by_hand, *self._respelled)
        if guessed and choice.type != "string" and _may_be_thousands(found):
            message = (
                f"{name} has numbers like 1.234, beside columns with both decimal marks. They are read as just above "
                f'one. If they are above a thousand, set source.decimal=",", and else source.types.{name}="float".'
            )
            self.warnings.append(Notice(code=WarningCode.DECIMAL_MARK, message=message))

    def _types_to_try(self, name: str, found: Evidence, earlier: Column | None) -> tuple[ValueType, ...]:
        kinds = _TYPES_OF[self.by_hand[name]] if name in self.by_hand else _PREFERRED
        if found.null_in_list and name not in self.by_hand:
            kinds = tuple(kind for kind in kinds if kind not in _CANNOT_BE_NULL_IN_LIST)
        if earlier and not earlier.empty and earlier.feature.type in kinds:
            return (earlier.feature.type, *kinds)  # A column keeps its type for as long as its cells fit.
        return ("string",) if found.fits is None and name not in self.by_hand else kinds

    def _choose(self, name: str, found: Evidence, earlier: Column | None) -> _Choice:
        number_styles = self._number_styles(name, found)

        def styles_of(kind: ValueType) -> tuple[str, ...]:
            return self._date_styles(name, found, earlier) if kind == "timestamp" else number_styles

        for kind in self._types_to_try(name, found, earlier):
            if found.fits is None or kind in found.fits:
                return _Choice(kind, "unambiguous" if kind == "timestamp" else "point", checked=True)
            for style in styles_of(kind):
                if f"{kind}/{style}" in found.fits:
                    return _Choice(kind, style, checked=True)
        if name not in self.by_hand:
            raise ConfigError(f"{name} holds both numbers and bytes in {self._where}. Ingest those files apart.")
        # The user's type does not fit every cell, so the widest reading of it is taken, and the rest are rejects.
        kind = _TYPES_OF[self.by_hand[name]][-1]
        for style in styles_of(kind):
            if f"{APART_FROM_STRAYS}/{style}" in (found.fits or ()):
                return _Choice(kind, style, checked=False)
        return _Choice(kind, self._style_from_elsewhere(name, kind), checked=False)

    def _style_from_elsewhere(self, name: str, kind: ValueType) -> str:
        """For a column whose own cells give none, as where they contradict each other."""
        if kind == "timestamp":
            return self._order_of(name) or "unambiguous"
        mark = None if name in self._respelled else self.decimal or self.learnt_mark(name)
        if name == self._label and mark == "," and not self.decimal:
            raise disputed_mark(name, ".", self._where)
        never_grouped = not self.decimal and name in self._earlier and self._earlier[name].style == "comma"
        if mark and (never_grouped or self._is_disputed(name)):  # Only the user or the column's past makes thousands.
            return _STYLES_OF_MARK[mark][0]
        return _STYLES_OF_MARK[mark][1] if mark else "point"

    def learnt_mark(self, name: str) -> str | None:
        """A column's decimal mark in a model's data, unless the user has set one.

        Whole numbers go by their table, and so does a label whose reading was not kept.
        """
        if not self._for_model or self._settings.decimal:
            return None
        learnt, of_table = self._earlier.get(name), "," if self._had_commas else "."
        if name == self._label and not learnt:
            return of_table
        if not learnt or learnt.empty or BY_HAND.get(learnt.feature.type) != "float" or learnt.style == "either":
            return None
        return _MARK_OF_STYLE.get(learnt.style, of_table if learnt.feature.type == "int64" else ".")

    def _is_disputed(self, name: str) -> bool:
        return self.decimal is not None and self.learnt_mark(name) not in (None, self.decimal)

    def _is_unlike_learnt(self, name: str, written: str) -> bool:
        """Whether 1.234 is in doubt though the input suggests no mark, since the model's data had decimal commas.

        A feature that had points between its thousands keeps them. A label does not: a wrong score would look right.
        """
        if not self._for_model or self.decimal or written != "." or name not in self._earlier:
            return False
        return self._earlier[name].style in (_COMMA if name == self._label else ("comma",))

    def _order_of(self, name: str) -> str | None:
        """The order of day and month for a column that does not show it: by the settings, its table or a model."""
        learnt = self._learnt_order(name)
        if learnt and self._day_order not in (None, learnt):
            raise self._disputed_order(name, "other columns")
        return self._day_order or learnt

    def _learnt_order(self, name: str) -> str | None:
        """A column's order of day and month in a model's data, unless the user has set one."""
        earlier = self._earlier.get(name) if self._for_model and self._settings.day_first is None else None
        return earlier.style if earlier and earlier.style in ("day_first", "month_first") else None

    def _disputed_order(self, name: str, witnesses: str) -> DoubtError:
        return DoubtError(
            f"In {self._where}, {witnesses} have day and month in another order than {name} had in the training "
            "data. Set source.day_first to true if 01/02/2024 is in February, or to false if it is in January."
        )

    def usual_mark(self, name: str) -> str | None:
        """A column's decimal mark, if the settings, the other columns or the last version tell it."""
        earlier = None if name == self._label else self._earlier.get(name)
        return self.decimal or (_MARK_OF_STYLE.get(earlier.style) if earlier else None)

    def _number_styles(self, name: str, found: Evidence) -> tuple[str, ...]:
        """The styles of one decimal mark only: 1.234 must not be an integer just because it could be."""
        if name in self._respelled:
            return ("point",)
        styles, mark = found.styles, self.usual_mark(name)
        check_own_marks(name, found, self.learnt_mark(name), self._where)
        if found.either_way and (self._is_disputed(name) or self._is_unlike_learnt(name, found.either_way[0])):
            raise disputed_mark(name, found.either_way[0], self._where)
        if not mark and _comma_may_be_either(found) and self.by_hand.get(name) != "string":
            raise ConfigError(
                f"In {self._where}, {name} has numbers like 1,234, which may be above a thousand or just above "
                'one. Set source.decimal to "." for the first, or to "," for the second.'
            )
        own, other = (_COMMA, _POINT) if mark == "," else (_POINT, _COMMA)
        if styles & set(own):
            return own
        if self._settings.decimal:  # Programs write 1.5 whatever the user's mark.
            return ("point",) if "point" in styles else own
        return other if styles & set(other) else ("either",)

    def _date_styles(self, name: str, found: Evidence, earlier: Column | None) -> tuple[str, ...]:
        fitting = tuple(style for style in dates.STYLES if style in found.styles)
        is_new = not self._for_model and (earlier is None or earlier.empty)
        if is_new and fitting and (doubt := doubt_about(found.date_fields, self._settings.day_first)):
            raise ConfigError(f'In {self._where}, {name} {doubt}, or keep the text with source.types.{name}="string".')
        if "unambiguous" in fitting:
            return ("unambiguous",)
        if not fitting and DATES in (found.fits or ()) and not self._is_order_given(name):
            raise ConfigError(
                f"In {self._where}, some dates of {name} have the day first, as in 31/01/2024, and others the month, "
                "so one like 01/02/2024 may be in either month. Write them all one way. Or set source.day_first and "
                f'source.types.{name}="date" to reject the others, or source.types.{name}="string" to keep the text.'
            )
        order = self._day_order or (earlier.style if earlier and earlier.style in fitting else None)
        if self._settings.day_first is not None and fitting and order not in fitting:
            raise ConfigError(f"In {self._where}, the dates of {name} do not agree with source.day_first.")
        if len(fitting) < 2:
            if found.either_order and self._learnt_order(name) not in (None, *fitting):
                raise self._disputed_order(name, "some dates")
            return fitting
        if order is None:
            as_text = "" if self._for_model else f', or keep the text with source.types.{name}="string"'
            raise ConfigError(
                f"In {self._where}, {name} has dates like 01/02/2024, which may be in January or in February. Set "
                f"source.day_first to false for January or true for February{as_text}."
            )
        return (self._order_of(name) or order,)

    def _is_order_given(self, name: str) -> bool:
        """Whether dates in the other order are rejects: the user says what the column is, or a model has learnt it."""
        return self._for_model or (name in self.by_hand and self._settings.day_first is not None)

    def _nulls(self, name: str, kind: ValueType, found: Evidence, earlier: Column | None) -> tuple[str, ...]:
        """The cells that mean no value. Only in a column of text is there any doubt."""
        if kind != "string" or self._settings.nulls is not None:
            return null_words(self._settings)
        if self._for_model and earlier and earlier.feature.type == "string":
            return earlier.nulls
        doubtful = found.null_words & set(MAYBE_NULL)
        could_be_typed = found.fits is None or len(found.fits) > 1  # Ids kept as text, or no value at all.
        nulls = set(doubtful if could_be_typed else doubtful & {"NA", *self._null_elsewhere})
        if found.has_codes:
            nulls.discard("NA")
        if earlier and earlier.feature.type == "string":  # What a word meant before, it means still.
            nulls |= set(earlier.nulls) & set(MAYBE_NULL)
            nulls -= set(earlier.not_nulls)
        if values := doubtful - nulls:
            self.notes.append(f"In {name}, {_listed(values)} is a value, not a null (source.nulls).")
        if words := found.null_words & {*ALWAYS_NULL, *nulls}:
            self.notes.append(f"In {name}, {_listed(words)} is a null, not a value (source.nulls).")
        return (*ALWAYS_NULL, *sorted(nulls))


def _only(votes: set[str]) -> str | None:
    return next(iter(votes)) if len(votes) == 1 else None


def _is_typed(found: Evidence) -> bool:
    """Whether numbers came as numbers. Text that fits a plain point fits the grouped style too."""
    return "point" in found.styles and "grouped_point" not in found.styles


def _listed(words: Iterable[str]) -> str:
    return ", ".join(sorted(words))


def _comma_may_be_either(found: Evidence) -> bool:
    """As in 1,234. Whole numbers in both styles, such as 1 234, mean the same in both."""
    in_both = "grouped_point" in found.styles and bool(found.styles & set(_COMMA))
    same = {"int64/grouped_point", "int64/grouped_comma"} <= (found.fits or set())
    return in_both and "point" not in found.styles and not same


def _may_be_thousands(found: Evidence) -> bool:
    """As in 1.234."""
    return {"point", "grouped_comma"} <= found.styles and "comma" not in found.styles
