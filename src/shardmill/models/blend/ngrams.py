"""Texts as TF-IDF: which words, pairs of words and runs of one to five characters each has, and how rare those are.

terms      7    52    9    0    0        Each term's number, once, and 0 for none.
weights  0.2   0.9  0.4    0    0        Those of a text's words have the length 1, as have its characters'.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import pyarrow as pa
from keras import layers, ops
from scipy import sparse

from shardmill.models.inputs import as_tensors, of_like_lengths
from shardmill.models.layers.columns import looked_up
from shardmill.models.layers.sequences import characters_of, following, hashes_of, runs_from, translated, trimmed
from shardmill.models.profile import commonest_terms

_LONGEST_RUN, _CHARACTERS_READ = 5, 1000
_MOST_SPELT = 8_000_000  # Characters in all. With more, words alone do as well, in a tenth of the memory.
_SAMPLE_BYTES = 16 << 20
_MOST_TERMS, _MOST_WEIGHTS = 100_000, 4_000_000  # For each column's words, and for its characters.


class Ngrams:
    """The layers for some columns of text, whose `count` terms are learnt from the train `rows`."""

    def __init__(self, inputs: Mapping[str, Any], rows: Mapping[str, np.ndarray], outputs: int) -> None:
        self._inputs, self.count = dict(inputs), 0
        most = max(1000, min(_MOST_TERMS, _MOST_WEIGHTS // outputs))
        spelt = sum(min(len(text), _CHARACTERS_READ) for name in inputs for text in rows[name])
        blocks = []
        for name, texts in inputs.items():
            sample = rows[name][:: sum(map(len, rows[name])) // _SAMPLE_BYTES + 1]
            blocks.append(self._block(texts, _words(texts, sample, most), sample, most, least=1))
            if spelt <= _MOST_SPELT:
                blocks.append(self._block(texts, _runs(texts, sample), sample, most, least=2))
        self.terms, weights = (ops.concatenate(some, axis=1) for some in zip(*blocks, strict=True))
        self.weights = weights * len(blocks) ** -0.5

    def matrix(self, rows: Mapping[str, np.ndarray]) -> Any:
        """What the layers give for some rows, as a sparse matrix with a column for each term, and a first for none."""
        model, order, parts = keras.Model(self._inputs, [self.terms, self.weights]), [], []
        for some, batch in of_like_lengths({name: rows[name] for name in self._inputs}, list(self._inputs)):
            terms, weights = map(np.asarray, model(as_tensors(batch)))
            starts = np.pad(np.count_nonzero(terms, axis=1).cumsum(), (1, 0))
            parts.append(sparse.csr_matrix((weights[terms > 0], terms[terms > 0], starts), (len(some), self.count + 1)))
            order.append(some)
        return sparse.vstack(parts, "csr")[np.argsort(np.concatenate(order))]

    def _block(self, texts: Any, found: Any, sample: np.ndarray, most: int, least: int) -> tuple[Any, Any]:
        """The terms and weights, of those `found` that at `least` so many texts of the sample have."""
        model = keras.Model(texts, found)
        seen = [np.sort(model(as_tensors(batch)), axis=1) for _, batch in of_like_lengths(sample, ["text"])]
        once = np.concatenate([some[np.diff(some, axis=1, append=0) != 0] for some in seen])
        known, counts = np.unique(once[once != 0], return_counts=True)
        kept = np.argsort(-counts, kind="stable")[: min(most, np.count_nonzero(counts >= least))]
        rarity = np.concatenate([[0], 1 + np.log((len(sample) + 1) / (counts[kept] + 1)), [0]])
        numbers = ops.cast(layers.IntegerLookup(vocabulary=known[kept].tolist() or [1])(found), "int32")
        ranked = trimmed(-ops.sort(-numbers, axis=1))
        terms = ops.where(ops.equal(ranked, following(ranked)), 0, ranked)
        weights = layers.UnitNormalization()(ops.squeeze(looked_up(rarity[:, None], terms), 2))
        start, self.count = self.count, self.count + len(rarity) - 1
        return ops.where(ops.greater(terms, 0), terms + start, 0), weights


def _words(texts: Any, sample: np.ndarray, most: int) -> Any:
    vocabulary = commonest_terms(pa.array(sample, pa.large_binary()).cast(pa.large_string()), most)
    found = layers.TextVectorization(ngrams=2, vocabulary=list(vocabulary) or ["none"])(texts)
    return ops.pad(ops.maximum(found - 1, 0), [[0, 0], [0, 1]])


def _runs(texts: Any, sample: Sequence[bytes] | np.ndarray) -> Any:
    """A hash of each run of characters, in lower case, and with any blank as a space."""
    seen = set().union(*(text.decode()[:_CHARACTERS_READ] for text in sample), " \t\r\n") - {"\0"}
    known = sorted(seen | {other for one in seen for other in (one.upper(), one.lower()) if len(other) == 1})
    table = np.array([0, 1, *(ord(" " if one.isspace() else one.lower()[0]) + 1 for one in known)])
    letters = translated(table, ops.pad(characters_of(texts, known, _CHARACTERS_READ), [[0, 0], [0, 1]]))
    runs = runs_from(ops.pad(letters, [[0, 0], [1, 0]], constant_values=ord(" ") + 1), _LONGEST_RUN)
    return layers.Reshape((-1,))(hashes_of(runs) * ops.cast(ops.greater(runs, 0), "int64"))
