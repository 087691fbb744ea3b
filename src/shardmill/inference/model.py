"""The public Python interface to a trained model."""

import contextlib
import math
import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardmill.config.load import validated
from shardmill.config.resolve import located, open_store
from shardmill.errors import ConfigError, DataError
from shardmill.inference.answers import Prediction
from shardmill.inference.predict import check_options
from shardmill.schema.secrets import set_secrets_apart

if TYPE_CHECKING:  # `from shardmill import *` must not need Keras.
    from shardmill.inference.loaded import LoadedRun
    from shardmill.inference.predictor import Predictor


def load_model(model: str, store: "str | os.PathLike[str] | None" = None, *, code_dir: str | None = None) -> "Model":
    """Load a dataset's promoted model, or a run's. `code_dir` has the modules of your own layers or transform."""
    from shardmill.inference.loaded import LoadedRun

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
        self,
        inputs: Any,
        *,
        probabilities: bool = False,
        threshold: float | None = None,
        explain: bool = False,
        skip_rejected: bool = False,
    ) -> pa.Table:
        """The table that `shardmill predict` writes as Parquet, in the order of the inputs.

        `inputs` is a path, a URL or a file's bytes, or a list of those; a table, as Arrow, pandas, a dict of columns or
        a list of dicts; or NumPy images, one or many. An item that cannot be read is an error, since the rows would no
        longer line up with the inputs, unless `skip_rejected`. Doubts about the input are Python warnings.
        """
        from shardmill.inference.predictor import Predictor

        check_options(self._loaded.version, self.run, threshold, probabilities)
        predictor = Predictor(self._loaded, threshold, probabilities, explain=explain)
        with tempfile.TemporaryDirectory() as scratch:
            try:
                predictions = list(self._predictions(predictor, inputs, Path(scratch)))
            except DataError as error:
                raise DataError(_without(scratch, str(error))) from None
        if predictor.rejected and not skip_rejected:
            first = _without(scratch, "{source}: {reason}".format(**predictor.rejected[0]))
            raise DataError(f"{first}. To go on without such items, pass skip_rejected=True.")
        for notice in predictor.warnings:
            warnings.warn(_without(scratch, f"{notice.code}: {notice.message}"), stacklevel=2)
        named = (found | {"source": _without(scratch, found["source"])} for found in predictions)
        return pa.concat_tables(predictor.columns.tables(named))

    def _predictions(self, predictor: "Predictor", inputs: Any, scratch: Path) -> Iterator[Prediction]:
        """What is in memory goes into files, so that it is read exactly as the command reads it."""
        if isinstance(inputs, str | bytes | bytearray | os.PathLike):
            inputs = [inputs]
        if _is_array(inputs):
            return predictor.of_locations([self._location(inputs, scratch / "array")])
        if (table := _as_table(inputs)) is None:
            return predictor.of_locations([self._location(one, scratch / str(at)) for at, one in enumerate(inputs)])
        pq.write_table(table, scratch / "table.parquet")
        return predictor.of_locations([str(scratch / "table.parquet")])

    def _location(self, given: Any, spare: Path) -> str:
        if isinstance(given, bytes | bytearray):
            spare.write_bytes(given)
            return str(spare)
        if _is_array(given):
            array, shape = np.asarray(given), self._card.image_shape
            is_grey = shape and array.ndim == 2 and array.shape[1] != math.prod(shape)
            np.save(spare.with_suffix(".npy"), array[None] if is_grey else array)
            return str(spare.with_suffix(".npy"))
        if not isinstance(given, str | os.PathLike):
            raise ConfigError(f"predict takes paths, bytes, a table or an array, and got {type(given).__name__}.")
        return set_secrets_apart(os.fspath(given))


def _without(scratch: str, text: str) -> str:
    """A name or a message that does not speak of the temporary files."""
    return text.replace(f"{scratch}/table.parquet", "table").replace(f"{scratch}/", "")


def _is_array(given: Any) -> bool:
    return isinstance(given, np.ndarray) and given.dtype.kind not in "OUS"


def _as_table(inputs: Any) -> pa.Table | None:
    """None for a collection of files."""
    if isinstance(inputs, pa.Table | pa.RecordBatch):
        return pa.table(inputs)
    if isinstance(inputs, Sequence) and inputs and isinstance(inputs[0], Mapping):
        inputs = {name: [row.get(name) for row in inputs] for name in dict.fromkeys(chain.from_iterable(inputs))}
    if not (isinstance(inputs, Mapping) or hasattr(inputs, "columns")):
        return None
    with contextlib.suppress(pa.ArrowInvalid, pa.ArrowTypeError):
        return pa.table(inputs)
    return pa.table({str(name): _column(cells) for name, cells in inputs.items()})


def _column(cells: Any) -> pa.Array:
    """NaN is an empty cell, as in pandas. Cells of several types, such as 1.5 and "NA", become text, as in a CSV."""
    with contextlib.suppress(pa.ArrowInvalid, pa.ArrowTypeError):
        return pa.array(cells, from_pandas=True)
    return pa.array([str(cell) if pa.scalar(cell, from_pandas=True).is_valid else None for cell in cells], pa.string())
