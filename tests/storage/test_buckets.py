"""What real buckets do: policies, restarts, stalls, and servers that only look like S3."""

import errno
import json
import os
import pickle
import socket
import ssl
import subprocess
import sys
import threading
import time
import uuid

import botocore.session
import pytest
from support import servers
from support.data import upload, write_photos

from shardmill.cli import main
from shardmill.errors import ConfigError, DeniedError, StoreError, TransientError
from shardmill.storage import s3_requests
from shardmill.storage.locations import open_folder

TABLE = b"a,label\n1,x\n2,y\n"


def client(service):
    return botocore.session.get_session().create_client(service)


def policy(bucket, prefix, actions, **more):
    listing = {"Action": ["s3:ListBucket"], "Resource": [f"arn:aws:s3:::{bucket}"]}
    listing["Condition"] = {"StringLike": {"s3:prefix": [prefix]}}
    objects = {"Action": actions, "Resource": [f"arn:aws:s3:::{bucket}/{prefix}"]}
    statements = [{"Effect": "Allow"} | more | statement for statement in (listing, objects)]
    return json.dumps({"Version": "2012-10-17", "Statement": statements})


def take_role(allowed, monkeypatch):
    keys = client("sts").assume_role(RoleArn="arn:xxx:xxx:xxx:xxxx", RoleSessionName="test", Policy=allowed)
    for name, key in (("ACCESS_KEY_ID", "AccessKeyId"), ("SECRET_ACCESS_KEY", "SecretAccessKey")):
        monkeypatch.setenv(f"AWS_{name}", keys["Credentials"][key])
    monkeypatch.setenv("AWS_SESSION_TOKEN", keys["Credentials"]["SessionToken"])


def test_a_reader_needs_no_right_to_write(s3_mill, in_process, tmp_path, monkeypatch):
    s3_mill.ingest(write_photos(tmp_path / "p", range(5)))
    take_role(policy("data", f"{s3_mill.store.removeprefix('s3://data/')}/*", ["s3:GetObject"]), monkeypatch)
    with pytest.raises(DeniedError):
        open_folder(s3_mill.store).write("a", b"")
    assert len(s3_mill.records()) == s3_mill.cli("export", "d", "out")["splits"]["train"]["records"] + 2 == 10


def test_a_policy_for_one_prefix_is_enough_for_a_source_and_a_store(s3_mill, in_process, tmp_path, monkeypatch):
    upload(write_photos(tmp_path / "p", range(5)), s3_mill.store)
    allowed = policy("data", f"{s3_mill.store.removeprefix('s3://data/')}/*", ["s3:*"])
    take_role(allowed, monkeypatch)
    with pytest.raises(DeniedError):
        open_folder("s3://data").names()
    assert s3_mill.ingest(s3_mill.store)["converted"] == 10
    open_folder(s3_mill.store).check_writable()


def test_a_public_bucket_needs_no_credentials(s3_mill, in_process, tmp_path, monkeypatch):
    bucket, s3 = uuid.uuid4().hex, client("s3")
    s3.create_bucket(Bucket=bucket)
    upload(write_photos(tmp_path / "p", range(5)), f"s3://{bucket}/photos")
    s3.put_bucket_policy(Bucket=bucket, Policy=policy(bucket, "photos/*", ["s3:GetObject"], Principal={"AWS": ["*"]}))
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    assert s3_mill.ingest(f"s3://{bucket}/photos", store=str(tmp_path / "store"))["converted"] == 10
    with pytest.raises(DeniedError, match="No AWS credentials were found"):
        s3_mill.ingest("s3://data/photos", store=str(tmp_path / "store"))


@pytest.mark.slow
def test_a_file_costs_one_request_and_only_the_source_is_paid_for(s3_through, minio, in_process, tmp_path):
    seen = []
    with servers.proxy(minio, lambda r: seen.append((r.command, r.path, r.headers["x-amz-request-payer"]))) as port:
        mill, name = s3_through(port), f"source-{uuid.uuid4().hex}"
        source = upload(write_photos(tmp_path / "p", range(30)), f"s3://data/{name}")
        seen.clear()
        assert mill.ingest(source, download__requester_pays=True)["converted"] == 60
    of_source = [request for request in seen if name in request[1]]
    assert sum("list-type" in path for _, path, _ in of_source) == 2
    assert len(of_source) <= 60 + 20  # The rest tell what the source is.
    assert all((payer == "requester") == (name in path) for _, path, payer in seen)


@pytest.mark.slow
def test_a_stalled_upload_times_out(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as deaf:

        def invite_and_never_read():
            for _ in range(3):
                links.append(deaf.accept()[0])
                links[-1].sendall(b"HTTP/1.1 100 Continue\r\n\r\n")

        links = []
        threading.Thread(target=invite_and_never_read, daemon=True).start()
        limits = {"SHARDMILL_S3_TIMEOUT": "0.3", "SHARDMILL_S3_PATIENCE": "0"}
        for name, value in (servers.s3_environment(deaf.getsockname()[1]) | limits).items():
            monkeypatch.setenv(name, value)
        with pytest.raises(TransientError, match="stalled"):
            open_folder("s3://data/x").write("large", bytes(32 << 20))
    for link in links:
        link.close()


@pytest.mark.slow
def test_a_slow_upload_that_moves_does_not_time_out(monkeypatch):
    class Slow(servers.Handler):
        def do_PUT(self):
            for _ in range(64):
                received.append(len(self.rfile.read(1 << 20)))
                time.sleep(0.04)
            self.reply(200)

    received = []
    with servers.serving(Slow) as port:
        for name, value in (servers.s3_environment(port) | {"SHARDMILL_S3_TIMEOUT": "1"}).items():
            monkeypatch.setenv(name, value)
        open_folder("s3://data/x").write("large", bytes(64 << 20))
    assert sum(received) == 64 << 20


@pytest.mark.slow
def test_a_workers_first_request_waits_out_a_restart(minio, tmp_path, monkeypatch):
    monkeypatch.setattr(s3_requests, "_FIRST_CONTACT_SECONDS", 0)
    with servers.minio(tmp_path / "data") as port:
        for name, value in servers.s3_environment(port).items():
            monkeypatch.setenv(name, value)
        open_folder("s3://data/x").write("a", b"kept")
        sent = pickle.dumps(open_folder("s3://data/x"))
    s3_requests._endpoint_for.cache_clear()  # As in a new process.
    read = []
    reader = threading.Thread(target=lambda: read.append(pickle.loads(sent).read("a")))
    reader.start()
    time.sleep(4)
    with servers.minio(tmp_path / "data", port):
        reader.join()
    assert read == [b"kept"]


@pytest.mark.parametrize("server", ["ignores", "refuses"])
def test_a_server_without_create_only_writes_is_refused_at_the_start(s3_through, minio, server):
    stored = set()

    class Lax(servers.Handler):
        def do_PUT(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            if server == "refuses":
                return self.reply(501, b"<Error><Code>NotImplemented</Code></Error>")
            stored.add(self.path)
            return self.reply(200)

        def do_DELETE(self):
            stored.discard(self.path)
            self.reply(204)

        def do_GET(self):
            self.reply(200, b"<ListBucketResult></ListBucketResult>")

    seen = []
    with servers.serving(Lax) as port, servers.file_server({"/t.csv": TABLE}, seen=seen) as files:
        with pytest.raises(StoreError, match="does not honour If-None-Match"):
            s3_through(port).ingest(f"http://127.0.0.1:{files}/t.csv")
        assert not seen and not stored


@pytest.mark.parametrize(
    ("status", "code", "remedy"),
    [
        (403, "InvalidObjectState", "archived"),
        (400, "ExpiredToken", "Renew"),
        (400, "IllegalLocationConstraintException", "region"),
    ],
)
def test_a_refusal_that_is_not_about_the_keys_does_not_blame_them(s3_through, status, code, remedy):
    class Refusing(servers.Handler):
        def do_GET(self):
            self.reply(status, f"<Error><Code>{code}</Code></Error>".encode())

    with servers.serving(Refusing) as port, pytest.raises(StoreError, match=remedy) as caught:
        open_folder(s3_through(port).store).read("a")
    assert "AWS_ACCESS_KEY_ID" not in str(caught.value)


@pytest.mark.slow
def test_a_certificate_that_is_not_trusted_is_not_tried_again_and_its_remedy_works(s3_through, tmp_path, monkeypatch):
    class Empty(servers.Handler):
        def do_GET(self):
            self.reply(200, b"<ListBucketResult></ListBucketResult>")

    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    command = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-keyout",
        key,
        "-out",
        certificate,
        *subject,
    ]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with servers.serving(Empty, tls) as port, servers.serving(Empty) as plain:
        folder = open_folder(s3_through(port).store)
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"https://127.0.0.1:{port}")
        with pytest.raises(StoreError, match="self.signed.*AWS_CA_BUNDLE"):  # A retried one is a TransientError.
            folder.names()
        monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "absent.pem"))
        with pytest.raises(ConfigError, match="absent.pem, which is no file"):
            folder.names()
        monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate))
        assert folder.names() == []
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"https://127.0.0.1:{plain}")
        with pytest.raises(StoreError, match="does not speak TLS"):
            folder.names()


def test_a_mount_without_hard_links_is_refused_at_the_start(mill, tmp_path, monkeypatch):
    def link(*paths):
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    monkeypatch.setattr(os, "link", link)
    with pytest.raises(StoreError, match="no hard links"):
        mill.ingest(tmp_path / "never looked at")
    assert not list(tmp_path.iterdir())


def test_windows_is_sent_to_wsl(monkeypatch, capsys):
    with monkeypatch.context() as patched:
        patched.setattr(sys, "platform", "win32")
        with pytest.raises(ConfigError, match="WSL"):
            open_folder("store")
        with pytest.raises(SystemExit, match="2"):
            main(["run"])
    assert capsys.readouterr().err.count("WSL") == 1
