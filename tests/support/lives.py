"""A dataset's life: batches arrive, things go wrong, and `retrain` runs on its own after each.

The person in charge does little. After a stop at ingest they accept a real change, and withdraw any other batch.
They never answer a verdict, so wrong labels stay in the source.
"""

from dataclasses import dataclass, field

import numpy as np

from shardmill.errors import ChangeError
from shardmill.storage.store import Store


@dataclass
class Round:
    """`regret` is how far the model in use is below the best that was in use before, on fresh records of today."""

    event: str | None
    outcome: str
    is_clean: bool
    accuracy: float
    regret: float
    reason: str

    @property
    def stopped(self):
        return self.outcome in ("stopped", "accepted", "waits")


@dataclass
class Life:
    mill: object
    world: object
    folder: object
    settings: dict = field(default_factory=dict)
    rounds: list = field(default_factory=list)
    _in_use: list = field(default_factory=list)
    _scores: dict = field(default_factory=dict)
    _is_spoilt: bool = False

    def live(self, rounds, events):
        """`events` are by round. Round 0 makes the first model."""
        for number in range(rounds + 1):
            event = events.get(number)
            is_wrong = self.world.arrive(number, self.world.each if number else self.world.first, event)
            is_clean = not (is_wrong or self._is_spoilt or event == "all_in_grams")
            outcome, reason = self._retrain(number, event)
            self._is_spoilt |= is_wrong and outcome != "stopped"
            self._in_use.append(Store(self.mill.store).dataset("d").promoted())
            scores = [self.accuracy(run, rounds) for run in self._in_use]
            self.rounds.append(Round(event, outcome, is_clean, scores[-1], max(scores) - scores[-1], reason))
        return self.rounds

    def _retrain(self, number, event, accept=False):
        try:
            result = self.mill.retrain(self.world.source, accept=accept, **self.settings)
        except ChangeError as error:
            if event == "all_in_grams" and not accept:
                return "accepted", self._retrain(number, event, accept=True)[1]
            self.world.withdraw(number)
            return "stopped", str(error)
        return "promoted" if result["promoted"] else "waits" if result["waits"] else "refused", result["reason"]

    def accuracy(self, run, last_round):
        """On fresh records of the world as it is now, in the season of the last round."""
        key = run, frozenset(self.world.lasting & {"new_class", "all_in_grams"})
        if key not in self._scores:
            path, labels = self.world.write_fresh(self.folder, last_round)
            answers = self.mill.predict(path, model=run)["predictions"]
            self._scores[key] = float(
                np.mean([one["class"] == label for one, label in zip(answers, labels, strict=True)])
            )
        return self._scores[key]

    def behind_a_fresh_start(self):
        """How far the model in use is below one that is trained on the same source, with no history."""
        run = self.mill.run(self.world.source, name="afresh", **self.settings)["run"]
        return self.accuracy(run, len(self.rounds) - 1) - self.rounds[-1].accuracy


def random_events(world, rounds, count, seed):
    """Different events, at different rounds."""
    rng, kinds = np.random.default_rng(seed), [*world.faults, *world.changes, *world.lapses]
    chosen = rng.choice(kinds, min(count, len(kinds)), replace=False).tolist()
    return dict(zip(rng.choice(np.arange(1, rounds + 1), len(chosen), replace=False).tolist(), chosen, strict=True))
