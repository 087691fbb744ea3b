"""The vectors of tables and texts. They are made of the columns that a model would read, so ids play no part."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer

from shardmill.audit.vectors import PointSpace, Vectors, radius_of, unit_rows
from shardmill.models.profile import Input
from shardmill.records.arrays import whole

_ONE_HOT, _CODE_WIDTH = 24, 8
_TERMS, _TERM_WIDTH, _TERM_SPREAD = 2**18, 256, 8
_WORDS = r"\w+|[^\w\s]"
_MOST_CHARACTERS, _SPELLING_CHARACTERS = 20_000, 400
_SAME_TEXT = radius_of(0.8)
_SAME_ROW = 0.02  # In the spreads of its columns.
_FEWEST_NUMBERS = 4  # With fewer, the rows of a large table lie that near to each other by chance.
_FARTHEST = 1e3


def column_vectors(table: pa.Table, columns: Sequence[Input], embedded: np.ndarray | None = None) -> Vectors:
    """The vectors of some records, from the columns that a profile reads, and from an encoder's features."""
    by_role = {role: [one.name for one in columns if one.role == role] for role in ("number", "category", "words")}
    numbers = [_scaled(whole(table[name])) for name in by_role["number"]]
    blocks = [*numbers, *(_coded(whole(table[name])) for name in by_role["category"])]
    dense = np.hstack(blocks, dtype=np.float32) if blocks else np.empty((len(table), 0), np.float32)
    radius = _SAME_ROW if sum(block.shape[1] for block in numbers) >= _FEWEST_NUMBERS else 0
    if not by_role["words"]:
        origin = f"the columns {', '.join(one.name for one in columns)}"
        return Vectors(dense, origin, lambda: PointSpace(dense, radius, ordinary=1), tabular=True)

    texts = _joined(table, by_role["words"])
    hashing = HashingVectorizer(
        n_features=_TERMS, token_pattern=_WORDS, ngram_range=(1, 2), norm=None, alternate_sign=False, dtype=np.float32
    )
    terms = TfidfTransformer(sublinear_tf=True).fit_transform(hashing.transform(texts))
    shared = terms[:, np.flatnonzero(np.bincount(terms.indices) > 1)]  # A term that occurs once can teach nothing.
    parts = [shared * 6, dense.clip(-5, 5), np.ones((len(table), 1)), *([] if embedded is None else [embedded])]
    inputs = sparse.hstack(parts, "csr", np.float32)
    origin = f"the words of {', '.join(by_role['words'])}" + (", and the other columns" if blocks else "")
    origin += "" if embedded is None else ", with a pretrained encoder's features"
    return Vectors(inputs, origin, lambda: _text_space(texts, terms))


def _scaled(column: pa.Array) -> np.ndarray:
    """Numbers about their median, in spreads that a few wild values do not stretch. Nulls get a column of their own."""
    values = column.flatten() if pa.types.is_nested(column.type) else column
    numbers = values.to_numpy(zero_copy_only=False).astype(np.float64).reshape(len(column), -1)
    missing = ~np.isfinite(numbers)
    numbers[missing] = np.nan
    numbers[:, missing.all(axis=0)] = 0
    low, middle, high = np.nanquantile(numbers, [0.05, 0.5, 0.95], axis=0)
    spread = np.where(high > low, (high - low) / 3.3, np.nanmax(numbers, axis=0) - np.nanmin(numbers, axis=0))
    scaled = np.nan_to_num((numbers - middle) / np.where(spread > 0, spread, 1)).clip(-_FARTHEST, _FARTHEST)
    return np.hstack([scaled, missing.any(axis=1, keepdims=True)] if missing.any() else [scaled], dtype=np.float32)


def _coded(column: pa.Array) -> np.ndarray:
    """A column for each common value. The others have a random code each, so that no two values are the same."""
    ids = pc.dictionary_encode(column.fill_null("")).indices.to_numpy()
    counts = np.bincount(ids)
    common = np.argsort(-counts, kind="stable")[:_ONE_HOT]
    codes = np.zeros((len(counts), len(common) + _CODE_WIDTH * (len(counts) > _ONE_HOT)), np.float32)
    codes[:, len(common) :] = np.random.default_rng(0).normal(size=codes[:, len(common) :].shape)
    codes[common] = np.eye(len(common), codes.shape[1])
    return np.asarray(unit_rows(codes)[ids] * np.float32(0.5**0.5))


def _joined(table: pa.Table, names: Sequence[str]) -> list[str]:
    columns = (pc.utf8_slice_codeunits(table[name].fill_null(""), 0, _MOST_CHARACTERS).to_pylist() for name in names)
    return [" ".join(texts) for texts in zip(*columns, strict=True)]


def _text_space(texts: list[str], terms: Any) -> PointSpace:
    """Texts as points: by their words for copies, and by their spelling for outliers, since most share few words."""
    rng, count = np.random.default_rng(0), _TERMS * _TERM_SPREAD
    signs = rng.choice(np.array([-1, 1], np.float32), count)
    places = rng.integers(_TERM_WIDTH, size=count)
    projection = sparse.csr_matrix((signs, places, np.arange(0, count + 1, _TERM_SPREAD)), (_TERMS, _TERM_WIDTH))
    points = np.empty((len(texts), _TERM_WIDTH), np.float32)
    for start in range(0, len(texts), 50_000):
        points[start : start + 50_000] = unit_rows((terms[start : start + 50_000] @ projection).toarray())
    spelling = HashingVectorizer(analyzer="char_wb", ngram_range=(2, 2), n_features=_TERM_WIDTH, dtype=np.float32)
    apart = spelling.transform([text[:_SPELLING_CHARACTERS] for text in texts]).toarray()
    return PointSpace(points, _SAME_TEXT, apart=apart)
