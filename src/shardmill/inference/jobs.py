"""The predicting that the training process is asked to do. TensorFlow is imported only when it is called there."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from shardmill.execution.pools import in_training_process
from shardmill.inference.answers import Answers, Writer
from shardmill.inference.loaded import LoadedRun
from shardmill.inference.portions import Question, answer
from shardmill.schema.secrets import take_secrets
from shardmill.schema.settings import Config
from shardmill.storage.store import DatasetStore

T = TypeVar("T")


def predict(question: Question, writer: Writer | None, whole_urls: Mapping[str, str]) -> Answers:
    """Answer with a model that needs Keras. `whole_urls` has the secrets that the inputs lack."""
    take_secrets(whole_urls)
    return answer(question, writer)


def with_model(job: Callable[..., T], loaded: LoadedRun, *arguments: Any) -> T:
    """Call `job(loaded, *arguments)`: here if NumPy runs the model, and else in the training process."""
    if loaded.in_numpy:
        return job(loaded, *arguments)
    dataset, run, config = loaded.dataset, loaded.run, loaded.config
    return in_training_process(_loaded_again, job, dataset, run, config, *arguments, backend=config.train.backend)


def _loaded_again(job: Callable[..., T], dataset: DatasetStore, run: str, config: Config, *arguments: Any) -> T:
    return job(LoadedRun(dataset, run, config), *arguments)
