"""The metrics of boxes and masks, against pycocotools and scikit-learn."""

import io
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import accuracy_score, jaccard_score
from support.annotations import coco_scores

from shardmill.errors import DataError
from shardmill.evaluation.chance import gap_by_chance, interval
from shardmill.targets.base import ScoredBatch
from shardmill.targets.box_predictions import BoxPredictions, Objects
from shardmill.targets.detection import Detection
from shardmill.targets.detections import Detections, proposals
from shardmill.targets.segmentation import Segmentation, Segments
from shardmill.targets.spatial_task import PhotoOnCanvas

VERSION = SimpleNamespace(reference="d@1")


def random_corners(rng, count):
    low = rng.random((count, 2)) * 0.6
    return np.hstack([low, low + 0.05 + rng.random((count, 2)) * 0.35])


def scenes(seed, records=25, noise=0.03):
    """Objects of 3 of 4 classes with crowds among them, and boxes that are near, doubled, astray, tied or too many."""
    rng, labels, found = np.random.default_rng(seed), [], []
    for row in range(records):
        count = int(rng.integers(0, 7))
        labels.append(Objects(random_corners(rng, count), rng.integers(0, 3, count), rng.random(count) < 0.15))
        near = rng.integers(0, count, 2 * count) if count else np.zeros(0, int)
        stray = 450 if row == 3 else int(rng.integers(0, 4))
        shaken = labels[-1].corners[near] + rng.uniform(-noise, noise, (len(near), 4)).clip(-0.02, 0.02)
        corners = np.vstack([shaken, random_corners(rng, stray)])
        classes = np.append(labels[-1].classes[near], rng.integers(0, 4, stray))
        probabilities = np.append(rng.random(len(near)), rng.random(stray) / 2).round(2)
        found.append(Detections(corners, classes, probabilities).among(np.argsort(-probabilities, kind="stable")))
    return labels, found


def test_a_mistake_marks_the_objects_that_are_missed_and_the_boxes_that_are_false():
    left, middle, right, crowd = ([0.4, x, 0.6, x + 0.2] for x in (0.0, 0.25, 0.5, 0.75))
    record = {"boxes": [left, middle, right, crowd], "label": [0, 0, 1, 0], "crowd": [0, 0, 0, 1]}
    # A hit, its double, one of the wrong class, one in the crowd, and one that is not sure enough to be given.
    corners, chances = np.array([left, left, right, crowd, middle]), np.array([0.99, 0.98, 0.97, 0.96, 0.06])
    predictions = BoxPredictions.of([Objects.of(record)], [Detections(corners, np.zeros(5, int), chances)], 2)
    target = Detection(["a", "b"])
    label, answer = target.side_by_side(predictions, 0, record)
    assert (label["marks"], answer["marks"]) == (["", "missed", "missed", ""], ["", "false", "false", ""])
    assert target.mistakes(predictions, 1)[0][1:] == ("2 of 3 missed", "2 false")
    above = np.asarray(target.drawn(Image.new("RGB", (256, 256)), label))[:98].any(axis=(0, 2))
    assert [bool(above[x + 10]) for x in (0, 64, 128, 192)] == [False, True, True, False]


@pytest.mark.parametrize("seed", range(8))
def test_mean_average_precision_is_that_of_pycocotools(seed):
    labels, found = scenes(seed)
    scores = BoxPredictions.of(labels, found, 4).scores(("map", "map50"))
    assert 0.02 < scores["map"] < scores["map50"] < 1
    assert scores == pytest.approx(coco_scores(labels, found, 4), abs=1e-9)


def test_a_weight_counts_a_record_as_often_and_nought_leaves_it_out():
    labels, found = scenes(1)
    rng = np.random.default_rng(0)
    found = [Detections(boxes.corners, boxes.classes, np.sort(rng.random(len(boxes.classes)))[::-1]) for boxes in found]
    predictions, weights = BoxPredictions.of(labels, found, 4), rng.integers(0, 3, len(labels))
    repeated = predictions.among(np.repeat(np.arange(len(labels)), weights))
    assert predictions.score("map", weights) == pytest.approx(repeated.score("map"))
    low, high = interval(predictions, "map50")
    assert 0 < low < predictions.score("map50") < high < 1


def test_chance_explains_no_gap_between_a_detector_and_itself_on_another_scale():
    labels, found = scenes(2)
    timid = [Detections(boxes.corners, boxes.classes, boxes.probabilities / 10) for boxes in found]
    one, other = (BoxPredictions.of(labels, some, 4) for some in (found, timid))
    assert gap_by_chance(one, other, "map50", 0.05) == one.worth_of_a_record("map50")


def test_boxes_of_one_object_become_one_and_other_classes_stay():
    cells = [
        [0.1, 0.1, 0.5, 0.5, 0.6, 0.0],
        [0.1, 0.1, 0.5, 0.52, 0.9, 0.5],
        [0.1, 0.4, 0.5, 0.8, 0.7, 0.0],
        [0.6, 0.6, 0.9, 0.9, 0.01, 0.01],
    ]
    found = proposals(np.reshape(cells, (2, 2, 6)))
    assert (found.classes.tolist(), found.probabilities.tolist()) == ([0, 0, 1], [0.9, 0.7, 0.5])


def test_a_box_on_the_canvas_is_answered_in_the_photos_pixels():
    """A photo of 1000 by 400 covers the top 40% of a square. The second box lies in the padding."""
    grid = np.array([[[0.1, 0.2, 0.5, 0.6, 0.0, 0.8], [0.6, 0.2, 0.9, 0.6, 0.9, 0.0]]], np.float32)
    target = Detection(["cat", "dog"])
    (box,) = target.answer(target.located(grid, PhotoOnCanvas(400, 1000, (0.4, 1.0))))["boxes"]
    assert box == {"label": "dog", "probability": 0.8, "xmin": 200, "ymin": 100, "xmax": 600, "ymax": 400}


def test_a_detector_with_other_ids_is_scored_by_its_class_names():
    record = {"boxes": [0.1, 0.1, 0.5, 0.5], "label": [1], "crowd": [0]}
    found = Detections(np.array([[0.1, 0.1, 0.5, 0.5]] * 2), np.array([2, 0]), np.array([0.9, 0.8]))
    target, batches = Detection(["cat", "dog"]), [ScoredBatch([record], [found])]
    assert target.predictions(batches, VERSION, ("dog", "cat", "fox")).score("map") == 1
    assert target.predictions(batches, VERSION, ("cat", "dog", "fox")).score("map") == 0
    with pytest.raises(DataError, match="none of the classes"):
        target.predictions(batches, VERSION, ("x", "y", "z"))


@pytest.mark.parametrize("target", [Detection(["a", "b"]), Segmentation(list("abcdef"))])
def test_a_model_that_answers_nan_is_not_taken_to_have_found_nothing(target):
    located = target.located(np.full((4, 4, 6), np.nan, np.float32), PhotoOnCanvas(4, 4, (1.0, 1.0)))
    record = {"boxes": [0, 0, 1, 1], "label": [0], "crowd": [0], "mask": png(np.zeros((4, 4), np.uint8))}
    assert np.isnan(
        target.predictions([ScoredBatch([record], [located])], VERSION, target.classes).score(target.metrics[0])
    )
    with pytest.raises(DataError, match="NaN"):
        target.answer(located)


def png(ids):
    Image.fromarray(ids).save(out := io.BytesIO(), "PNG")
    return out.getvalue()


def test_mean_iou_is_that_of_scikit_learn_at_the_masks_own_size():
    """The model saw the photos at half their size, knows the classes in another order, and has one more."""
    rng = np.random.default_rng(0)
    truth = [rng.choice([0, 1, 2, 255], (2 * side, 12), p=[0.5, 0.3, 0.1, 0.1]).astype(np.uint8) for side in (4, 7, 9)]
    theirs = [rng.integers(0, 5, (len(mask) // 2, 6), np.uint8) for mask in truth]
    answers = [Segments(ids, *mask.shape, True) for ids, mask in zip(theirs, truth, strict=True)]
    batch = ScoredBatch([{"mask": png(mask)} for mask in truth], answers)
    predictions = Segmentation("abcd").predictions([batch], VERSION, tuple("cabdx"))

    true = np.concatenate([mask.ravel() for mask in truth])
    given = np.concatenate([np.array([2, 0, 1, 3, 9])[ids].repeat(2, 0).repeat(2, 1).ravel() for ids in theirs])
    true, given = true[true != 255], given[true != 255]
    assert predictions.score("mean_iou") == pytest.approx(jaccard_score(true, given, labels=[0, 1, 2], average="macro"))
    assert predictions.score("pixel_accuracy") == pytest.approx(accuracy_score(true, given))
