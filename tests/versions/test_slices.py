import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.data import encoded, write

from shardmill.errors import ConfigError
from shardmill.storage.store import Store
from shardmill.versions.slices import slices_of


def sliced(mill, *names):
    dataset, manifest = Store(mill.store).version("d")
    slices = slices_of(dataset.folder, manifest, "train", names, "macro_f1")
    return {found.value: np.flatnonzero(found.members).tolist() for found in slices}


def test_a_column_beside_images_and_the_classes_cut_slices(mill, tmp_path):
    images = [{"bytes": encoded(np.full((4, 4, 3), number, np.uint8)), "path": None} for number in range(30)]
    clinics = [["north", "south", None][number % 3] for number in range(30)]
    pq.write_table(
        pa.table({"image": images, "clinic": clinics, "label": ["ill", "well"] * 15}), tmp_path / "t.parquet"
    )
    mill.ingest(tmp_path / "t.parquet")
    records = list(mill.open().records("train"))

    def places(feature, value):
        return [at for at, record in enumerate(records) if record[feature] == value]

    expected = {name or "(missing)": places("clinic", name) for name in ("north", "south", None)}
    assert sliced(mill, "clinic", "class") == expected | {"ill": places("label", 0), "well": places("label", 1)}


def test_many_numbers_are_cut_into_quarters_and_a_number_is_no_class(mill, tmp_path):
    source = write(tmp_path / "t.csv", "age,y\n" + "".join(f"{age},{age}.5\n" for age in range(1, 101)))
    mill.ingest(source, source__label="y", split__validation=0, split__test=0)
    sizes = {value: len(rows) for value, rows in sliced(mill, "age").items()}
    assert sizes == {"1 to 25": 25, "26 to 50": 25, "51 to 75": 25, "76 to 100": 25}
    with pytest.raises(ConfigError, match="no classes"):
        sliced(mill, "y")
