"""Which of a folder's files are data."""

import pytest
from support.data import write

from shardmill.config.load import load_config
from shardmill.sources.files.listing import list_files

FILES = ["cache/a.csv", "cached/b.csv", "kept/c.csv", "kept/datasets/d/e.csv"]


@pytest.mark.parametrize(
    ("source", "listed"), [("", ["cached/b.csv", "kept/c.csv"]), ("cache", ["a.csv"]), ("kept/datasets/d", ["e.csv"])]
)
def test_the_store_and_the_cache_are_no_data_unless_the_source_is_in_them(tmp_path, source, listed):
    for name in FILES:
        write(tmp_path / name, "n\n1\n")
    config = load_config(None, {"store": str(tmp_path / "kept"), "cache.dir": str(tmp_path / "cache")})
    assert [file.path for file in list_files(str(tmp_path / source), config).files] == listed
