"""What is drawn, and what wins. Nothing is trained."""

import pytest

from shardmill.config.load import load_config
from shardmill.errors import ConfigError
from shardmill.tuning.sampler import suggest
from shardmill.tuning.space import own_space
from shardmill.tuning.trials import Trial, ranked


def trial(number, score=None, crossed=None, loss=None, records=50, **settings):
    scores = {"validation": {"records": records, "score": score, "loss": loss}} if score is not None else {}
    scores |= {"cross-validation": {"records": 8 * records, "score": crossed}} if crossed is not None else {}
    return Trial(number=number, settings=settings, scores=scores, error=None if scores else "NaN")


def order(metric, *trials):
    return [one.number for one in ranked(trials, metric).trials]


def test_the_best_is_first_in_the_metrics_own_direction_and_a_failure_last():
    trials = trial(1), trial(2, 0.2), trial(3, 0.9), trial(4, 0.0)
    assert order("accuracy", *trials) == [3, 2, 4, 1]
    assert order("rmse", *trials) == [4, 2, 3, 1]


def test_the_loss_settles_a_tie_and_then_the_earlier_trial():
    assert order("accuracy", trial(3, 0.9, loss=0.2), trial(2, 0.9, loss=0.2), trial(1, 0.9, loss=0.3)) == [2, 3, 1]


@pytest.mark.parametrize(
    ("trials", "on", "winner"),
    [
        ([trial(1, 0.9, 0.7), trial(2, 0.8, 0.8), trial(3)], "cross-validation", 2),
        ([trial(1, 0.9, 0.7), trial(2, 0.8, 0.8), trial(3, 0.1)], "validation", 1),
        ([trial(1, 0.9, 0.7, records=1000), trial(2, 0.8, 0.8, records=1000)], "validation", 1),
        ([trial(1, None, 0.7), trial(2, None, 0.8)], "cross-validation", 2),
    ],
)
def test_cross_validation_chooses_only_if_all_have_it_and_validation_is_small(trials, on, winner):
    ranking = ranked(trials, "accuracy")
    assert (ranking.on, ranking.trials[0].number) == (on, winner)


def test_a_space_of_lists_is_used_up_with_no_repeat_even_of_a_default():
    space = {"augment": [[], ["flip"]], "epochs": [1, 2]}
    first = Trial(number=1, settings={}, used={"augment": [], "epochs": 2, "seed": 0})
    found = suggest(space, [trial(2, 0.5, augment=["flip"], epochs=1), first], 4, seed=0)
    assert sorted(found, key=str) == [{"augment": ["flip"], "epochs": 2}, {"augment": [], "epochs": 1}]


def test_draws_follow_the_seed_and_close_in_on_what_scored_well():
    space = {"x": {"low": 0.0, "high": 100.0}}
    trials = [trial(n, abs(x - 80), x=x) for n, x in enumerate(range(0, 101, 5), 2)]
    best_first = ranked(trials, "rmse").trials
    drawn = [suggest(space, best_first, 4, seed) for seed in (0, 0, 1)]
    assert drawn[0] == drawn[1] != drawn[2]
    assert all(65 < one["x"] < 95 for one in drawn[0] + drawn[2])


@pytest.mark.parametrize("seed", range(3))
def test_the_first_round_tries_each_quarter_of_a_range(seed):
    space = {"rate": {"low": 1.0, "high": 10_000.0, "log": True}, "batch": [8, 16, 32]}
    assert sorted(len(str(int(one["rate"]))) for one in suggest(space, [trial(1, 0.5)], 4, seed)) == [1, 2, 3, 4]


def test_a_range_has_the_type_of_its_setting():
    ranges = ["tune.space.epochs={low=1.0, high=9}", "tune.space.penalty={low=1, high=2, log=true}"]
    drawn = suggest(own_space(load_config(None, {}, ranges)), [], 4, seed=0)
    assert [(type(one["train.epochs"]), 1 < one["train.penalty"] < 2) for one in drawn] == [(int, True)] * 4


@pytest.mark.parametrize(
    ("assignment", "cause"),
    [
        ("epoch=[1]", "Did you mean train.epochs"),
        ("train.epochs=[1]", "without its section"),
        ("epochs=[1, 0]", "greater than or equal to 1, not 0"),
        ("epochs=[]", "give a list of values"),
        ("epochs=3", "give a list of values"),
        ("epochs={low=1, high=4, step=2}", "give a list of values"),
        ("epochs={low=4, high=1}", "low below high"),
        ("model={low='a', high='b'}", "two numbers"),
        ("patience={low=0, high=4, log=true}", "above 0"),
        ("device=['cpu']", "belongs to the machine"),
        ("seed=[1, 2]", "train.seed is set too"),
    ],
)
def test_a_wrong_space_is_refused_by_name(assignment, cause):
    config = load_config(None, {"train.seed": 0}, [f"tune.space.{assignment}"])
    with pytest.raises(ConfigError, match=f"^tune.space.{assignment.partition('=')[0]}: .*{cause}"):
        own_space(config)
