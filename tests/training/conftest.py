import pytest
from support.data import write
from support.servers import ROOT

JAX = ROOT / ".tools" / "jax"


@pytest.fixture
def with_jax(needs, monkeypatch, pools):
    """JAX lies beside the environment. The commands and the child processes of this test find it."""
    needs((JAX / "jaxlib").is_dir(), "JAX (make .tools/jax)")
    monkeypatch.syspath_prepend(JAX)
    monkeypatch.setenv("PYTHONPATH", str(JAX))
    yield
    pools.trainers["jax"].release()


@pytest.fixture
def only_jax(with_jax, monkeypatch, tmp_path):
    """For the commands of this test, TensorFlow and Prefect are not installed."""
    absent = "import sys; sys.modules.update(tensorflow=None, prefect=None)"
    monkeypatch.setenv("PYTHONPATH", str(write(tmp_path / "site/sitecustomize.py", absent).parent), prepend=":")
