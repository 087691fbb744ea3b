"""The public Python interface to a trained model."""

import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardmill.config.load import validated
from shardmill.config.resolve import located, open_store
from shardmill.errors import ConfigError, DataError
from shardmill.inference.answers import Prediction
from shardmill.inference.items import Items
from shardmill.inference.predict import check_options
from shardmill.modalities.registry import modality_of
from shardmill.schema.secrets import set_secrets_apart
from shardmill.targets.registry import trainable_target_of

if TYPE_CHECKING:  # `from shardmill import *` must not need Keras.
    from shardmill.inference.predictor import LoadedRun, Predictor


def load_model(model: str, store: "str | os.PathLike[str] | None" = None, *, code_dir: str | None = None) -> "Model":
    """Load a dataset's promoted model, or a run's. `code_dir` has the modules of your own layers or transform."""
    from shardmill.inference.predictor import LoadedRun

    config = located(validated({"store": store, "code_dir": code_dir}))
    dataset, run = open_store(config).run(model)
    return Model(LoadedRun(dataset, run.run, config))


class Model:
    """One run's model, in this process. A later promotion does not change it. Get one from `load_model`."""

    def __init__(self, loaded: "LoadedRun") -> None:
        self._loaded, self._card = loaded, loaded.card

    def __repr__(self) -> str:
        return f"<Model {self.run}: {self._card.model}>"

    @property
    def run(self) -> str:
        """The run's id."""
        return self._loaded.run

    @property
    def classes(self) -> list[str]:
        """The class names. A model that predicts a number has none."""
        return list(self._card.classes)

    def predict(
        self, inputs: Any, *, probabilities: bool = False, threshold: float | None = None, skip_rejected: bool = False
    ) -> pa.Table:
        """The table that `shardmill predict` writes as Parquet, in the order of the inputs.

        `inputs` is a path, a URL or a file's bytes, or a list of those; a table, as Arrow, pandas, a dict of columns or
        a list of dicts; or a NumPy array of images. An item that cannot be read is an error, since the rows would no
        longer line up with the inputs, unless `skip_rejected`. Doubts about the input are Python warnings.
        """
        from shardmill.inference.predictor import Predictor

        check_options(trainable_target_of(self._card), self.run, threshold, probabilities)
        predictor = Predictor(self._loaded, threshold, probabilities)
        with tempfile.TemporaryDirectory() as scratch:
            try:
                predictions = list(self._predictions(predictor, inputs, Path(scratch)))
            except DataError as error:
                raise DataError(str(error).replace(f"{scratch}/", "")) from None
        if predictor.rejected and not skip_rejected:
            first = "{source}: {reason}".format(**predictor.rejected[0]).replace(f"{scratch}/", "")
            raise DataError(f"{first}. To go on without such items, pass skip_rejected=True.")
        for notice in predictor.warnings:
            warnings.warn(f"{notice.code}: {notice.message}".replace(f"{scratch}/", ""), stacklevel=2)
        named = (found | {"source": found["source"].removeprefix(f"{scratch}/")} for found in predictions)
        return pa.concat_tables(predictor.columns.tables(named))

    def _predictions(self, predictor: "Predictor", inputs: Any, scratch: Path) -> Iterator[Prediction]:
        """What is in memory goes into files, so that it is read exactly as the command reads it."""
        if isinstance(inputs, str | bytes | bytearray | os.PathLike):
            inputs = [inputs]
        if isinstance(inputs, np.ndarray) and inputs.dtype.kind not in "OUS":
            np.save(scratch / "array.npy", inputs)
            return predictor.of_locations([str(scratch / "array.npy")])
        if (table := _as_table(inputs)) is None:
            return predictor.of_locations([_location(one, scratch / str(at)) for at, one in enumerate(inputs)])
        if modality_of(self._card.layout).free_text:
            return predictor.of_items([self._texts(table)])
        pq.write_table(table, scratch / "table")
        return predictor.of_locations([str(scratch / "table")])

    def _texts(self, table: pa.Table) -> Items:
        layout = self._card.layout
        [feature] = inputs = modality_of(layout).inputs(layout)
        if feature.name not in table.column_names or table[feature.name].null_count:
            raise DataError(f"A model of texts needs a column called {feature.name}, with a text in every row.")
        texts = pa.table({feature.name: table[feature.name].cast(pa.large_string())})
        sources = [f"table:{row + 1}" for row in range(len(table))]
        return Items(sources, [None] * len(table), None, texts, inputs, layout)


def _as_table(inputs: Any) -> pa.Table | None:
    """None for a collection of files. NaN in a dict of cells is an empty one, as in pandas."""
    if isinstance(inputs, Sequence) and inputs and isinstance(inputs[0], Mapping):
        return pa.Table.from_struct_array(pa.array(inputs, from_pandas=True))
    if isinstance(inputs, Mapping) or hasattr(inputs, "columns"):
        return pa.table(inputs)
    return None


def _location(given: Any, spare: Path) -> str:
    if isinstance(given, bytes | bytearray):
        spare.write_bytes(given)
        return str(spare)
    if not isinstance(given, str | os.PathLike):
        raise ConfigError(f"predict takes paths, bytes, a table or an array, and got {type(given).__name__}.")
    return set_secrets_apart(os.fspath(given))
