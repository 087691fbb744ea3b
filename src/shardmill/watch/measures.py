"""The figures of an item that are compared with those of the records that a model learnt from."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.models.card import Card
from shardmill.models.profile import Input, words_in
from shardmill.records.arrays import whole
from shardmill.sources.columns.arrow_types import is_text
from shardmill.targets.registry import trainable_target_of

_MOST_CATEGORIES = 50
_EVERY_PIXEL = 4
"""Of the rows and of the columns of a picture, every fourth is looked at."""


class Measure(NamedTuple):
    """A figure that each item has: a number, or with `categories` the place of one among them.

    One that `is_learnt` comes out otherwise on the train records than on any others, as the model's confidence does.
    """

    subject: str
    categories: tuple[str, ...] = ()
    is_learnt: bool = False


Measures = dict[Measure, np.ndarray]

FEATURES = Measure("the content", is_learnt=True)
"""A backbone's features, of which each item has a whole row."""


class Measurer:
    """Measures the items of one model."""

    def __init__(self, card: Card) -> None:
        self._card, self._target = card, trainable_target_of(card)
        dates = {feature.name for feature in card.layout.body if feature.type == "timestamp"}  # Time always moves on.
        self._columns = [one for one in card.profile.inputs if one.name not in dates]
        self._known = {one.name: pa.array(_known_of(one), pa.large_string()) for one in self._columns}
        self._categories = {
            one.name: (*(repr(value) if value else "empty" for value in _known_of(one)), "a rare or new value")
            for one in self._columns
            if one.role == "category"
        }

    def of_inputs(self, table: pa.Table, batch: Mapping[str, np.ndarray]) -> Measures:
        """The measures of some items' columns, and of their decoded files if the `batch` has those."""
        found: Measures = {}
        names = set(table.column_names)
        for learnt in self._columns:
            if learnt.name in names:
                found |= self._of_column(whole(table[learnt.name]), learnt)
        for name, subject in self._card.inputs.files.items():
            if name in batch and subject in _OF_FILES:
                found |= _OF_FILES[subject](batch[name], name)
        return found

    def of_answers(self, outputs: Any) -> Measures:
        """The measures of some answers, by the model's own threshold, whichever one the answers are given by."""
        found: Measures = {}
        for subject, values in self._target.watched(outputs).items():
            are_classes = values.dtype.kind == "i"
            # The last digits depend on the size of a batch, and must not move a common value into another bin.
            found[Measure(subject, self._card.classes * are_classes, True)] = (
                values if are_classes else _rounded(values)
            )
        return found

    def _of_column(self, column: pa.Array, learnt: Input) -> Measures:
        name, known = learnt.name, self._known[learnt.name]
        if learnt.role == "number":
            values = (column.flatten() if learnt.width else column).to_numpy(zero_copy_only=False)
            with np.errstate(over="ignore"):
                if learnt.width:
                    return {Measure(f"the mean of {name}"): values.reshape(len(column), -1).mean(1, np.float32)}
                return {Measure(name): values.astype(np.float32)}
        if not is_text(column.type):
            return {}
        texts = column.fill_null("") if column.null_count else column
        if learnt.role == "category":
            places = pc.index_in(texts, known).fill_null(len(known)).to_numpy()
            return {Measure(name, self._categories[name]): places}
        words, rows = words_in(texts)
        is_known = pc.is_in(words, known).to_numpy(zero_copy_only=False)
        counts, of_known = (np.bincount(rows.to_numpy(), weights, len(texts)) for weights in (None, is_known))
        return {
            Measure(f"the length of {name}"): pc.utf8_length(texts).to_numpy().astype(np.float32),
            Measure(f"the share of known words in {name}", is_learnt=True): of_known / np.maximum(counts, 1),
        }


def _known_of(learnt: Input) -> tuple[str, ...]:
    if learnt.role == "words":
        return tuple(term for term in learnt.vocabulary if " " not in term)
    return learnt.vocabulary[:_MOST_CATEGORIES]


def _of_pixels(images: np.ndarray, name: str) -> Measures:
    pixels = images[:, ::_EVERY_PIXEL, ::_EVERY_PIXEL].astype(np.float32)
    figures = {"brightness": pixels.mean(axis=(1, 2, 3)), "contrast": pixels.mean(axis=3).std(axis=(1, 2))}
    figures["colour"] = np.ptp(pixels, axis=3).mean(axis=(1, 2))
    return {Measure(f"the {figure} of {name}"): _rounded(values) for figure, values in figures.items()}


def _of_samples(sounds: np.ndarray, name: str) -> Measures:
    crossings = (np.diff(np.signbit(sounds), axis=1)).mean(axis=1)
    figures = {"loudness": sounds.std(axis=1), "rate of zero crossings": crossings}
    return {Measure(f"the {figure} of {name}"): _rounded(values) for figure, values in figures.items()}


_OF_FILES = {"images": _of_pixels, "recordings": _of_samples}


def _rounded(values: np.ndarray) -> np.ndarray:
    """The values, rounded to twelve binary digits."""
    fractions, exponents = np.frexp(values)
    return np.asarray(np.ldexp(np.round(fractions * 4096) / 4096, exponents), np.float32)


def end_to_end(some: list[Measures]) -> Measures:
    """The measures of several batches, as those of one."""
    keys = dict.fromkeys(measure for one in some for measure in one)
    return {measure: np.concatenate([one[measure] for one in some if measure in one]) for measure in keys}
