"""What a search may try: for some train keys, a list of values or a range.

{"train.batch_size": [16, 32], "train.learning_rate": {"low": 1e-4, "high": 0.1, "log": True}}
"""

from typing import Any

from shardmill.config.load import changed
from shardmill.config.tuned import OF_THE_MACHINE, given
from shardmill.errors import ConfigError
from shardmill.models.profile import Profile
from shardmill.models.training_setup import TrainingSetup
from shardmill.schema.settings import Config

Space = dict[str, Any]

_OF_BLENDS = {"train.penalty": {"low": 0.03, "high": 30.0, "log": True}}
_OF_TREES = {
    "train.leaves": {"low": 3, "high": 128, "log": True},
    "train.leaf_records": {"low": 2, "high": 100, "log": True},
    "train.column_share": {"low": 0.2, "high": 1.0},
}
USUAL_KEYS = (*_OF_BLENDS, *_OF_TREES, "train.learning_rate", "train.epochs", "train.batch_size")


def usual_space(setup: TrainingSetup, profile: Profile | None = None) -> Space:
    """What is worth trying for a model. One that is trained by epochs is searched around its present settings."""
    if setup.spec.fits_in_one_call:
        has_columns = profile is None or any(column.role != "words" for column in profile.inputs)
        return _OF_BLENDS | (_OF_TREES if has_columns else {})
    rate, epochs, batch = setup.schedule.learning_rate, setup.schedule.epochs, setup.batch_size
    longest = epochs * (4 if setup.trains_head_alone else 2)  # Epochs over stored features cost little.
    return {
        "train.learning_rate": {"low": rate / 10, "high": rate * 10, "log": True},
        "train.epochs": {"low": max(1, epochs // 2), "high": longest, "log": True},
        "train.batch_size": [max(1, batch // 2), batch, batch * 2],
    }


def own_space(config: Config) -> Space:
    """`tune.space`, checked, with each value as its setting has it: so a range of integers has integer ends."""
    space = {}
    for name, values in sorted(config.tune.space.items()):
        try:
            space[f"train.{name}"] = _checked(name, values, config)
        except ConfigError as error:
            raise ConfigError(f"tune.space.{name}: {error}") from None
    return space


def _checked(name: str, values: Any, config: Config) -> Any:
    key = f"train.{name}"

    def typed(value: Any) -> Any:
        return given(changed(Config(), {key: value}))[key]

    if name == "train" or "." in name:
        raise ConfigError("name a key of [train] without its section, as in tune.space.epochs.")
    if key in OF_THE_MACHINE:
        raise ConfigError(f"{key} belongs to the machine, and no model remembers it. Set it under [train].")
    if key in given(config):
        raise ConfigError(f"{key} is set too, which holds it fixed. Remove one of the two.")
    if isinstance(values, list) and values:
        return [typed(value) for value in values]
    if not (isinstance(values, dict) and {"low", "high"} == values.keys() - {"log"}):
        raise ConfigError(f"give a list of values, or a range such as {{low = 1, high = 9}}, not {values!r}.")
    low, high, log = typed(values["low"]), typed(values["high"]), values.get("log", False)
    if not (isinstance(low, int | float) and isinstance(high, int | float) and low < high):
        raise ConfigError(f"a range needs two numbers, with low below high, not {low!r} and {high!r}.")
    if not isinstance(log, bool) or (log and low <= 0):
        raise ConfigError("log is true or false, and true needs a low above 0.")
    return {"low": low, "high": high, "log": log}
