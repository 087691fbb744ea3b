"""A new modality, target or model is a class, its Keras side and a line in a registry, as docs/extending.md says."""

from pathlib import Path

import keras
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from support.data import write

from shardmill.feed.registry import BATCHERS
from shardmill.feed.tensors import Batcher, Spec, Tensors
from shardmill.modalities.base import Modality
from shardmill.modalities.registry import MODALITIES
from shardmill.models.networks.base import TrunkAndHead
from shardmill.models.networks.registry import NETWORKS
from shardmill.models.objectives.number import SquaredError
from shardmill.models.objectives.registry import OBJECTIVES
from shardmill.models.specs import registry
from shardmill.models.specs.base import Default, ModelSpec, Schedule
from shardmill.schema import kinds
from shardmill.storage.store import Store
from shardmill.targets.base import Labels
from shardmill.targets.number import Number
from shardmill.targets.registry import TARGETS


class Counts(Number):
    """A target: whole numbers that are never negative."""

    task = "counts"
    batch_dtype = "int64"
    metrics = ("mae", "loss")

    @classmethod
    def settle(cls, raw, earlier_classes):
        return Labels(cls(), raw.numbers.astype(np.int64))

    def index_column(self, values):
        return pa.array(values, pa.int64())

    def answer(self, output):
        return {"count": round(float(output[0]))}


class Poisson(SquaredError):
    def last_layer(self, scores):
        return keras.layers.Activation("exponential")(scores)

    def losses(self, outputs, labels):
        rates, labels = outputs[:, 0], tf.cast(labels, tf.float32)
        return rates - labels * tf.math.log(rates), tf.abs(rates - labels)

    def epoch_scores(self, loss, measure):
        return {"loss": loss, "mae": measure}


class Genes(Modality):
    """A modality: texts of the letters ACGT, which a model gets as the share of each."""

    subject = "genes"
    features_title = "Bases"


class GeneBatcher(Batcher, Tensors):
    specs = {"shares": Spec("float32", (4,))}  # noqa: RUF012

    def tensors(self, manifest, request):
        return self

    def arrays(self, table):
        shares = [[gene.count(base) / len(gene) for base in "ACGT"] for gene in table["text"].to_pylist()]
        return {"shares": np.array(shares, np.float32)}

    def raw_batches(self, table, inputs, shape, scaling):
        yield self.arrays(table)["shares"]


class GeneModel(ModelSpec):
    """A model: a line through those shares."""

    name = "line"
    reads = "genes"

    def default_for(self, manifest):
        return Default(self.name, "genes")

    def schedule(self, steps, settings):
        return Schedule(epochs=12, learning_rate=0.2)


class Line(TrunkAndHead):
    name = "line"

    def trunk(self):
        shares = keras.Input((4,))
        return shares, shares


@pytest.fixture(autouse=True)
def toys(monkeypatch, in_process):
    monkeypatch.setitem(kinds.TASKS, "counts", {"label": "int64"})
    monkeypatch.setitem(TARGETS, "counts", Counts)
    monkeypatch.setattr(kinds, "KINDS", [*kinds.KINDS, "gene"])
    monkeypatch.setitem(MODALITIES, "gene", Genes)
    monkeypatch.setitem(BATCHERS, "gene", GeneBatcher)
    monkeypatch.setitem(OBJECTIVES, Counts, Poisson)
    monkeypatch.setitem(NETWORKS, GeneModel, Line)
    monkeypatch.setattr(registry, "MODELS", [*registry.MODELS, GeneModel()])


@pytest.mark.slow
def test_a_new_target_is_ingested_trained_judged_and_predicted(mill, tmp_path):
    rows = [f"{number},{'ab'[number % 2]},{[1, 7][number % 2]}" for number in range(300)]
    source = write(tmp_path / "t.csv", "\n".join(["id,shop,sales", *rows]))
    result = mill.retrain(source, source__label="sales", source__task="counts", train__epochs=15)
    assert (result["ingest"]["task"], result["verdict"]["metric"], result["promoted"]) == ("counts", "mae", True)
    assert list(result["train"]["metrics"]["test"]) == ["mae", "loss"]
    answers = mill.predict(write(tmp_path / "new.csv", "shop,town\na,x\nb,y\n"))["predictions"]
    assert [answer["count"] for answer in answers] == [1, 7]


def test_a_new_modality_is_fed_to_a_new_model_reported_and_predicted(mill, tmp_path):
    for number in range(1, 31):
        write(tmp_path / f"g/weak/{number}.txt", "AT" * (number + 9) + "GC")
        write(tmp_path / f"g/strong/{number}.txt", "GC" * (number + 9) + "AT")
    mill.ingest(tmp_path / "g")
    dataset, texts = Store(mill.store).version("d")  # A source format would set the kind itself.
    dataset.publish(texts.model_copy(update={"version": 2, "layout": texts.layout.model_copy(update={"kind": "gene"})}))

    shares, _ = next(iter(mill.open().feed(batch_size=5)))
    np.testing.assert_allclose(shares.numpy().sum(axis=1), np.ones(5), rtol=1e-6)
    result = mill.train()
    assert (result["architecture"], result["metrics"]["test"]["accuracy"]) == ("line", 1)
    assert "GCGC" in Path(result["report"]).read_text()
    assert mill.predict(write(tmp_path / "new.txt", "ATTATAAT"))["predictions"][0]["class"] == "weak"
