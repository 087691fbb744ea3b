"""Sources behind fsspec's drivers: an FTP server on loopback, memory, and a chain into a zip."""

import shutil
import sys
import threading
import uuid

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import FTPServer
from support.data import write, write_photos

from shardmill.errors import ConfigError, DeniedError, TransientError
from shardmill.storage.locations import open_source


@pytest.fixture
def ftp(tmp_path):
    """Serves tmp_path/served to ann, whose password is hush. Gives the host and port."""

    class Handler(FTPHandler):
        authorizer, auth_failed_timeout = DummyAuthorizer(), 0.01

    def serve():
        while not done.is_set():
            server.ioloop.loop(0.02, blocking=False)
        server.close_all()

    (tmp_path / "served").mkdir()
    Handler.authorizer.add_user("ann", "hush", str(tmp_path / "served"))
    server, done = FTPServer(("127.0.0.1", 0), Handler, IOLoop()), threading.Event()
    (thread := threading.Thread(target=serve)).start()
    yield f"127.0.0.1:{server.address[1]}"
    done.set()
    thread.join()


@pytest.fixture
def memory(in_process):
    """A URL in this process's memory, which is where the workers' jobs then run."""
    return f"memory://{uuid.uuid4().hex}"


def test_workers_read_ftp_with_a_password_that_is_kept_nowhere(mill, ftp, tmp_path):
    photos = write_photos(tmp_path / "served/p", range(6))
    config = mill.config(f"ftp://ann:hush@{ftp}/p")
    assert config.source.uri == f"ftp://{ftp}/p"
    assert mill.ingest(config.source.uri)["converted"] == 12
    mill.ingest(photos, name="local")
    assert mill.records() == mill.records("local")
    write_photos(photos, range(2), ["blue"])
    assert mill.ingest(config.source.uri)["converted"] == 2
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and b"hush" in file.read_bytes()]


def test_a_wrong_password_and_a_wrong_path_are_told_apart(mill, ftp):
    with pytest.raises(DeniedError, match="denied") as caught:
        mill.ingest(f"ftp://ann:guess@{ftp}/p")
    assert "guess" not in str(caught.value)
    with pytest.raises(ConfigError, match="does not exist"):
        mill.ingest(f"ftp://ann:hush@{ftp}/p")


@pytest.mark.parametrize("ending", ["t", "t/a.csv", "t/*.csv"])
def test_an_edit_of_the_same_size_is_seen_in_a_folder_a_file_and_a_glob(mill, memory, ending):
    for last, converted in ((b"2", 2), (b"2", 0), (b"3", 1)):
        MemoryFileSystem().pipe(f"{memory}/t/a.csv", b"a,label\n1,x\n%s,y\n" % last)
        assert mill.ingest(f"{memory}/{ending}", quality__max_lost=1)["converted"] == converted


def test_a_chain_and_a_file_url_give_the_records_of_the_folder(mill, tmp_path):
    photos = write_photos(tmp_path / "p", range(4))
    packed = shutil.make_archive(str(tmp_path / "a"), "zip", tmp_path, "p")
    mill.ingest(f"zip://p::file://{packed}", name="chain")
    mill.ingest(f"file://{photos}")
    assert len(mill.records()) == 8
    assert mill.records() == mill.records("chain")


def test_a_driver_that_tells_no_time_never_vouches_for_a_file(memory, monkeypatch):
    MemoryFileSystem().pipe(f"{memory}/a", b"1")
    monkeypatch.setattr(MemoryFileSystem, "info", lambda self, path: {"name": path, "size": 1, "type": "file"})
    folder = open_source(memory)
    assert folder.stat("a") == folder.stat("a") != open_source(memory).stat("a")


def test_a_folder_that_cannot_be_listed_is_not_taken_for_empty(ftp, tmp_path, monkeypatch):
    write(tmp_path / "served/p/cats/1.txt", "one")
    driver = fsspec.get_filesystem_class("ftp")
    listed = driver.ls

    def ls(self, path, **options):
        if path.endswith("cats"):
            raise ConnectionResetError
        return listed(self, path, **options)

    monkeypatch.setattr(driver, "ls", ls)
    with pytest.raises(TransientError):
        list(open_source(f"ftp://ann:hush@{ftp}/p").walk())


@pytest.mark.parametrize(("scheme", "module", "extra"), [("gs", "gcsfs", "gcs"), ("az", "adlfs", "azure")])
def test_a_missing_driver_names_its_extra(mill, monkeypatch, scheme, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ConfigError, match=rf"shardmill\[{extra}\]"):
        mill.ingest(f"{scheme}://bucket/photos")


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("az://box/photos?sv=1&sig=hush", "az://box/photos"),
        ("abfs://box@account.example/a?.csv", "abfs://box@account.example/a?.csv"),
        ("hf://datasets/ann/beans@main/data", "hf://datasets/ann/beans@main/data"),
        ("zip://*.csv::sftp://ann:hu@sh@host/a.zip", "zip://*.csv::sftp://host/a.zip"),
    ],
)
def test_a_config_holds_a_url_without_its_secrets(mill, given, kept):
    assert mill.config(given).source.uri == kept


def test_keys_in_an_s3_url_are_refused_before_they_reach_a_flow(mill):
    with pytest.raises(ConfigError, match="AWS_ACCESS_KEY_ID") as caught:
        mill.config("s3://key:hush@bucket/photos")
    assert "hush" not in str(caught.value)
