import hashlib
import io
import shutil
import struct
import tarfile
import zipfile
import zlib

import pytest
from support.data import REAL, numbered_images, write, write_idx, write_photos
from support.servers import file_server

from shardmill.config.catalog import CATALOG, CatalogDataset
from shardmill.errors import DataError
from shardmill.schema.settings import DownloadSettings, LimitSettings
from shardmill.sources.fetch.archives import unpack
from shardmill.sources.fetch.download import download
from shardmill.sources.parts import Part
from shardmill.storage.locations import open_folder

DATA = bytes(range(256)) * 999 + b"end"
SHA256, QUICK = hashlib.sha256(DATA).hexdigest(), DownloadSettings(timeout=2, retries=2)


@pytest.mark.parametrize("script", [["cut", "cut"], ["stall"], ["cut", "whole"], ["wrong"], [503]])
def test_a_download_survives_a_bad_server(tmp_path, script):
    seen = []
    with file_server({"/f": DATA}, script, seen) as port:
        for _ in range(2):  # The second comes from the cache.
            download(f"http://127.0.0.1:{port}/f", tmp_path / "f", SHA256, QUICK)
    assert (tmp_path / "f").read_bytes() == DATA
    assert len(seen) == len(script) + (script[-1] != "whole")
    assert seen[1][1] == (f"bytes={len(DATA) // 2}-" if script[0] == "cut" else None)


@pytest.mark.parametrize(("script", "cause"), [(["wrong"] * 3, "checksum"), (["cut", 403], "HTTP 403")])
def test_a_failed_download_never_counts_as_done(tmp_path, script, cause):
    with file_server({"/f": DATA}, script) as port, pytest.raises(DataError, match=cause):
        download(f"http://127.0.0.1:{port}/f", tmp_path / "f", SHA256, QUICK)
    assert not (tmp_path / "f").exists()


def test_a_catalog_name_comes_from_a_mirror(mill, tmp_path, monkeypatch):
    files = {
        f"/{f.name}": f.read_bytes() for f in write_idx(tmp_path / "i", *numbered_images(40, 2), zipped=True).iterdir()
    }
    sums = {name[1:]: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    monkeypatch.setitem(CATALOG, "mnist", CatalogDataset("http://127.0.0.1:1", sums, ("b", "a")))
    with file_server(files) as port:
        result = mill.ingest("mnist", download__mirror=f"http://127.0.0.1:{port}")
    assert (result["converted"], result["classes"]) == (40, ["b", "a"])


def test_a_signed_urls_query_is_sent_and_never_stored(mill, tmp_path):
    seen = []
    with file_server({"/t.csv": b"a,label\n1,x\n2,y\n"}, seen=seen) as port:
        config = mill.config(f"http://127.0.0.1:{port}/t.csv?signature=hush")
        mill.ingest(config.source.uri)
    assert seen[0][0] == "/t.csv?signature=hush"
    assert "hush" not in config.model_dump_json()
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and b"hush" in file.read_bytes()]


@pytest.mark.parametrize(
    "name",
    ["made", pytest.param("flowers", marks=pytest.mark.slow), "penguins.csv", "penguins_raw.csv", "penguin-tfrecords"],
)
def test_a_folder_an_archive_and_a_url_give_the_same_records(mill, tmp_path, name):
    source = write_photos(tmp_path / "made", range(9)) if name == "made" else REAL / name
    if not source.exists():
        pytest.skip("the real datasets are not here")
    label = {"source__label": "species"} if "penguin" in name else {}
    assert mill.ingest(source, **label)["converted"] == {"made": 18, "flowers": 600, "penguin-tfrecords": 334}.get(
        name, 344
    )
    packed = [shutil.make_archive(str(tmp_path / "a"), kind, source.parent, name) for kind in ("zip", "tar")]
    mill.ingest(packed[0], name="zip", **label)
    with file_server({"/a": (tmp_path / "a.tar").read_bytes()}) as port:
        mill.ingest(f"http://127.0.0.1:{port}/a", name="url", **label)
    assert mill.records() == mill.records("zip") == mill.records("url")


def test_an_archive_may_not_escape_expand_without_end_or_stop_early(mill, tmp_path):
    with zipfile.ZipFile(tmp_path / "out.zip", "w") as archive:
        archive.writestr("../escaped.csv", "a\n1\n")
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", bytes(100 << 20))
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w", format=tarfile.USTAR_FORMAT) as archive:
        archive.add(write(tmp_path / "a.csv", "a\n1\n"), "a.csv")
    write(tmp_path / "cut.tar", out.getvalue()[:1024])
    for name, cause in (("out.zip", "outside its folder"), ("bomb.zip", "limits.expansion"), ("cut.tar", "cut short")):
        with pytest.raises(DataError, match=f"{name}.*{cause}"):
            mill.ingest(tmp_path / name)


def test_a_mirrors_query_goes_to_the_mirror_and_a_sources_does_not(mill, monkeypatch):
    seen = []
    monkeypatch.setenv("SHARDMILL_SOURCE_QUERY", "for=the-source")
    with file_server({}, seen=seen) as port, pytest.raises(DataError, match="HTTP 404") as caught:
        mill.ingest("flowers", download__mirror=f"http://127.0.0.1:{port}/m?key=hush")
    assert [path for path, _ in seen] == ["/m/flowers/flower_photos.tgz?key=hush", "/m/flower_photos.tgz?key=hush"]
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize(("crc_of", "expected"), [(b"\x8a\xae\xe2.txt", "Кот.txt"), (b"renamed since", "è«Γ.txt")])
def test_a_zips_unicode_path_field_names_its_member(tmp_path, crc_of, expected):
    field = b"\x01" + struct.pack("<I", zlib.crc32(crc_of)) + "Кот.txt".encode()
    member = zipfile.ZipInfo("???.txt")
    member.extra = struct.pack("<HH", 0x7075, len(field)) + field
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr(member, "text")
    data = packed.getvalue().replace(b"???.txt", "Кот.txt".encode("cp866"))  # As a Russian Windows stores it.
    write(tmp_path / "a.zip", data)
    unpack(open_folder(str(tmp_path)), Part("a.zip", len(data), ""), tmp_path / "out", LimitSettings())
    assert [path.name for path in (tmp_path / "out").iterdir()] == [expected]


def test_a_link_in_an_archive_is_a_copy_of_its_member_and_never_leads_outside(tmp_path):
    secret = write(tmp_path / "secret.txt", "not yours")
    links = {"soft": (tarfile.SYMTYPE, "a.txt"), "hard": (tarfile.LNKTYPE, "top/a.txt")}
    links |= {"up": (tarfile.SYMTYPE, "../../secret.txt"), "absolute": (tarfile.SYMTYPE, str(secret))}
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(write(tmp_path / "a.txt", "inside"), "top/a.txt")
        for name, (kind, leads_to) in links.items():
            member = tarfile.TarInfo(f"top/{name}")
            member.type, member.linkname = kind, leads_to
            archive.addfile(member)
    file = Part("a.tar", (tmp_path / "a.tar").stat().st_size, "")
    unpack(open_folder(str(tmp_path)), file, tmp_path / "out", LimitSettings())
    found = {path.name: path.read_text() for path in (tmp_path / "out/top").iterdir() if path.exists()}
    assert found == dict.fromkeys(["a.txt", "soft", "hard"], "inside")
