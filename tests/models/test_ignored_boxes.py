"""Crowds and difficult objects are neither objects nor background, in the loss and in the score."""

import numpy as np
import pytest

from shardmill.models.objectives.boxes import GridOfBoxes
from shardmill.targets.box_predictions import FALSE, HIT, IGNORED, BoxPredictions, Objects, outcomes_of
from shardmill.targets.detections import Detections


def loss(sure_of, ignored):
    """Of a grid of 8 by 8 with two classes, and an object of class 0 at the top left. `sure_of` is a cell and class."""
    outputs = np.zeros((1, 8, 8, 6), np.float32)
    outputs[..., :4], outputs[..., 4:] = (0, 0, 0.25, 0.25), 0.01
    if sure_of:
        outputs[0, sure_of[0], sure_of[1], 4 + sure_of[2]] = 0.9
    labels = {"boxes": np.float32([[[0, 0, 0.25, 0.25]]]), "labels": np.array([[0]])}
    labels |= {"ignored_boxes": np.float32([[ignored, [-1] * 4]]), "ignored_labels": np.array([[0, -1]])}
    return float(GridOfBoxes.losses(None, outputs, labels)[0][0])


@pytest.mark.parametrize(("sure_of", "change"), [((5, 1, 0), 0), ((5, 1, 1), 1), ((5, 6, 0), 1), ((0, 0, 0), -1)])
def test_the_loss_ignores_only_the_crowds_class_in_its_cells_that_have_no_object(sure_of, change):
    left_half = [0, 0, 1, 0.5]
    assert np.sign(loss(sure_of, left_half) - loss(None, left_half)) == change


@pytest.mark.parametrize(("mark", "of_a_part"), [(1, IGNORED), (2, FALSE)])
def test_a_difficult_object_excuses_only_boxes_that_overlap_it_as_hits_do(mark, of_a_part):
    objects = Objects.of({"boxes": [0, 0, 0.5, 0.5, 0.6, 0.6, 1, 1], "label": [0, 0], "crowd": [mark, 0]})
    corners = np.array([[0, 0, 0.5, 0.5], [0, 0, 0.5, 0.45], [0.6, 0.6, 1, 1], [0, 0, 0.1, 0.1]])
    found = Detections(corners, np.zeros(4, int), np.array([0.9, 0.8, 0.7, 0.6]))
    assert outcomes_of(found, objects)[:, 0].tolist() == [IGNORED, IGNORED, HIT, of_a_part]
    assert BoxPredictions.of([objects], [found], 1).score("map50") == 1
