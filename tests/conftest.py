import contextlib
import gc
import operator
import os
import uuid
from collections import defaultdict
from statistics import fmean

import pytest
from hypothesis import settings
from support import servers, sparing
from support.mill import Mill

from shardmill.execution.collector import collect_seldom
from shardmill.execution.pools import child_processes
from shardmill.orchestration.mode import run_without_prefect
from shardmill.storage import holds

for _name in [name for name in os.environ if name.startswith(("SHARDMILL_", "PREFECT_", "AWS_", "MLFLOW_"))]:
    del os.environ[_name]
os.environ.update(servers.OFFLINE)
os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_WAIT_POLICY="passive")  # A thread that spins takes another test's core.
collect_seldom()
run_without_prefect()  # In this process. The tests of Prefect's side start their own.
settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the slow tests, and what support/sparing.py names")
    parser.addoption("--whole-runs", action="store_true", help="with --quick, leave out only the slow tests")


def pytest_configure(config):
    if config.option.quick:
        config.option.markexpr, sparing.quick = "not slow", True


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Begin with the files that are mostly slow tests, so that no worker is left alone with a long one at the end."""
    marks = defaultdict(list)
    for item in items:
        marks[item.path].append(item.get_closest_marker("slow") is not None)
    shares = {path: fmean(are_slow) for path, are_slow in marks.items()}
    items.sort(key=lambda item: -shares[item.path])


def pytest_collection_finish():
    gc.freeze()  # Or each full collection walks all that the tests have imported.


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    options, is_marked = item.config.option, item.get_closest_marker("whole_runs") is not None
    is_spared = item.get_closest_marker("without_exports") or (options.quick and not options.whole_runs)
    sparing.whole_runs = is_marked or not is_spared


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    with contextlib.nullcontext() if sparing.whole_runs else sparing.without_plots():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and "pools" in item.fixturenames and not sparing.whole_runs:
        report.sections.append(("Left out", "SavedModels and plots. If the test needs them, mark it whole_runs."))
    return report


def require(available, what):
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed, and could not be had")


@pytest.fixture(scope="session", autouse=True)
def homes(tmp_path_factory):
    os.environ["SHARDMILL_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["PREFECT_HOME"] = str(tmp_path_factory.mktemp("prefect"))


@pytest.fixture(scope="session")
def pools(homes):
    """The child processes, which all tests share."""
    with child_processes(2) as shared:
        sparing.spare(shared)
        yield shared


@pytest.fixture
def mill(tmp_path, pools, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Mill(tmp_path / "store")


@pytest.fixture(scope="session")
def mill_at(pools):
    """Makes a Mill on a given store, for a fixture that several tests share."""
    return Mill


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    require(servers.minio_program(), "MinIO (conda-forge's minio-server, through micromamba)")
    with servers.minio(tmp_path_factory.mktemp("minio") / "data") as port:
        yield port


@pytest.fixture(scope="session")
def seaweedfs(tmp_path_factory):
    require(servers.seaweedfs_program(), "SeaweedFS (conda-forge's seaweedfs, through micromamba)")
    with servers.seaweedfs(tmp_path_factory.mktemp("seaweedfs") / "data") as port:
        yield port


@pytest.fixture
def s3_through(monkeypatch, mill, pools):
    """Makes a Mill whose store is in S3, reached at a given port.

    Children keep the environment they began with, so the test gets its own, while the shared ones wait.
    """
    for children in (pools.workers, pools.trainer):
        monkeypatch.setattr(children, "_children", {})

    def end_children():
        pools.workers.release()
        pools.trainer.release()

    def make(port):
        for name, value in servers.s3_environment(port).items():
            monkeypatch.setenv(name, value)
        end_children()
        return Mill(f"s3://data/{uuid.uuid4().hex}")

    yield make
    holds.release_all()
    end_children()


@pytest.fixture
def in_process(pools, monkeypatch):
    """Do the children's work in this process, one job at a time, where a test can reach into it."""
    monkeypatch.setattr(pools.workers, "size", 1)
    monkeypatch.setattr(pools.workers, "call", operator.call)
    monkeypatch.setattr(pools.trainer, "call", sparing.trainer_call(operator.call))


@pytest.fixture
def s3_mill(s3_through, minio):
    return s3_through(minio)


@pytest.fixture
def needs():
    return require
