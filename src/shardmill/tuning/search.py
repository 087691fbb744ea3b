"""A search: trials on one version, which differ only in the settings that are open.

    1  →  2 3 4 5  →  6 7 8 9  →  …

Trial 1 has the present settings. The others come in rounds, each drawn from what the earlier rounds have scored. So the
trials are the same however many run at once, and wherever a kill falls. The store has a file for each that has ended.
"""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import attrs

from shardmill.config.load import changed
from shardmill.config.resolve import dataset_name, located, open_store, usable_cores
from shardmill.config.tuned import InheritedSettings, assignments, chosen, given
from shardmill.errors import ConfigError, DamageError, KilledError, ShardmillError, StoreError, TrainingError
from shardmill.execution.pools import child_processes, in_training_process
from shardmill.execution.progress import log
from shardmill.records.checksums import key_of
from shardmill.schema.settings import Config
from shardmill.storage.leases import leased
from shardmill.storage.manifest import Manifest
from shardmill.storage.store import DatasetStore
from shardmill.training.calls import devices_for
from shardmill.training.runs import training_key, trial_job
from shardmill.tuning import jobs
from shardmill.tuning.space import USUAL_KEYS, Space, own_space, usual_space
from shardmill.tuning.trials import Trial, TrialRanking, ranked

_ROUND, _USUAL_TRIALS, _CORES_EACH = 4, 12, 4


@attrs.frozen
class Search:
    """A search. `fixed` is what all its trials share, and `present` what the first has for the `open_keys`."""

    dataset: DatasetStore
    manifest: Manifest
    name: str
    metric: str
    fixed: Config
    open_keys: list[str]
    present: dict[str, Any]
    own_space: Space
    started: float = 0

    def config_of(self, settings: dict[str, Any]) -> Config:
        """All the settings of a trial, and so of its run, should it win."""
        return located(changed(self.fixed, settings))

    def trials(self) -> list[Trial]:
        """The trials that have ended, in order."""
        paths = map(self._path, self.dataset.numbers(f"searches/{self.name}"))
        return list(filter(None, self.dataset.folder.fetch_each(lambda path: self.dataset.load(Trial, path), paths)))

    def rounds(self) -> Iterator[list[Trial]]:
        """The trials that are left to do. Each round must be over before the next is asked for."""
        from shardmill.tuning.sampler import suggest  # Other flows need not wait for Optuna.

        if not self.trials():
            yield [Trial(number=1, settings=self.present)]
        budget = self.fixed.tune
        most = budget.trials or (float("inf") if budget.minutes else _USUAL_TRIALS)
        for first in itertools.count(2, _ROUND):
            ended = {trial.number: trial for trial in self.trials()}
            if first > most or self._is_out_of_time():
                return
            if wanted := [number for number in range(first, first + _ROUND) if number <= most and number not in ended]:
                earlier = ranked([trial for number, trial in ended.items() if number < first], self.metric)
                seed = int(key_of(self.fixed.train.seed, first)[:8], 16)
                drawn = dict(enumerate(suggest(self._space(ended[1]), earlier.trials, _ROUND, seed), first))
                yield [Trial(number=n, settings=self.present | drawn[n]) for n in wanted if n in drawn]
                if len(drawn) < _ROUND:
                    return

    def attempt(self, trial: Trial, run: Callable[["Search", Trial], Trial]) -> None:
        """Have a trial `run`, if there is time left, and store its outcome."""
        if trial.number > 1 and self._is_out_of_time():
            return
        try:
            trial = run(self, trial)
        except ShardmillError as error:
            if not _is_fault_of(trial, error):
                raise
            trial = trial.model_copy(update={"error": str(error)})
        trial = trial.model_copy(update={"elapsed": time.monotonic() - self.started})
        self.dataset.folder.create(self._path(trial.number), trial.to_bytes())
        scores = ", ".join(f"{on} {self.metric} {found.score:.4g}" for on, found in trial.scores.items())
        settings = assignments(trial.settings) or "the present settings"
        log.info("Trial %s, with %s: %s", trial.number, settings, scores or f"failed. {trial.error}")

    def ranking(self) -> TrialRanking:
        """All its trials. If none has a score, they are forgotten, since the cause may lie in the machine."""
        trials = self.trials()
        if all(trial.error for trial in trials):
            self.dataset.folder.delete(self._path(trial.number) for trial in reversed(trials))
            raise TrainingError(f"Every trial has failed. The first: {trials[0].error}")
        return ranked(trials, self.metric)

    def at_once(self) -> int:
        """How many trials run side by side. Each has a process of its own, and can keep a few cores busy."""
        settings, cores = self.fixed.train, usable_cores()
        if in_training_process(devices_for, settings, backend=settings.backend).are_gpus:
            return 1
        return self.fixed.tune.parallel or min(max(2, cores // _CORES_EACH), cores, _ROUND)

    def _space(self, first: Trial) -> Space:
        if self.own_space:
            return self.own_space
        usual = first.space or usual_space(trial_job(self.config_of(first.settings)).setup)
        if space := {key: values for key, values in usual.items() if key in self.open_keys}:
            return space
        raise ConfigError(f"There is nothing to try, with {', '.join(usual)} set. Unset some, or give a tune.space.")

    def _is_out_of_time(self) -> bool:
        minutes = self.fixed.tune.minutes
        return minutes is not None and time.monotonic() - self.started >= minutes * 60

    def _path(self, number: int) -> str:
        return f"searches/{self.name}/{number:06d}.json"


@contextlib.contextmanager
def opened_search(config: Config, inherited: InheritedSettings) -> Iterator[Search]:
    """The search for these data and settings, new or begun. Within this block, `gc` leaves it and its version alone."""
    if config.train.hosts > 1:
        raise ConfigError("train.hosts: tune runs on one host. Unset it.")
    dataset, manifest = open_store(config).version(dataset_name(config))
    space = own_space(config)
    open_keys = sorted(set(space or USUAL_KEYS).difference(given(config)))
    present = {key: value for key, value in inherited.settings.items() if key in open_keys}
    held = {key: value for key, value in inherited.settings.items() if key not in open_keys}
    fixed = changed(config, held | {"name": manifest.reference})
    job = trial_job(changed(fixed, present))
    model = (
        None if "train.model" in space else in_training_process(jobs.settled_model, job, backend=job.settings.backend)
    )
    key = key_of(training_key(manifest, located(fixed)), model, job.metric.name, job.best_by, open_keys, space)
    stem = f"{manifest.version:06d}-{key[:16]}"
    name = f"{stem}-{key_of(present)[:8]}"
    search = Search(dataset, manifest, name, job.metric.name, fixed, open_keys, present, space)
    with leased(dataset, "read", manifest.version):
        yield _resumed(search, [name for name in dataset.folder.names("searches") if name.startswith(stem)])


def _resumed(new: Search, alike: list[str]) -> Search:
    """A search that has tried the present settings goes on. So the promotion of its own winner does not end it."""
    present = chosen(new.config_of(new.present))
    for name in sorted(alike, key=lambda name: name != new.name):
        search = attrs.evolve(new, name=name)
        trials = search.trials()
        if any(chosen(search.config_of(trial.settings)) == present for trial in trials):
            log.info("The store has %s of this search's trials, which are not repeated.", len(trials))
            spent = max(trial.elapsed for trial in trials)
            return attrs.evolve(search, present=trials[0].settings, started=time.monotonic() - spent)
    return attrs.evolve(new, started=time.monotonic())


def score(search: Search, trial: Trial) -> Trial:
    """Train and score a trial in a training process."""
    job = trial_job(search.config_of(trial.settings))
    return in_training_process(jobs.score_trial, job, trial, backend=job.settings.backend)


def _is_fault_of(trial: Trial, error: ShardmillError) -> bool:
    """Whether an error fails only its trial.

    A stop or a fault of the store ends the search, and in the first trial so do bad data and bad settings.
    """
    with child_processes() as pools:
        if pools.trainer.closed or isinstance(error, StoreError | DamageError):
            return False
    return trial.number > 1 or isinstance(error, TrainingError | KilledError)
