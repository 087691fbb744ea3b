"""The predicting that the training process is asked to do. TensorFlow is imported only when it is called there."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from shardmill.inference.answers import Answers, Writer
from shardmill.inference.loaded import LoadedRun
from shardmill.inference.portions import Question, answer
from shardmill.schema.secrets import take_secrets
from shardmill.schema.settings import Config
from shardmill.storage.store import DatasetStore
from shardmill.watch.summaries import TrueScore

if TYPE_CHECKING:
    from shardmill.inference.labelled import Evaluation, Labelled


def predict(question: Question, writer: Writer | None, whole_urls: Mapping[str, str]) -> Answers:
    """Answer with a model that needs Keras. `whole_urls` has the secrets that the inputs lack."""
    take_secrets(whole_urls)
    return answer(question, writer)


def evaluate(dataset: DatasetStore, run: str, config: Config, labelled: "Labelled") -> "Evaluation":
    """Score a run's model on labelled input."""
    from shardmill.inference.scoring import evaluation_of

    return evaluation_of(LoadedRun(dataset, run, config), labelled)


def score(
    dataset: DatasetStore, run: str, config: Config, labelled: "Labelled", usable: np.ndarray
) -> TrueScore | None:
    """Its leading score on the `usable` records, or None if it has trained on copies of them all."""
    from shardmill.inference.scoring import predictions_on, true_score
    from shardmill.inference.trained_on import known_by_content

    loaded = LoadedRun(dataset, run, config)
    usable = usable & ~known_by_content(loaded, labelled)
    return true_score(loaded, predictions_on(loaded, labelled, usable)) if usable.any() else None
