"""What `diff` prints for two runs."""

import json
from typing import Any

from shardmill.cli.text import table

_MOST_SHOWN = 10


def lines(result: dict[str, Any]) -> list[str]:
    """The settings, the scores, and the widest disagreements."""
    runs = zip("AB", (result["from"], result["to"]), result["versions"], strict=True)
    parts = [[f"{letter}: {run}, trained on {version}" for letter, run, version in runs]]
    settings = [[key, *map(_setting, values)] for key, values in result["settings"].items()]
    parts.append(table(["setting", "A", "B"], settings) if settings else ["Their settings are the same."])
    parts += [_scores(result), _disagreements(result["disagreements"]), result["notes"]]
    return [line for part in parts if part for line in ("", *part)][1:]


def _setting(value: Any) -> str:
    return value if isinstance(value, str) else "unset" if value is None else json.dumps(value, ensure_ascii=False)


def _scores(result: dict[str, Any]) -> list[str]:
    """Each run's own scores are of its own version's records, so they are shown only for want of better."""
    if same := result["same_records"]:
        title = f"On the {same['records']:,} {same['split']} records of {same['version']} that neither trained on:"
        return [title, *table(["metric", "A", "B"], ([metric, *pair] for metric, pair in same["scores"].items()))]
    rows = [[split, metric, *pair] for split, scores in result["scores"].items() for metric, pair in scores.items()]
    return ["Each on the records of its own version:", *table(["split", "metric", "A", "B"], rows)] if rows else []


def _disagreements(found: dict[str, Any] | None) -> list[str]:
    if found is None:
        return []
    where = f"{found['records']:,} {found['split']} records of {found['version']}"
    if not found["count"]:
        return [f"They agree on all {where}."]
    examples = found["examples"][:_MOST_SHOWN]
    keys = {"source": "source", "label": "label", "from": "A", "to": "B"}
    keys = {key: title for key, title in keys.items() if examples[0][key] is not None}
    rows = ([example[key] for key in keys] for example in examples)
    return [f"They disagree on {found['count']:,} of the {where}, most of all on:", *table(list(keys.values()), rows)]
