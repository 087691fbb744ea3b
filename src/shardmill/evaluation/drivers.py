"""What drives a model of columns: how much it loses without each, and how its answers follow the leading ones."""

import math
from dataclasses import dataclass

import keras
import numpy as np
from scipy.stats import rankdata

from shardmill.features.batches import among, joined
from shardmill.modalities.table import MISSING_SUFFIX
from shardmill.models.inputs import FEATURES, named_inputs
from shardmill.models.swaps import Rows, rows_at, swappable, swapped
from shardmill.reports.plots import labels_for, panel, png
from shardmill.reports.sections import Block, Figure, Section, Table, Text, shortened
from shardmill.reports.values import shown
from shardmill.storage.runs import Importance
from shardmill.targets.base import ScoredBatch
from shardmill.training.scoring.held_out import HeldOut
from shardmill.training.scoring.scorer import Scorer, gathered

_MOST_ANSWERS, _MOST_VALUES = 40_000, 3e9  # For all the shuffles: of the model, and of its layers. Some seconds' work.
_FEWEST_ROWS, _MOST_ROWS = 100, 2000
_MOST_COLUMNS, _LISTED, _PLOTTED = 200, 20, 6
_POINTS, _CURVES = 10, 4
_ROWS_AT_ONCE = 1000


@dataclass(frozen=True)
class Drivers:
    """The `importance` of each column, the weightiest first, and the report's section on it."""

    importance: tuple[Importance, ...] = ()
    section: Section | None = None


def drivers_of(scorer: Scorer, held: HeldOut) -> Drivers:
    """What drives a model's answers on some held-out records.

    A model that decodes files on each call would take too long, and gets none.
    """
    taken = named_inputs(scorer.model) or {}
    names = swappable(scorer.card, taken)
    if len(names) < 2 or (scorer.card.inputs.files and FEATURES not in taken):
        return Drivers()
    answers = min(_MOST_ANSWERS, _MOST_VALUES / _values_for_a_row(scorer.model))
    each = int(np.clip(answers // len(names), _FEWEST_ROWS, _MOST_ROWS))
    sampled = np.zeros(len(held.usable), bool)
    sampled[np.random.default_rng(0).permutation(np.flatnonzero(held.usable))[:each]] = True
    rows, labels = joined(among(scorer.labelled(), sampled))
    metric = "loss" if scorer.card.classes else "rmse"

    def error(outputs: np.ndarray, their_labels: np.ndarray) -> float:
        return gathered(iter([ScoredBatch(their_labels, outputs)]), scorer.card, scorer.manifest, None).score(metric)

    random, repeats = np.random.default_rng(0), max(1, min(10, each // len(labels)))
    own = np.tile(np.arange(len(labels)), repeats)
    others = np.concatenate([random.permutation(len(labels)) for _ in range(repeats)])
    usual, tried, rises = error(_outputs(scorer, rows), labels), _shortlist(scorer, names, rows), dict[str, float]()
    # A call costs time for each column and each tree, however few rows it has. So it takes several shuffles.
    together = int(np.clip(_ROWS_AT_ONCE // len(own), 1, len(tried)))
    same, donors = rows_at(rows, np.tile(own, together)), rows_at(rows, np.tile(others, together))
    turns = np.repeat(np.arange(together), len(own))
    for start in range(0, len(tried), together):
        marks = {name: turns == at for at, name in enumerate(tried[start : start + together])}
        outputs = _outputs(scorer, swapped(scorer.card, same, donors, marks))
        rises |= {name: error(outputs[mark], labels[own]) - usual for name, mark in marks.items()}
    ranked = sorted((name for name in rises if np.isfinite(rises[name])), key=lambda name: -rises[name])
    importance = tuple(Importance(column=name, score=float(f"{rises[name]:.4g}")) for name in ranked)
    method = (
        f"How much the {metric} of {usual:.4g} rises on {len(labels):,} {held.split} records when a column is "
        "shuffled. Columns that say the same share their weight. This tells what the model uses, and not what causes "
        "the label."
    )
    method += f" Of {len(names):,} columns, {_MOST_COLUMNS} were tried." * (len(names) > _MOST_COLUMNS)
    table = Table(["column", f"rise in {metric}"], [(one.column, one.score) for one in importance[:_LISTED]])
    blocks: list[Block] = [Text(method), table]
    few = rows_at(rows, np.arange(min(len(labels), max(20, int(answers / (3 * _PLOTTED * _POINTS))))))
    # A few single dates would show their weekdays as if those were a trend.
    unplotted = {*scorer.card.texts, *(one.name for one in scorer.card.inputs.columns if one.type == "timestamp")}
    plain = [name for name in ranked if name in rows and rows[name].ndim == 1 and name not in unplotted]
    blocks += filter(None, (_effect(scorer, name, rows, few) for name in plain[:_PLOTTED] if rises[name] > 0))
    return Drivers(importance, Section("What drives the model", blocks))


def _values_for_a_row(model: keras.Model) -> int:
    """How much its layers compute. Ten thousand trees take a hundred times as long as a small network."""
    outputs = (node.output_tensors for nodes in model._nodes_by_depth.values() for node in nodes)
    return sum(math.prod(side or 1 for side in one.shape[1:]) for some in outputs for one in some)


def _outputs(scorer: Scorer, rows: Rows) -> np.ndarray:
    places = np.arange(len(next(iter(rows.values()))))
    parts = np.array_split(places, math.ceil(len(places) / _ROWS_AT_ONCE))
    return np.concatenate([scorer.outputs(rows_at(rows, part)) for part in parts])


def _shortlist(scorer: Scorer, names: list[str], rows: Rows) -> list[str]:
    """A very wide table's lists and texts, and the numbers and categories that go most with the answers."""
    if len(names) <= _MOST_COLUMNS:
        return names
    outputs = _outputs(scorer, rows)
    outputs, texts = outputs - outputs.mean(axis=0), scorer.card.texts

    def kinship(name: str) -> float:
        if name not in rows or name in texts or rows[name].ndim > 1:
            return np.inf
        if rows[name].dtype == object:  # Scaled so that chance gives a category as much as it gives a number.
            marks = np.unique(rows[name])[:, None] == rows[name]
            between = ((marks @ outputs) ** 2 / marks.mean(axis=1, keepdims=True)).sum(axis=0).max()
            return float(np.sqrt(between / max(1, len(marks) - 1)))
        ranks = rankdata(np.nan_to_num(rows[name]))
        return float(np.abs((ranks - ranks.mean()) @ outputs).max() / (ranks.std() or 1))

    return sorted(names, key=kinship, reverse=True)[:_MOST_COLUMNS]


def _effect(scorer: Scorer, name: str, rows: Rows, few: Rows) -> Figure | None:
    """The mean answer for a `few` rows, were they all to have one of the column's usual values."""
    card, values = scorer.card, rows[name]
    feature = next(one for one in card.inputs.columns if one.name == name)
    is_line = values.dtype != object and feature.type != "bool"
    if is_line:
        present = np.flatnonzero(~np.isnan(values.astype(float)) & ~rows.get(name + MISSING_SUFFIX, np.False_))
        ordered = present[np.argsort(values[present])]
        places = ordered[(np.linspace(0.02, 0.98, _POINTS) * len(ordered)).astype(int)] if len(ordered) else ordered
        places = places[np.unique(values[places], return_index=True)[1]]
    else:
        _, firsts, counts = np.unique(values, return_index=True, return_counts=True)
        places = firsts[np.argsort(-counts, kind="stable")[:_POINTS]]
    if len(places) < 2:
        return None
    count = len(few[name])
    same, donors = rows_at(few, np.tile(np.arange(count), len(places))), rows_at(rows, np.repeat(places, count))
    asked = swapped(card, same, donors, {name: np.ones(count * len(places), bool)})
    means = _outputs(scorer, asked).reshape(len(places), count, -1).mean(axis=1)

    if card.decision.positive is not None:
        curves = [card.decision.positive]
    else:
        curves = sorted(np.argsort(-np.ptp(means, axis=0), kind="stable")[:_CURVES].tolist())
    titles, key = labels_for([card.classes[at] for at in curves] if card.classes else ["predicted"])
    canvas, axes = panel(3)
    across, value_key = values[places], None
    if not is_line:
        cells = [one.decode() if isinstance(one, bytes) else None if np.isnan(one) else one for one in across]
        ticks, value_key = labels_for([shortened(shown(cell, feature), 40) or "(empty)" for cell in cells])
        across = np.arange(len(places))
        axes.set_xticks(across, ticks, parse_math=False)
    lines = [
        axes.plot(across, means[:, at], "o-" if is_line else "o", markersize=4 if is_line else 7)[0] for at in curves
    ]
    if card.classes:
        for text in canvas.legend(lines, titles, loc="outside upper center", ncols=2).get_texts():
            text.set_parse_math(False)
    axes.set_ylabel("mean probability" if card.classes else "mean prediction")
    axes.tick_params(axis="x", labelrotation=35, labelrotation_mode="xtick")
    axes.grid(alpha=0.3)
    return png(canvas, ". ".join(filter(None, [f"The effect of {name}", key, value_key])))
