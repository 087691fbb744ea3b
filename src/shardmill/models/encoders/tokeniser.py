"""A published tokeniser, WordPiece or Unigram, as Keras operations on whole numbers.

    text       "Héllo,  Shardmill"
    letters    _hello_,_shardmill      Each character is spelt as the publisher's library spells it alone,
    pieces     6     2 6     4         and a space comes before each word. Every place gets the piece to take
    tokens     _hello _, _shard mill   from there, and the tokens are those on the way from the first place.

So there is no loop over words, and a saved model needs no library of tokenisers.
"""

import json
from typing import Any, NamedTuple

import numpy as np
from keras import layers, ops
from tokenizers import Tokenizer

from shardmill.models.layers.columns import looked_up
from shardmill.models.layers.sequences import (
    at,
    characters_of,
    closed_up,
    following,
    hashes_of,
    places_in,
    runs_from,
    translated,
    trimmed,
)
from shardmill.models.published import not_rebuilt, published_config

_SPACE, _UNKNOWN = 1, 2  # Letters. 0 is none.
_CODE_POINTS = (range(1, 0xD800), range(0xE000, 0x20000), range(0xE0000, 0xE01F0))
_SEPARATOR = "qjq"
_MOST_LETTERS, _CHARACTERS_OF_A_TOKEN = 4, 16
_LOOKAHEAD = 32  # Letters. The best ways through a longer word have met again by then.
_UNKNOWN_PENALTY, _NEVER = 10, -1e9


class _Steps(NamedTuple):
    """For each place, the token that starts there, and the place after it."""

    tokens: Any
    ends: Any


def tokens_of(name: str, texts: Any, most: int) -> tuple[Any, Any]:
    """The ids of each text's first tokens, between the publisher's marks, and which of them are no padding."""
    published = published_config(name, "tokenizer.json")
    library = Tokenizer.from_str(json.dumps(published | {"padding": None, "truncation": None}))
    kind, marks = type(library.model).__name__, library.encode("").ids
    if kind not in ("WordPiece", "Unigram") or len(marks) != 2:
        raise not_rebuilt(name, f"its tokeniser is a {kind} that adds {len(marks)} marks to a text")
    pieces = _pieces(library, published["model"])
    alphabet = {" ": _SPACE} | {
        letter: number for number, letter in enumerate(sorted(set("".join(pieces)) - {" "}), _UNKNOWN + 1)
    }
    letters = _letters(library, alphabet, texts, most * _CHARACTERS_OF_A_TOKEN)
    found = _pieces_from_each_place(letters, pieces, alphabet)
    if kind == "WordPiece":
        steps = _longest(letters, found, published["model"])
    else:
        steps = _likeliest(letters, found, published["model"])
    tokens = _on_the_way(letters, steps, most - len(marks))  # They count from 1, and end in a 0.
    is_end = ops.equal(ops.cumsum(ops.cast(ops.equal(tokens, 0), "int32"), axis=1), 1)
    tokens = ops.pad(ops.where(is_end, marks[1] + 1, tokens), [[0, 0], [1, 0]], constant_values=marks[0] + 1)
    return ops.maximum(tokens - 1, 0), ops.greater(tokens, 0)


def _pieces(library: Tokenizer, model: dict[str, Any]) -> list[str]:
    """Each token as it stands among the letters. A mark such as [SEP] is empty, since in a text it is only text."""
    marks = library.get_added_tokens_decoder()
    tokens = ["" if at in marks else library.id_to_token(at) or "" for at in range(library.get_vocab_size())]
    if (prefix := model.get("continuing_subword_prefix")) is None:
        return [token.replace("▁", " ") for token in tokens]
    return [token and (token.removeprefix(prefix) if token.startswith(prefix) else f" {token}") for token in tokens]


def _letters(library: Tokenizer, alphabet: dict[str, int], texts: Any, most: int) -> Any:
    characters = [chr(point) for points in _CODE_POINTS for point in points]
    joined = _SEPARATOR.join(["", *characters, ""])
    words = library.pre_tokenizer.pre_tokenize_str(library.normalizer.normalize_str(joined))
    spellings = " ".join(word for word, _ in words).replace(" ▁", " ").split(_SEPARATOR)[1:-1]
    spelt = {
        character: [alphabet.get(letter, _UNKNOWN) for letter in spelling[:_MOST_LETTERS]]
        for character, spelling in zip(characters, spellings, strict=True)
    }
    known = {character: letters for character, letters in spelt.items() if letters != [_UNKNOWN]}
    table = np.array([(letters + [0] * _MOST_LETTERS)[:_MOST_LETTERS] for letters in ([], [_UNKNOWN], *known.values())])
    found = translated(table, ops.pad(characters_of(texts, list(known), most), [[0, 0], [0, 1]]))
    letters = closed_up(ops.pad(found, [[0, 0], [1, 0]], constant_values=_SPACE))
    after = following(letters)
    is_spare = ops.logical_or(
        ops.logical_and(ops.equal(letters, _SPACE), ops.less_equal(after, _SPACE)),
        ops.logical_and(ops.equal(letters, _UNKNOWN), ops.equal(after, _UNKNOWN)),
    )
    return closed_up(ops.where(is_spare, 0, letters))


def _pieces_from_each_place(letters: Any, pieces: list[str], alphabet: dict[str, int]) -> Any:
    """`[texts, places, lengths]`: the token that so many letters make, counted from 1, or else 0."""
    lengths = np.array(list(map(len, pieces)))
    spelt = np.zeros((len(pieces), lengths.max()), np.int64)
    spelt[np.arange(lengths.max()) < lengths[:, None]] = [alphabet[letter] for letter in "".join(pieces)]
    hashes = hashes_of(spelt)[np.arange(len(pieces)), lengths - 1]
    hashes[lengths == 0] = np.flatnonzero(lengths == 0)  # Nothing hashes to these.
    lookup = layers.IntegerLookup(vocabulary=hashes.tolist())
    return ops.cast(lookup(hashes_of(runs_from(letters, spelt.shape[1]))), "int32")


def _taken(letters: Any, found: Any, worth: Any) -> _Steps:
    """The piece that is worth most at each place. The end of the letters leads to itself."""
    best = ops.cast(ops.argmax(worth, axis=2), "int32")
    tokens = ops.squeeze(ops.take_along_axis(found, ops.expand_dims(best, 2), axis=2), 2)
    return _Steps(tokens, places_in(letters) + ops.where(ops.greater(letters, 0), best + 1, 0))


def _longest(letters: Any, found: Any, model: dict[str, Any]) -> _Steps:
    """WordPiece's tokens, each the longest piece that fits.

    A word that it cannot finish, or a very long one, is one unknown token.
    """
    ranks = np.arange(found.shape[2], dtype=np.int32)
    tokens, ends = _taken(letters, found, ops.where(ops.greater(found, 0), ranks, -ranks))
    is_inside, places = ops.greater(letters, _SPACE), places_in(letters)
    is_stuck = ops.cast(ops.equal(tokens, 0), "int32")
    failures, word_ends = ops.where(is_inside, is_stuck, 0), ops.where(is_inside, ends, places)
    for _ in range(12):  # Each round looks twice as far.
        failures, word_ends = failures + at(failures, word_ends), at(word_ends, word_ends)
    word_ends = at(word_ends, ends)
    is_long = ops.greater(word_ends - places - 1, model["max_input_chars_per_word"])
    is_unknown = ops.logical_or(ops.greater(is_stuck + at(failures, ends), 0), is_long)
    unknown = model["vocab"][model["unk_token"]] + 1
    return _Steps(ops.where(is_unknown, unknown, tokens), ops.where(is_unknown, word_ends, ends))


def _likeliest(letters: Any, found: Any, model: dict[str, Any]) -> _Steps:
    """Unigram's tokens: the pieces whose scores add up highest.

    `ahead` has the best sum from each of the next places.
    """
    scores = np.array([_NEVER, *(score for _, score in model["vocab"])], np.float32)
    alone = np.where(np.arange(found.shape[2]) == 0, scores[1:].min() - _UNKNOWN_PENALTY, _NEVER).astype(np.float32)
    worth = ops.maximum(ops.squeeze(looked_up(scores[:, None], found), 3), alone)
    ahead = ops.zeros_like(worth)
    for _ in range(_LOOKAHEAD):
        best = ops.max(worth + ahead, axis=2, keepdims=True)
        ahead = following(ops.concatenate([best, ahead[:, :, :-1]], axis=2))
    tokens, ends = _taken(letters, found, worth + ahead)
    return _Steps(ops.where(ops.equal(tokens, 0), model["unk_id"] + 1, tokens), ends)


def _on_the_way(letters: Any, steps: _Steps, most: int) -> Any:
    """The tokens from the first place on. Each round doubles the places that are known, and the stride."""
    visited, stride = ops.zeros_like(letters[:, :1], dtype="int32"), steps.ends
    for _ in range((most - 1).bit_length()):
        visited, stride = ops.concatenate([visited, at(stride, visited)], axis=1), at(stride, stride)
    return trimmed(at(ops.where(ops.greater(letters, 0), steps.tokens, 0), visited[:, :most]))
