"""The public Python interface to a trained model."""

import contextlib
import io
import math
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.config.load import validated
from shardmill.config.resolve import located, open_store
from shardmill.errors import ConfigError, DataError
from shardmill.inference.answers import Batch
from shardmill.inference.in_memory import PlainRows, column_of, listing_of, listing_of_table
from shardmill.inference.loaded import LoadedRun
from shardmill.inference.predict import check_options
from shardmill.inference.predictor import Predictor
from shardmill.inference.usual import Usual
from shardmill.schema.secrets import set_secrets_apart
from shardmill.sources.files.listing import Listing
from shardmill.storage.locations import open_folder


def load_model(model: str, store: "str | os.PathLike[str] | None" = None, *, code_dir: str | None = None) -> "Model":
    """Load a dataset's promoted model, or a run's. `code_dir` has the modules of your own layers or transform."""
    config = located(validated({"store": store, "code_dir": code_dir}))
    dataset, run = open_store(config).run(model)
    return Model(LoadedRun(dataset, run.run, config))


class Model:
    """One run's model, in this process. A later promotion does not change it. Get one from `load_model`."""

    def __init__(self, loaded: LoadedRun) -> None:
        self._loaded, self._card, self._usual = loaded, loaded.card, Usual(loaded)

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
        check_options(self._loaded.version, self.run, threshold, probabilities)
        predictor = Predictor(self._loaded, self._usual, threshold, probabilities, explain=explain)
        batches = list(self._predictions(predictor, inputs))
        predictor.require_answers()
        if predictor.observed.rejected and not skip_rejected:
            first = "{source}: {reason}".format(**predictor.observed.rejected[0])
            raise DataError(f"{first}. To go on without such items, pass skip_rejected=True.")
        for notice in predictor.warnings:
            warnings.warn(f"{notice.code}: {notice.message}", stacklevel=2)
        return pa.concat_tables(predictor.columns.tables(batches))

    def _predictions(self, predictor: Predictor, inputs: Any) -> Iterator[Batch]:
        if isinstance(inputs, str | bytes | bytearray | os.PathLike):
            inputs = [inputs]
        if _is_array(inputs):
            return predictor.of_inputs([self._input(inputs, "array")])
        if (table := _as_table(inputs)) is None:
            return predictor.of_inputs([self._input(one, str(at)) for at, one in enumerate(inputs)])
        if items := self._plain_rows.items(table, [f"table:{row}" for row in range(1, len(table) + 1)]):
            return predictor.of_items([items])
        return predictor.of_inputs([listing_of_table("table", table, open_folder("."))])

    @cached_property
    def _plain_rows(self) -> PlainRows:
        return PlainRows(self._loaded.needs)

    def _input(self, given: Any, name: str) -> str | Listing:
        if _is_array(given):
            array, shape = np.asarray(given), self._card.image_shape
            is_grey = shape and array.ndim == 2 and array.shape[1] != math.prod(shape)
            np.save(file := io.BytesIO(), array[None] if is_grey else array)
            given, name = file.getvalue(), f"{name}.npy"
        if isinstance(given, bytes | bytearray):
            return listing_of(name, {name: bytes(given)}, open_folder("."))
        if not isinstance(given, str | os.PathLike):
            raise ConfigError(f"predict takes paths, bytes, a table or an array, and got {type(given).__name__}.")
        return set_secrets_apart(os.fspath(given))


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
    with contextlib.suppress(pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
        return pa.table(inputs)
    return pa.table({str(name): column_of(cells) for name, cells in inputs.items()})
