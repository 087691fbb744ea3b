"""The default models on real data, and against scikit-learn."""

import numpy as np
import pytest
from sklearn.feature_extraction import DictVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support.data import FASHION, REAL, write

pytestmark = pytest.mark.slow
real = pytest.mark.skipif(not REAL.exists(), reason="the real datasets are not here")


def accuracy(result):
    return result["metrics"]["test"]["accuracy"]


def test_softmax_reaches_083_on_fashion_mnist(mill, needs):
    needs(FASHION.exists(), "Debian's dataset-fashion-mnist")
    assert accuracy(mill.run(FASHION, train__model="softmax")) >= 0.83


@real
def test_the_default_reaches_088_on_the_flowers(mill):
    result = mill.run(REAL / "flowers")
    assert (result["architecture"], result["embedded"]) == ("facebook/dinov2-small", 600)
    assert accuracy(result) >= 0.88  # On 60 photos.


@real
def test_resnet_50_learns_the_flowers_too(mill):
    settings = {"image__size": 96, "train__epochs": 2, "train__model": "timm/resnet50.a1_in1k"}
    assert accuracy(mill.run(REAL / "flowers", **settings)) >= 0.55  # Guessing scores 0.2.


def logistic_regression(data, without=()):
    """Its accuracy on the same splits, with scaled numbers, one-hot categories and flags for what is missing."""

    def split(name):
        records = list(data.records(name))
        labels = [record.pop("label") for record in records]
        rows = [{key: np.nan if v is None else v for key, v in row.items() if key not in without} for row in records]
        return rows, labels

    steps = DictVectorizer(sparse=False), SimpleImputer(add_indicator=True), StandardScaler()
    return make_pipeline(*steps, LogisticRegression(max_iter=1000)).fit(*split("train")).score(*split("test"))


@real
def test_the_table_model_matches_logistic_regression_on_the_penguins(mill):
    result = mill.run(REAL / "penguins.csv", source__label="species")
    assert accuracy(result) >= logistic_regression(mill.open()) - 0.01


def test_the_table_model_matches_logistic_regression_where_that_is_the_truth(mill, tmp_path):
    rng, count = np.random.default_rng(0), 40_000
    age, income, noise = rng.integers(18, 80, count), rng.lognormal(10, 0.8, count), rng.normal(size=count)
    job, town = rng.integers(0, 12, count), rng.zipf(1.5, count) % 200
    odds = (age - 50) / 15 + income / 40_000 + rng.normal(size=12)[job] + rng.normal(0, 0.5, 200)[town] - 1
    bought = rng.logistic(size=count) < odds
    told = [f"{value:.2f}" if n % 11 else "" for n, value in enumerate(income)]
    rows = [f"{n},{age[n]},{told[n]},{noise[n]:.3f},job {job[n]},t{town[n]},{bought[n]}" for n in range(count)]
    source = write(tmp_path / "t.csv", "\n".join(["customer_id,age,income,noise,job,town,bought", *rows]))
    result = mill.run(source, source__label="bought")
    assert accuracy(result) >= logistic_regression(mill.open(), without=["customer_id"]) - 0.01
