"""Read a source by its recipe: the user's, else the one that the dataset keeps, else a proven guess.

The guesses are imported only where one is made, which spares every later ingest their time.
"""

import contextlib
import difflib
import re
from dataclasses import dataclass, replace

from shardmill.errors import ColumnError, ConfigError, DataError, DoubtError, NoMatchError
from shardmill.schema.recipe import Entry, Recipe
from shardmill.schema.settings import Config, SourceSettings
from shardmill.sources.assemble import BetterRecipeError, assemble
from shardmill.sources.base import Survey
from shardmill.sources.fetch.unpacked import list_source
from shardmill.sources.files.listing import Listing
from shardmill.sources.files.walk import Spread, in_turn
from shardmill.sources.surveyor import Surveyor
from shardmill.sources.unused import check_settings
from shardmill.storage.manifest import Manifest

_SPATIAL = ("detection", "segmentation")
_MOST_HEADERS = 100


@dataclass(frozen=True)
class Draft:
    """A guessed recipe, which is proven if there are no `doubts`, and what the source holds if it is read so."""

    recipe: Recipe
    doubts: tuple[str, ...]
    notes: tuple[str, ...]
    survey: Survey | None


def listed(
    location: str, config: Config, settle_seconds: float = 0, earlier: Manifest | None = None, spread: Spread = in_turn
) -> Listing:
    """List a source. Its archives are unpacked, unless the recipe reads them where they lie."""
    return list_source(
        location, config, settle_seconds, lambda archives: _is_read_in_place(archives, config, earlier), spread
    )


def survey_source(listing: Listing, surveyor: Surveyor) -> Survey:
    """What the source holds, with warnings of the settings that were not read."""
    survey = _surveyed(listing, replace(surveyor, label=surveyor.config.source.label))
    before = surveyor.earlier and surveyor.earlier.recipe
    if before and survey.recipe and (before != survey.recipe or surveyor.config.ingest.guess_again):
        survey = replace(survey, change=_difference(before, survey.recipe))
    return replace(survey, warnings=(*survey.warnings, *check_settings(survey, surveyor)))


def survey_input(listing: Listing, surveyor: Surveyor, format: str | None, trained_by: Recipe | None = None) -> Survey:
    """What input for a model holds. It needs no labels, so nothing has to be proven.

    If the guess fails, the recipe that the model was `trained_by` may find the columns, in the files' paths or by their
    order.
    """
    try:
        return _as_guessed(listing, surveyor, format)
    except (ConfigError, DataError):
        try:
            entries = _for_input(trained_by, listing, surveyor) if trained_by else ()
            if entries and not (survey := assemble(Recipe(read=entries), listing, surveyor)).skipped:
                return survey
        except DoubtError:  # The recipe has found the columns, so this is what is left to settle.
            raise
        except (ConfigError, DataError):
            pass
        raise


def _as_guessed(listing: Listing, surveyor: Surveyor, format: str | None) -> Survey:
    from shardmill.sources.guess.layouts import guess_recipe

    return assemble(Recipe(read=tuple(guess_recipe(listing, surveyor, format).entries)), listing, surveyor)


def _for_input(recipe: Recipe, listing: Listing, surveyor: Surveyor) -> tuple[Entry, ...]:
    """A recipe's entries, for files that have no label and any name. There are none if it cannot be for this input."""
    first, *others = recipe.read
    if not others and (first.columns or first.line):
        return () if _has_header(first, listing, surveyor) else (first.changed(files=[*first.patterns, "**/*"]),)
    return () if listing.single else tuple(map(_with_or_without_label, recipe.read))


def _has_header(entry: Entry, listing: Listing, surveyor: Surveyor) -> bool:
    """Whether the input names one of the entry's columns. Their order then says nothing."""
    from shardmill.sources.guess.census import Census
    from shardmill.sources.guess.keyed import first_rows

    census, headed = Census(listing, surveyor, "table"), Entry.of("table", "*").changed(header=True)
    for file in census.sample(census.groups, _MOST_HEADERS):
        with contextlib.suppress(ConfigError, DataError):
            frame = first_rows(census, headed, file)
            if frame and not set(map(str.casefold, frame.columns)).isdisjoint(map(str.casefold, entry.columns)):
                return True
    return False


def _with_or_without_label(entry: Entry) -> Entry:
    shorter = (re.sub(r"\{(label|split)\b[^}]*\}/", "", pattern) for pattern in entry.patterns)
    return entry.changed(files=list(dict.fromkeys([*entry.patterns, *shorter])))


def input_format(listing: Listing, surveyor: Surveyor) -> str | None:
    """The format that input for a model seems to have, if any."""
    from shardmill.sources.guess.layouts import format_of_input

    try:
        return format_of_input(listing, surveyor)
    except DataError:
        return None


def draft_for(listing: Listing, surveyor: Surveyor, format: str | None = None) -> Draft:
    """The best guess, and the source as it reads it. A draft that cannot be read has that as a doubt."""
    from shardmill.sources.guess.layouts import guess_recipe

    source = surveyor.config.source
    surveyor = replace(surveyor, label=surveyor.label or source.label)
    guess = guess_recipe(listing, surveyor, source.format or format)
    recipe = Recipe(read=tuple(guess.entries), label=guess.label or source.label)
    try:
        survey = assemble(recipe, listing, surveyor)
    except (ConfigError, DataError) as error:
        if not guess.doubts:
            raise
        if isinstance(error, BetterRecipeError):
            return Draft(error.args[1], (*guess.doubts, error.args[0]), (), None)
        return Draft(recipe, (*guess.doubts, f"The draft needs an edit before it works: {error}"), (), None)
    survey = replace(survey, notes=(*guess.notes, *survey.notes))
    return Draft(survey.recipe or recipe, tuple(guess.doubts), survey.notes, survey)


def _is_read_in_place(archives: Listing, config: Config, earlier: Manifest | None) -> bool:
    """Whether a source of archives is read as it is, and not unpacked."""
    recipe = Recipe(read=tuple(config.source.read)) if config.source.read else _standing(config, earlier)
    if recipe:
        whole = recipe.read[0].reader == "file" and earlier and (earlier.settings.source.format or "") == "files"
        return recipe.read[0].reader == "webdataset" or bool(whole and not archives.single)
    if format := (config.source.format or "").lower():
        return format == "webdataset" or (format == "files" and not archives.single)
    from shardmill.sources.guess.sidecars import is_webdataset

    return is_webdataset(archives, config)


def _surveyed(listing: Listing, surveyor: Surveyor) -> Survey:
    config, earlier = surveyor.config, surveyor.earlier
    source, standing = config.source, _standing(config, earlier)
    if source.read and config.ingest.guess_again:
        raise ConfigError(
            "source.read holds a recipe, so nothing is guessed. `shardmill init --force` writes a new one."
        )
    if source.read and not (standing and standing.read == tuple(source.read)):
        return assemble(Recipe(read=tuple(source.read), label=source.label), listing, surveyor)
    if not (earlier and standing):
        return _proven(listing, surveyor)
    was = earlier.settings
    same_label = was.source.label == source.label
    try:
        recipe = standing if same_label else Recipe(read=standing.read, label=source.label)
        return assemble(recipe, listing, replace(surveyor, settled=same_label))
    except ColumnError:  # A setting that is new may name a column of a table that the recipe skips.
        roles = [
            (one.source.label, one.source.id, one.split.group, one.split.column, one.split.time)
            for one in (was, config)
        ]
        if source.read or roles[0] == roles[1]:
            raise
    except NoMatchError as error:
        if source.read:
            raise
        if earlier.source == listing.location:
            raise NoMatchError(f"{error} If the source has a new layout, ingest it with --guess-again.") from None
    return _proven(listing, surveyor)


def _standing(config: Config, earlier: Manifest | None) -> Recipe | None:
    """The dataset's recipe, unless the user asks for a new guess, or has changed what the guess went by."""
    if earlier is None or config.ingest.guess_again:
        return None
    return earlier.recipe if config.source.read or not _has_new_hint(config.source, earlier.settings.source) else None


def _has_new_hint(now: SourceSettings, was: SourceSettings) -> bool:
    """A hint that is merely taken away asks for nothing."""
    hints = [
        (one.format, one.labels, one.url_column, bool(one.shape), one.task in _SPATIAL and one.task)
        for one in (now, was)
    ]
    return now.splits != was.splits or any(new and new != old for new, old in zip(*hints, strict=True))


def _as_before(listing: Listing, surveyor: Surveyor) -> Draft | None:
    """For a dataset that has no recipe yet: the guess in its last format and with its label, if that still fits."""
    config, earlier = surveyor.config, surveyor.earlier
    if not earlier or earlier.recipe or config.ingest.guess_again or earlier.source != listing.location:
        return None
    now, was = config.source, earlier.settings.source
    if now.label != was.label or _has_new_hint(now, was):
        return None
    draft = draft_for(listing, replace(surveyor, label=now.label or earlier.reading.label), earlier.format)
    if not draft.doubts and draft.survey and len(draft.survey.skipped) + len(listing.skipped) >= earlier.skipped:
        return draft
    afresh = draft_for(listing, surveyor)
    if not (draft.doubts or afresh.doubts):
        return draft
    return replace(afresh, doubts=afresh.doubts or ("The last version was read another way than the draft says.",))


def _proven(listing: Listing, surveyor: Surveyor) -> Survey:
    draft = _as_before(listing, surveyor) or draft_for(listing, surveyor)
    if draft.doubts or draft.survey is None:
        raise ConfigError(
            "\n".join(
                [
                    f"Nothing is converted, since it is not certain how to read {listing.location}:",
                    *(f"- {doubt}" for doubt in draft.doubts),
                    "Check this draft, and put it into shardmill.toml. `shardmill init` writes it there too.",
                    "",
                    draft.recipe.as_toml(),
                ]
            )
        )
    return draft.survey


def _difference(before: Recipe, now: Recipe) -> str:
    if before == now:
        return "The recipe is the same as before."
    old, new = (recipe.as_toml().split("\n")[1:] for recipe in (before, now))
    lines = [line for line in difflib.ndiff(old, new) if not line.startswith("?") and line.strip(" +-")]
    return "\n".join(["The recipe has changed:", *lines])
