"""Runs are named for their dataset and outcome, in place of the random names that Prefect gives them."""

import re
from typing import Any

import coolname.data
from prefect import get_client, runtime

_WORDS: dict[str, Any] = coolname.data.config
_ANIMALS = {word for kind in ("animal", "animal_breed", "animal_legendary") for word in _WORDS[kind]["words"]}
_FROM_THE_FORM = re.compile(
    "(Awesome|Ergonomic|Fantastic|Generic|Gorgeous|Handcrafted|Handmade|Incredible|Intelligent|Licensed|Practical"
    "|Refined|Rustic|Sleek|Small|Tasty|Unbranded)-.{1,9}"
)


def is_random(name: str) -> bool:
    """Whether Prefect made a name up: its server makes `brave-otter`, and its form offers `Rustic-Pho`."""
    adjective, _, noun = name.rpartition("-")
    return bool(_FROM_THE_FORM.fullmatch(name) or (re.fullmatch("[a-z]+", adjective) and noun in _ANIMALS))


def first_name(flow: str, dataset: str) -> str:
    """The name under which a run starts."""
    given = runtime.flow_run.name or ""
    return f"{flow} {dataset}" if is_random(given) else given


def rename_unless_typed(name: str) -> None:
    """Rename the run, unless a person named it. Our names all begin with their flow's and their dataset's."""
    given = runtime.flow_run.name or ""
    if re.match(f"{re.escape(given.partition('@')[0].partition(':')[0])}([@:]|$)", name):
        with get_client(sync_client=True) as client:
            client.set_flow_run_name(runtime.flow_run.id, name)
