import pytest
from support.data import write

from shardmill.errors import ConfigError
from shardmill.storage.store import Store
from shardmill.versions.export import export


@pytest.mark.parametrize("compress", [True, False])
def test_an_export_goes_on_from_its_own_shards_and_never_replaces_others(mill, tmp_path, compress):
    for name, start in (("one", 0), ("other", 100)):
        rows = "".join(f"{start + n},{'ab'[n % 2]}\n" for n in range(30))
        mill.ingest(write(tmp_path / f"{name}.csv", f"x,label\n{rows}"), name=name)
    store, out = Store(mill.store), tmp_path / "out"

    def files():
        return {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}

    export(*store.version("one"), str(out), compress)
    whole = files()
    for path in [*out.glob("test-*"), *out.glob("dataset_info.json")]:  # As a kill leaves it.
        path.unlink()
    interrupted = files()
    with pytest.raises(ConfigError, match="other records than those of other@1"):
        export(*store.version("other"), str(out), compress)
    assert files() == interrupted
    export(*store.version("one"), str(out), compress)
    assert files() == whole
