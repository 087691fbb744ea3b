import pytest
from support.payments import payments, write_rows


@pytest.fixture(scope="session")
def paying(mill_at, tmp_path_factory):
    """A store whose dataset has two runs. The first is in use."""
    folder = tmp_path_factory.mktemp("paying")
    mill = mill_at(folder / "store")
    mill.first = mill.run(write_rows(folder / "payments.csv", payments(1500)))["run"]
    mill.second = mill.train(train__model="table", train__epochs=1)["run"]
    return mill
