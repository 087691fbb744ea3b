"""How the blend's members are chosen and fitted, on tables that count as large and on others."""

import numpy as np
import pytest
from sklearn.neural_network import MLPClassifier, MLPRegressor

from shardmill.models.blend import members
from shardmill.models.blend.fitting import Fitter, held_scores
from shardmill.models.blend.folds import Fold
from shardmill.models.blend.members import MEMBERS, Task
from shardmill.models.blend.perceptron import Perceptron
from shardmill.schema.settings import TrainSettings

TREES, _, LINEAR, NETWORK, _, NETWORK_WITH_BACKBONE = MEMBERS[:6]
FOLD = Fold(np.arange(2000), np.arange(2000, 3000))


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr(members, "_LARGE", 1000)


def fitter_for(label, threads=1, kept=lambda name, step: step(), needs_backbone=False):
    random = np.random.default_rng(0)
    numbers, noise = random.normal(size=(2, 3000, 3)).astype(np.float32)
    labels = label(*numbers.T) + 0.1 * random.normal(size=3000)
    rows = {"numbers": numbers, "scaled": numbers, "embedded": noise}
    return Fitter(rows, Task(labels, 0, TrainSettings(), threads), kept, needs_backbone)


@pytest.mark.parametrize("classes", [0, 2, 4])
def test_the_network_takes_the_steps_of_scikit_learns(classes):
    inputs = np.random.default_rng(0).normal(size=(100, 5)).astype(np.float32)
    labels = inputs[:, :classes].argmax(axis=1) if classes else inputs[:, 0] * inputs[:, 1]
    task = Task(labels, classes, TrainSettings(), 1)
    ours = Perceptron((5, 8, 6, task.width), 0.3, np.random.RandomState(1))
    theirs = (MLPClassifier if classes else MLPRegressor)(
        hidden_layer_sizes=(8, 6),
        alpha=0.3,
        batch_size=16,
        learning_rate_init=0.01,
        random_state=np.random.RandomState(1),
    )
    for _ in range(3):
        ours.learn(inputs, task.slopes, 16, [0.01] * 7)
        theirs.partial_fit(inputs, labels, **{"classes": range(classes)} if classes else {})
    for found, expected in zip(
        [*ours.arrays[::2], *ours.arrays[1::2]], theirs.coefs_ + theirs.intercepts_, strict=True
    ):
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_only_the_members_that_help_go_on_from_the_sample(large):
    assert fitter_for(lambda a, b, c: a + 2 * b).promising([LINEAR, NETWORK], FOLD) == [LINEAR]
    assert fitter_for(lambda a, b, c: np.sign(a * b)).promising([TREES, LINEAR], FOLD) == [TREES]


def test_trees_go_on_though_they_do_not_help_on_the_sample(large):
    assert fitter_for(lambda a, b, c: a + 2 * b).promising([TREES, LINEAR], FOLD) == [TREES, LINEAR]


def test_a_model_of_files_keeps_a_member_that_reads_them_though_it_does_not_help(large):
    choices = [LINEAR, NETWORK_WITH_BACKBONE]
    assert fitter_for(lambda a, b, c: a).promising(choices, FOLD) == [LINEAR]
    assert NETWORK_WITH_BACKBONE in fitter_for(lambda a, b, c: a, needs_backbone=True).promising(choices, FOLD)


def test_the_fits_are_the_same_on_any_number_of_cores(large):
    fitters = [fitter_for(lambda a, b, c: a * b, threads) for threads in (1, 3)]
    one, several = (held_scores(fitter.fits("", {TREES: 5, NETWORK: None}, [FOLD])) for fitter in fitters)
    np.testing.assert_equal(list(one.values()), list(several.values()))
    assert fitters[0].task.loss(one[NETWORK], FOLD.held) < 0.03  # The noise alone gives 0.01, and a constant 1.


def test_a_member_whose_step_was_kept_is_not_fitted_again(large, monkeypatch):
    steps = {}

    def kept(name, step):
        return steps[name] if name in steps else steps.setdefault(name, step())

    fitter = fitter_for(lambda a, b, c: a, kept=kept)
    before = held_scores(fitter.fits("", {LINEAR: None}, [FOLD]))
    monkeypatch.setattr(LINEAR, "fit", lambda *_: pytest.fail("It was fitted again."))
    after = held_scores(fitter.fits("", {LINEAR: None, NETWORK: None}, [FOLD]))
    assert list(after) == [LINEAR, NETWORK]
    np.testing.assert_array_equal(after[LINEAR], before[LINEAR])
