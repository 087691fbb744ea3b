"""Why a model gives a row its answer: what each column adds to the answer that a usual train record gets.

From each of some train records to the row, the columns are changed one at a time, in an order of that record's own.
A column's effect is the mean of its steps: an estimate of its Shapley value. The effects add up to the whole distance.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.models.card import Card
from shardmill.models.swaps import Rows, rows_at, swappable, swapped
from shardmill.records.index import read_index
from shardmill.records.shards import reporting_damage
from shardmill.reports.values import shown
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest
from shardmill.storage.runs import Importance
from shardmill.versions.reading import records_at

_DRAWN, _STARTS = 96, 16
_MOST_CHANGED, _MOST_GIVEN = 24, 5
_ANSWERS_AT_ONCE = 2048


def usual_records(folder: Folder, manifest: Manifest) -> pa.Table:
    """Some train records, from all over the split."""
    wanted = np.unique(np.linspace(0, manifest.count("train") - 1, _DRAWN).astype(int))
    tables, start = [], 0
    for shard in manifest.splits["train"]:
        if len(rows := wanted[(wanted >= start) & (wanted < start + shard.records)] - start):
            with reporting_damage(folder, shard):
                index = read_index(folder, shard, ["offset", "length"])
            tables.append(records_at(folder, shard, manifest.layout, index.take(rows)))
        start += shard.records
    return pa.concat_tables(tables)


class Explainer:
    """`forward` runs the model, or its head, on rows like the `usual` ones. The same row always gets the same reasons.

    Of many columns only the most important are changed, and the others keep the row's values throughout.
    """

    def __init__(
        self, card: Card, forward: Callable[[Rows], np.ndarray], usual: Rows, importance: Sequence[Importance]
    ) -> None:
        self._card, self._forward = card, forward
        self._columns = {one.name: one for one in card.inputs.columns}
        ranks = {one.column: at for at, one in enumerate(importance)}
        self._names = sorted(swappable(card, usual), key=lambda name: ranks.get(name, len(ranks)))[:_MOST_CHANGED]
        outputs = forward(usual)
        by_answer = np.lexsort((outputs.max(axis=1), outputs.argmax(axis=1)))
        self._starts = rows_at(usual, by_answer[((np.arange(_STARTS) + 0.5) * len(outputs) / _STARTS).astype(int)])
        random = np.random.default_rng(0)
        turns = [random.permutation(len(self._names)) for _ in range(_STARTS // 2)]
        self._turns = np.array([way for turn in turns for way in (turn, len(turn) - 1 - turn)])
        """For each start, the step at which each column is changed. Each order comes with its reverse."""

    def effects(self, rows: Rows) -> Iterator[np.ndarray]:
        """For each row, `[columns, outputs]`."""
        steps, count = len(self._names) + 1, len(next(iter(rows.values())))
        start, step = np.divmod(np.arange(_STARTS * steps), steps)
        for some in np.array_split(np.arange(count), min(count, count * len(step) // _ANSWERS_AT_ONCE + 1)):
            is_usual = np.tile(self._turns[start] >= step[:, None], (len(some), 1))
            own, starts = rows_at(rows, np.repeat(some, len(step))), rows_at(self._starts, np.tile(start, len(some)))
            outputs = self._forward(swapped(self._card, own, starts, dict(zip(self._names, is_usual.T, strict=True))))
            moves = np.diff(outputs.reshape(len(some), _STARTS, steps, -1).astype(np.float64), axis=2)
            yield from np.take_along_axis(moves, self._turns[None, :, :, None], axis=2).mean(axis=1)

    def reasons(self, effects: np.ndarray, table: pa.Table, row: int) -> list[dict[str, Any]]:
        """The weightiest of a row's effects on one output, with the row's values."""
        weightiest = np.argsort(-np.abs(effects), kind="stable")[:_MOST_GIVEN]
        named = ((self._names[at], float(f"{effects[at]:.4g}")) for at in weightiest)
        return [{"column": name, "value": self._value(table, name, row), "effect": effect} for name, effect in named]

    def _value(self, table: pa.Table, name: str, row: int) -> Any:
        """As JSON has it. A file has none."""
        feature = self._columns.get(name)
        if feature is None or (value := table[name][row].as_py()) is None:
            return None
        if feature.repeated or feature.type in ("timestamp", "bytes", "string"):
            return shown(value, feature)
        if feature.type == "bool":
            return bool(value)
        if not np.isfinite(value):
            return None
        if feature.type == "int64" and value == int(value):
            return int(value)
        return float(str(np.float32(value))) if table[name].type == pa.float32() else value
