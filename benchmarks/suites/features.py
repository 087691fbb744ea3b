"""What stored features give on photos: accuracy, and the time of a first run and of a retrain.

FEATURE_PHOTOS is how many photos the runs have.
"""

import os
import shutil
import sys

import inputs
import rows
from measure import ROUNDS, STORE, WORK, clear, run, shardmill

from shardmill.models.published import published_weights

RELEASED = "e053199"
COUNT = int(os.environ.get("FEATURE_PHOTOS", 3600))
FOLDS = 5


def cross_validation():
    """Each fold is a default run with that fold as its test split. The features are shared, as in any dataset."""
    files, source, right = inputs.photo_files(), WORK / "folds", 0
    clear()
    for fold in range(FOLDS):
        clear(source)
        for number, file in enumerate(files):
            place = source / ("test" if number % FOLDS == fold else "train") / file.parent.name
            place.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, place)
        found = shardmill("run", source, "--direct", "--name", "bench", "--set", "split.validation=0").json["train"]
        right += found["metrics"]["test"]["accuracy"] * found["scored"]["test"]["records"]
    rows.score(f"Accuracy on {len(files):,} photos, by five-fold cross-validation", right / len(files), 0.92)


def first_run_and_retrain():
    """Both releases find their backbone in Hugging Face's cache."""
    old = inputs.released(f"released-{RELEASED}", RELEASED) / "site"
    photos = inputs.photos(f"photos-{COUNT}", range(COUNT))
    more = inputs.photos(f"photos-after-{COUNT}", range(COUNT, COUNT + COUNT // 100))
    source, flags = WORK / "growing", ("--direct", "--name", "bench")
    for backbone in ("facebook/dinov2-small", "timm/resnet18.a1_in1k"):
        published_weights(backbone)
    before, first, again = [], [], []
    for _ in range(ROUNDS):
        clear(source)
        shutil.copytree(photos, source)
        clear()
        command = (sys.executable, "-P", "-m", "shardmill", "run", source, *flags, "--json", "--store", STORE)
        before.append(run(*command, PYTHONPATH=str(old)))
        assert before[-1].json["train"]["architecture"] == "timm/resnet18.a1_in1k"
        clear()
        first.append(shardmill("run", source, *flags))
        shutil.copytree(more, source, dirs_exist_ok=True)
        again.append(shardmill("retrain", source, *flags))
        assert [ran.json["train"]["embedded"] for ran in (first[-1], again[-1])] == [COUNT, COUNT // 100]
    before, first, again = ([ran.seconds for ran in way] for way in (before, first, again))
    rows.faster(f"A first default `run` on {COUNT:,} photos; release 0.1.0", first, before, 3)
    rows.faster(f"`retrain` after 1% more, which embeds only those {COUNT // 100}; the first run", again, first, 5)


BENCHMARKS = (cross_validation, first_run_and_retrain)
