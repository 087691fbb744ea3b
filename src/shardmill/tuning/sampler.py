"""Ask Optuna what to try next. A new study is made each time, so the same trials and seed give the same answer."""

from collections.abc import Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from shardmill.tuning.space import Space
from shardmill.tuning.trials import Trial

_RANDOM_TRIALS = 4
_GUIDED_DRAWS, _DRAWS = 20, 1000


def suggest(space: Space, best_first: Sequence[Trial], count: int, seed: int) -> list[dict[str, Any]]:
    """Up to `count` settings that are new. Fewer, once the space is used up."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    distributions = {key: _distribution(values) for key, values in space.items()}
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS))
    # TPE goes by the order alone. As a place in it, a tie is settled, and a failure is something to keep away from.
    for place, trial in enumerate(best_first):
        if trial.number > 1:  # The present settings need not lie in the space.
            params = {key: _as_param(values, trial.settings[key]) for key, values in space.items()}
            study.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, value=place))

    tried = [{key: (trial.used | trial.settings).get(key) for key in space} for trial in best_first]
    found: list[dict[str, Any]] = []
    for draw in range(_DRAWS):
        if draw == _GUIDED_DRAWS:  # Among few values, TPE keeps coming back to the best.
            study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
        params = study.ask(distributions).params
        settings = {key: _as_setting(values, params[key]) for key, values in space.items()}
        if settings not in tried + found:
            found.append(settings)
        if len(found) == count:
            break
    return found


def _distribution(values: Any) -> BaseDistribution:
    """A list's values may be lists or tables, which Optuna does not take, so it draws their positions."""
    if isinstance(values, list):
        return CategoricalDistribution(range(len(values)))
    return IntDistribution(**values) if isinstance(values["low"], int) else FloatDistribution(**values)


def _as_param(values: Any, setting: Any) -> Any:
    return values.index(setting) if isinstance(values, list) else setting


def _as_setting(values: Any, param: Any) -> Any:
    """Three digits are as much as a person wants to read, or to type."""
    if isinstance(values, list):
        return values[param]
    return param if isinstance(param, int) else min(max(float(f"{param:.3g}"), values["low"]), values["high"])
