"""Ask Optuna what to try next. A new study is made each time, so the same trials and seed give the same answer."""

import warnings
from collections.abc import Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import QMCSampler, TPESampler

from shardmill.tuning.space import Space
from shardmill.tuning.trials import Trial

_GUIDED_DRAWS, _DRAWS = 20, 1000


def suggest(space: Space, best_first: Sequence[Trial], count: int, seed: int) -> list[dict[str, Any]]:
    """Up to `count` settings that are new, and fewer once the space is used up. The first are spread evenly."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    distributions = {key: _distribution(values) for key, values in space.items()}
    drawn = [trial for trial in best_first if trial.number > 1]  # The present settings need not lie in the space.
    guided = optuna.create_study(sampler=TPESampler(seed=seed, n_startup_trials=0))
    # TPE goes by the order alone. As a place in it, a tie is settled, and a failure is something to keep away from.
    for place, trial in enumerate(drawn):
        params = {key: _as_param(values, trial.settings[key]) for key, values in space.items()}
        guided.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, value=place))
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        spread = optuna.create_study(sampler=QMCSampler(scramble=True, seed=seed, warn_independent_sampling=False))
    spread.tell(spread.ask(distributions), 0)  # It learns the space from a first trial.

    tried = [{key: (trial.used | trial.settings).get(key) for key in space} for trial in best_first]
    found: list[dict[str, Any]] = []
    for draw in range(_DRAWS):
        study = guided if drawn and draw < _GUIDED_DRAWS else spread  # Among few values, TPE keeps to the best.
        params = study.ask(distributions).params
        settings = {key: _as_setting(values, params[key]) for key, values in space.items()}
        if settings not in tried + found:
            found.append(settings)
        if len(found) == count:
            break
    return found


def _distribution(values: Any) -> BaseDistribution:
    """A setting's distribution. Optuna takes no lists or tables as values, so it draws positions in a list."""
    if isinstance(values, list):
        return CategoricalDistribution(range(len(values)))
    return IntDistribution(**values) if isinstance(values["low"], int) else FloatDistribution(**values)


def _as_param(values: Any, setting: Any) -> Any:
    return values.index(setting) if isinstance(values, list) else setting


def _as_setting(values: Any, param: Any) -> Any:
    """A drawn value as a setting. Three digits are as much as a person wants to read, or to type."""
    if isinstance(values, list):
        return values[param]
    return param if isinstance(param, int) else min(max(float(f"{param:.3g}"), values["low"]), values["high"])
