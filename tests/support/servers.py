"""MinIO, SeaweedFS, a proxy that injects faults and latency, and a file server. All listen on loopback."""

import contextlib
import http.client
import http.server
import os
import select
import shutil
import socket
import socketserver
import subprocess
import threading
import time
import types
from pathlib import Path

ROOT = Path(__file__).parents[2]
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "NO_GCE_CHECK": "true",
    "MINIO_UPDATE": "off",
    "TF_CPP_MIN_LOG_LEVEL": "2",
}
KEY, SECRET = "test-access-key", "test-secret-0123456789"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def until(condition, seconds=60, pause=0.1):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
    return result


def answers(port, path):
    with (
        contextlib.suppress(OSError),
        contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as link,
    ):
        link.request("GET", path)
        return link.getresponse().status == 200
    return False


def minio_program():
    return shutil.which("minio", path=f"{ROOT}/.tools/minio/bin{os.pathsep}{os.environ['PATH']}")


def s3_environment(port):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
    }


@contextlib.contextmanager
def minio(directory, port=None):
    """Yields the port of a server that has the bucket `data`. With the `port` that it had before, it is a restart."""
    import s3fs

    is_new, port = port is None, port or free_port()
    environment = os.environ | OFFLINE | {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_BROWSER": "off"}
    command = [
        minio_program(),
        "server",
        directory,
        "--address",
        f"127.0.0.1:{port}",
        "--certs-dir",
        f"{directory}-certs",
    ]
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            until(lambda: answers(port, "/minio/health/cluster"))
            if is_new:
                s3fs.S3FileSystem(key=KEY, secret=SECRET, endpoint_url=f"http://127.0.0.1:{port}").mkdir("data")
            yield port
        finally:
            server.kill()


def seaweedfs_program():
    return shutil.which("weed", path=f"{ROOT}/.tools/seaweedfs/bin{os.pathsep}{os.environ['PATH']}")


@contextlib.contextmanager
def seaweedfs(directory):
    """Yields the port of a server that is started, and given its buckets, as deployments/compose.yaml has it."""
    import yaml

    service = yaml.safe_load((ROOT / "deployments/compose.yaml").read_text())["services"]["s3"]
    names = [f"{server}.port{kind}" for server in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    with contextlib.ExitStack() as probes:
        ports = {name: probes.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in names}
    directory.mkdir()
    # Of a flag that is given twice, the last counts.
    flags = ports | {"dir": ".", "s3.ip.bind": "127.0.0.1", "s3.localSocket": "s3.sock", "filer.localSocket": "f.sock"}
    command = [seaweedfs_program(), *service["command"], *(f"-{name}={value}" for name, value in flags.items())]
    check = service["healthcheck"]["test"][-1].replace("$$", "$").replace(":9000", f":{ports['s3.port']}")
    environment = os.environ | {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
    quietly = {"env": environment, "cwd": directory, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **quietly) as server:
        try:
            until(lambda: subprocess.run(check, shell=True, **quietly).returncode == 0, seconds=120, pause=0.5)
            yield ports["s3.port"]
        finally:
            server.kill()


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def reply(self, status, body=b"", headers=(), cut=False):
        self.send_response_only(status)
        if self.close_connection:  # As real servers do. Else a client may send its next request down this one.
            self.send_header("Connection", "close")
        for name, value in ({"Content-Length": len(body)} | dict(headers)).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if cut else body)
        self.close_connection |= cut


@contextlib.contextmanager
def serving(handler, tls=None):
    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 128

        def handle_error(self, *arguments):
            pass

    with Server(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def proxy(port, fault=lambda request: None, delay=0.0):
    """`fault(request)` gives None, an HTTP status, "reset", "stall", "cut", or "lost" for a reply that never comes."""

    class Proxy(Handler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            what = fault(self)
            time.sleep(2 if what == "stall" else delay)
            if isinstance(what, int):
                return self.reply(what, b"" if self.command == "HEAD" else b"<Error><Code>SlowDown</Code></Error>")
            self.close_connection = what in ("reset", "stall", "lost")
            if what in ("reset", "stall"):
                return None
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as link:
                link.request(self.command, self.path, body, dict(self.headers))
                answer = link.getresponse()
                headers = [pair for pair in answer.getheaders() if pair[0].lower() != "transfer-encoding"]
                data = answer.read()
            return None if what == "lost" else self.reply(answer.status, data, headers, what == "cut")

        do_GET = do_PUT = do_HEAD = do_DELETE = do_PATCH = do_POST = relay

    return serving(Proxy)


@contextlib.contextmanager
def counting(port):
    """A TCP relay to `port`. Yields its own `port`, and the `bytes` that have passed either way."""
    seen = types.SimpleNamespace(port=None, bytes=0)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as far:
                other = {self.request: far, far: self.request}
                while data := (side := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                    seen.bytes += len(data)
                    other[side].sendall(data)

    with serving(Relay) as seen.port:
        yield seen


def file_server(files, script=(), seen=None):
    """Serves `files` by path. Each request takes the next of `script`: "cut", "stall", "whole", "wrong" or a status."""
    script = list(script)

    class Files(Handler):
        def do_GET(self):
            (seen if seen is not None else []).append((self.path, self.headers.get("Range")))
            data, what = files.get(self.path.partition("?")[0]), script.pop(0) if script else None
            if data is None or isinstance(what, int):
                return self.reply(what or 404)
            time.sleep(5 if what == "stall" else 0)
            headers = {"ETag": f'"{hash(data)}"'}
            if self.headers.get("If-None-Match") == headers["ETag"]:
                return self.reply(304)
            start = 0 if what == "whole" else int(self.headers.get("Range", "bytes=0-")[6:].partition("-")[0])
            headers |= {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"} if start else {}
            return self.reply(
                206 if start else 200, (data[::-1] if what == "wrong" else data)[start:], headers, what == "cut"
            )

    return serving(Files)
