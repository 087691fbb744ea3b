"""Open raw input for a model: fetch it, survey it as its training data was, and cut it into pieces."""

import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from shardmill.config.load import validated
from shardmill.config.resolve import cache_dir
from shardmill.errors import ColumnError, ConfigError, DataError
from shardmill.inference.items import InputItems, Needs, missing_column
from shardmill.inference.pieces import NO_ITEMS, InputOrigin, Piece, read_pieces
from shardmill.inference.spelling import source_for_input
from shardmill.modalities.registry import modality_of
from shardmill.schema.names import is_named_as_id
from shardmill.schema.notice import Notice, WarningCode
from shardmill.schema.secrets import is_http, without_secrets
from shardmill.schema.settings import Config, is_code_reference
from shardmill.sources.base import Problem, Survey
from shardmill.sources.columns.chooser import BY_HAND
from shardmill.sources.fetch.databases.snapshot import database_at
from shardmill.sources.fetch.links.downloads import download_links, downloading_into, run_on_threads, without_failed
from shardmill.sources.fetch.locate import download_url, fetch
from shardmill.sources.files.listing import Listing, waited_for
from shardmill.sources.files.selection import FITS_NO_ENTRY
from shardmill.sources.media.whole_files import FileReader
from shardmill.sources.parts import batched, printable, some_of
from shardmill.sources.recipe import input_format, listed, survey_input
from shardmill.sources.surveyor import Surveyor
from shardmill.sources.tables.encode.reader import TableReader
from shardmill.storage.local import explained
from shardmill.storage.locations import open_folder

_MOST_WAITS = 3
_UNLIKE = "is unlike the files beside it, so name it as an input of its own"
_BEAR_ON_ANSWERS = (WarningCode.TRANSFORM_CHANGED, WarningCode.DECIMAL_MARK, WarningCode.UNLISTED_FILES)


def names_of(inputs: Sequence[str | Listing]) -> list[str]:
    """What the answers call each input. URLs that differ in their queries alone end in # and their place."""
    locations = [one if isinstance(one, str) else one.location for one in inputs]
    names = [without_secrets(location) if is_http(location) else location for location in locations]
    uses = Counter(name for name, _ in set(zip(names, locations, strict=True)))
    return [f"{name}#{place}" if uses[name] > 1 else name for place, name in enumerate(names, 1)]


def source_at(location: str, config: Config) -> dict[str, str | None]:
    """The [source] settings that say where an input lies."""
    if config.predict.query and not database_at(location):
        raise ConfigError(f"--query is for a database, and {names_of([location])[0]} is none.")
    return {"uri": location, "query": config.predict.query}


def scratch_in_cache(config: Config) -> "tempfile.TemporaryDirectory[str]":
    """A temporary folder on the cache's disk, which may have more room than the system's."""
    home = Path(cache_dir(config), "predictions")
    with explained("write", str(home)):
        home.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(dir=home)


def open_each(
    inputs: Sequence[str | Listing], needs: Needs, config: Config, surveyor: Callable[..., Surveyor] = Surveyor
) -> Iterator["RawInput | Problem"]:
    """Several inputs, surveyed. One of several that cannot be read is a reject, and no error."""
    for given, name in zip(inputs, names_of(inputs), strict=True):
        try:
            yield RawInput(given, name, needs, config, surveyor, is_alone=len(inputs) == 1)
        except (DataError, ConfigError) as error:
            if len(inputs) == 1:
                raise
            yield Problem(printable(name), str(error))


def unfilled(inputs: Iterable["RawInput"], filled: set[str]) -> Iterator[Problem]:
    """A reject for each of several inputs that gave nothing. Unlike a folder's other files, it was asked for."""
    for raw in inputs:
        if not (raw.origin.is_alone or raw.origin.name in filled or raw.has_rejects):
            yield Problem(printable(raw.origin.name), NO_ITEMS)


def read_each(
    inputs: Sequence[str | Listing], needs: Needs, config: Config, note: Callable[[list[Notice]], None]
) -> Iterator[InputItems | Problem]:
    """The items of several inputs, read in this process. `note` is given the doubts about each input."""
    for raw in open_each(inputs, needs, config):
        if isinstance(raw, Problem):
            yield raw
            continue
        note(raw.warnings)
        yield from read_pieces(raw.pieces(), needs, filled := set[str]())
        yield from unfilled([raw], filled)


class RawInput:
    """A file, a folder, a glob or a URL to predict on, or files in memory."""

    def __init__(
        self,
        given: str | Listing,
        name: str,
        needs: Needs,
        config: Config,
        surveyor: Callable[..., Surveyor],
        is_alone: bool,
    ) -> None:
        self._given, self._name, self._card, self._needs = given, name, needs.card, needs
        self._listing, self._survey = self._open(config, surveyor)
        self.folder, self.has_links = self._listing.folder, bool(self._survey.links)
        self.has_rejects = any(problem.reason for problem in self._survey.problems)
        self.origin = self._origin(is_alone)

    @property
    def first_file(self) -> str | None:
        """The path of one of its files."""
        return next((file.path for file in self._listing.files), None)

    @property
    def files(self) -> int | None:
        """How many items it has, if each is a file."""
        return len(self._survey.parts) if isinstance(self._survey.reader, FileReader) else None

    @property
    def warnings(self) -> list[Notice]:
        """The doubts about how its values are read."""
        return [notice for notice in self._survey.warnings if notice.code in _BEAR_ON_ANSWERS]

    def pieces(self) -> Iterator[Piece | Problem]:
        """What is known to be unreadable, and then the rest, in pieces of some megabytes."""
        survey, parts = self._survey, iter(self._survey.parts)
        yield from (one._replace(reason=_UNLIKE) if one.reason == FITS_NO_ENTRY else one for one in survey.problems)
        yield from (Problem(printable(path), "is still arriving") for path in self._listing.arriving)
        for run in batched([part.weight for part in survey.parts]):
            some = tuple(islice(parts, len(run)))
            yield Piece(self.origin, survey.reader, some, survey.layout, survey.reading, self._needs.text_column)

    def _open(self, config: Config, surveyor: Callable[..., Surveyor]) -> tuple[Listing, Survey]:
        card, modality = self._card, modality_of(self._card.layout)
        values = config.model_dump(exclude_unset=True, exclude={"split", "predict"})
        given = values.get("source", {})
        source = source_for_input(card, self._needs.version.recipe, given)
        values |= {"source": source, **card.settings.model_dump(include={"image", "audio"})}
        if card.scaling == "pad":  # Boxes and masks are given at a photo's own size, which shrinking would forget.
            values["image"]["size"] = None
        listing = self._given if isinstance(self._given, Listing) else self._listed(self._given, values, config)
        looking = surveyor(
            config=validated(values),
            earlier_reading=card.reading_for_input(),
            known_statistics={} if "decimal" in given else self._needs.version.statistics,
            needs_labels=False,
            for_model=True,
            most_rows=self._needs.most_rows,
            padded=self._needs.padded,
        )
        detected = input_format(listing, looking)
        format: str | None = modality.format_to_predict(card.format, detected)
        source["types"] = types = {
            name: BY_HAND[f.type] for name, f in self._needs.columns.items() if f.type in BY_HAND
        }
        names_files = detected == "list" and bool(listing.single or card.beside)
        if card.beside or (modality.free_text and names_files):  # Tables and sidecars beside the files count too.
            format = None
        if self._is_for_own_class(given.get("format"), detected):
            format = card.format
        elif modality.free_text and not names_files and (column := self._text_column(listing, looking)):
            format, self._needs = "table", replace(self._needs, text_column=column)
            types[column] = "string"
            source |= {} if card.beside else {"nulls": []}
        survey = self._surveyed(listing, replace(looking, config=validated(values)), format)
        if isinstance(survey.reader, TableReader):
            id_name = self._needs.id_among([column.name for column in survey.reading.columns])
            survey = replace(survey, reader=replace(survey.reader, written_id=id_name))
        self._needs.check_kind(survey.layout, self._name)
        self._needs.check_files(survey.lacking)
        if survey.links and listing is self._given and listing.sealed:
            raise DataError(f"{self._name} holds links, and none is fetched. Send the files themselves.")
        return listing, self._downloaded(survey, config) if survey.links else survey

    def _surveyed(self, listing: Listing, looking: Surveyor, format: str | None) -> Survey:
        recipe = self._needs.version.recipe if self._card.beside or format == "table" else None
        try:
            return survey_input(listing, looking, format, recipe)
        except ColumnError as error:
            raise missing_column(error) from None

    def _is_for_own_class(self, asked: str | None, detected: str | None) -> bool:
        """Whether the user's `Source`, which read the training data, reads this input too.

        A table may be what that class reads or what it gives, and the wrong one would be answered all the same.
        """
        own = self._card.format
        if not is_code_reference(own) or isinstance(self._given, Listing):
            return False
        if asked is None and detected == "table":
            raise ConfigError(
                f"The training data was read by {own}. If {self._name} is to go through that class too, pass "
                f"--set source.format={own}. If it has the columns that the class gives, --set source.format=table."
            )
        return asked in (None, own)

    def _listed(self, location: str, values: dict[str, Any], config: Config) -> Listing:
        values["source"] |= source_at(location, config)
        if is_http(location) or database_at(location):
            self._cache = scratch_in_cache(config)  # Apart from the source's files, for as long as this input lives.
            values["cache"] = {"dir": self._cache.name}
        settings = validated(values)
        if is_http(location):
            return listed(download_url(location, None, settings), settings)
        listing = listed(place := fetch(settings), settings, self._needs.settle_seconds)
        for turn in range(_MOST_WAITS):  # Once, and then for as long as there is nothing else to score.
            if (turn and len(listing.files)) or not waited_for(listing):
                break
            listing = listed(place, settings, listing.settle_seconds)
        if listing.waiting and not len(listing.files):
            raise DataError(f"{self._name} is still arriving: it has changed within deploy.settle_seconds.")
        return listing

    def _text_column(self, listing: Listing, looking: Surveyor) -> str | None:
        """For a model of texts, the column that has them, if the input is a table and no document."""
        if not all(self._needs.is_table(file.path) for file in listing.files):
            return None
        columns = survey_input(listing, looking, "table").reading.columns
        beside = {one.name for one in self._card.reading.columns if one.feature != self._card.layout.body[0]}
        others = [one for one in columns if one.name not in beside]
        texts = [one.name for one in others if one.feature.type == "string" and not is_named_as_id(one.name)]
        named = [one.name for one in others if one.name.casefold() == self._card.layout.body[0].name.casefold()]
        if len(found := named or texts) != 1:
            raise DataError(
                f"{self._name} is a table, and a model of texts needs one column of them. Call it "
                f"{self._card.layout.body[0].name}. Its columns are: {some_of([one.name for one in columns], 20)}."
            )
        return found[0]

    def _downloaded(self, survey: Survey, config: Config) -> Survey:
        """The images of a table's links lie in a temporary folder for as long as this input lives."""
        self._downloads = tempfile.TemporaryDirectory(prefix="shardmill-links-")
        survey = downloading_into(open_folder(self._downloads.name), survey)
        return without_failed(survey, download_links(survey, survey.parts, config, run_on_threads))

    def _origin(self, is_alone: bool) -> InputOrigin:
        name, own_file = self._name, None
        if self._listing.single:  # A file that the table names lies beside it.
            folder, own_file = os.path.dirname(name), next(iter(self._listing.files)).name
        else:
            folder = "" if self._listing is self._given else self.folder.url() if "*" in name else name
        return InputOrigin(name, printable(folder), own_file, self.has_links, is_alone)
