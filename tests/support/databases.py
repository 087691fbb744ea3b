"""Real database servers on loopback, from Debian's packages."""

import contextlib
import glob
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path
from urllib.parse import quote

from support.servers import free_port, until

PASSWORD = "s3cret/p@ss"
_QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
_AS_A_USER = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}  # Neither runs as root.


def postgresql_programs():
    return next((Path(path).parent for path in glob.glob("/usr/lib/postgresql/*/bin/initdb")), None)


def mariadb_program():
    return shutil.which("mariadbd", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")


@contextlib.contextmanager
def _home():
    with tempfile.TemporaryDirectory() as home:
        if _AS_A_USER:
            shutil.chown(home, "nobody")
        yield Path(home)


@contextlib.contextmanager
def _running(command, stop):
    with subprocess.Popen(command, **_QUIET, **_AS_A_USER) as server:
        try:
            yield
        finally:
            server.send_signal(stop)


class Server:
    def __init__(self, scheme, port, connect):
        self.scheme, self.port, self._connect = scheme, port, connect

    def url(self, name, password=PASSWORD):
        secret = f":{quote(password, safe='')}" if password else ""
        return f"{self.scheme}://mill{secret}@127.0.0.1:{self.port}/{name}"

    def run(self, name, *statements):
        with contextlib.closing(self._connect(self, name)) as link, link.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)

    def new_database(self):
        self.run(None, f"CREATE DATABASE {(name := f'd{uuid.uuid4().hex}')}")
        return name


@contextlib.contextmanager
def postgresql():
    from adbc_driver_postgresql import dbapi

    programs, port = postgresql_programs(), free_port()
    with _home() as home:
        (home / "password").write_text(PASSWORD)
        setup = ["-U", "mill", "-A", "scram-sha-256", f"--pwfile={home}/password", "-E", "UTF8", "--locale=C", "-N"]
        subprocess.run([programs / "initdb", home / "data", *setup], check=True, **_QUIET, **_AS_A_USER)
        options = ["-h", "127.0.0.1", "-p", str(port), "-k", home, "-F", "-c", "timezone=Asia/Tokyo"]
        with _running([programs / "postgres", "-D", home / "data", *options], signal.SIGINT):
            ready = [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port), "-U", "mill"]
            until(lambda: subprocess.call(ready) == 0)
            yield Server(
                "postgresql", port, lambda self, name: dbapi.connect(self.url(name or "postgres"), autocommit=True)
            )


@contextlib.contextmanager
def mariadb():
    import pymysql

    def connect(self, name):
        return pymysql.connect(
            host="127.0.0.1", port=port, user="mill", password=PASSWORD, database=name, autocommit=True
        )

    def answers():
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)) as link:
            return link.recv(1)
        return False

    port = free_port()
    with _home() as home:
        common = ["--no-defaults", f"--datadir={home}/data", "--innodb-log-file-size=8M", "--skip-name-resolve"]
        subprocess.run(["mariadb-install-db", *common, "--force", "--skip-test-db"], check=True, **_QUIET, **_AS_A_USER)
        (home / "start.sql").write_text(f"GRANT ALL ON *.* TO mill@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';\n")
        options = [
            f"--port={port}",
            "--bind-address=127.0.0.1",
            f"--socket={home}/socket",
            f"--init-file={home}/start.sql",
        ]
        options += ["--default-time-zone=+09:00", "--character-set-server=utf8mb4"]
        with _running([mariadb_program(), *common, *options], signal.SIGTERM):
            until(answers)
            yield Server("mysql", port, connect)
