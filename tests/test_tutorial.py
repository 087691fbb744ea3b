"""The tutorials' commands, as they are written, print what the pages show.

Three things differ from a reader's run. The install is left to `test_manual.py`, the ports are free ones, and the
download gives tinted Fashion-MNIST images in the layout of the flowers' archive.
"""

import contextlib
import io
import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import psutil
import pytest
from PIL import Image, ImageOps
from support.data import encoded, read_idx
from support.prefect import kill_family
from support.servers import ROOT, free_port, until

from shardmill.config.catalog import CATALOG

pytestmark = pytest.mark.slow
STAND_INS = {
    "daisy": (0, "white"),
    "dandelion": (1, "lime"),
    "roses": (8, "red"),
    "sunflowers": (7, "yellow"),
    "tulips": (3, "blue"),
}


def write_archive(path):
    """42 photos of each kind, which is as many as the page takes. They are old, as the real ones are."""
    images, labels = read_idx(ROOT / "src/shardmill/sample/fashion-sample", "train")
    with tarfile.open(path, "w:gz") as archive:
        for kind, (label, colour) in STAND_INS.items():
            for number, pixels in enumerate(images[labels == label][:42]):
                photo = encoded(ImageOps.colorize(Image.fromarray(pixels).resize((160, 128)), "black", colour), "JPEG")
                member = tarfile.TarInfo(f"flower_photos/{kind}/{number:02}.jpg")
                member.size, member.mtime = len(photo), 1_450_000_000
                archive.addfile(member, io.BytesIO(photo))


def shape(line):
    """A line without what differs from run to run: the ids, the numbers and the widths of columns."""
    line = re.sub(r"(?<=-v\d-)[0-9a-f]{8}", "ID", line)
    return " ".join(re.sub(r"(?<![@v\d])\d+(\.\d+)*", "0", line).split())


def assert_shows(shown, printed):
    """The lines that the page shows were printed, in that order. An ellipsis stands for anything."""
    remaining = map(shape, printed.splitlines())
    for line in shown.splitlines():
        if line.strip(" …"):
            pattern = ".*".join(map(re.escape, shape(line).split("…")))
            assert any(re.fullmatch(pattern, found) for found in remaining), f"{line}\nis not in\n{printed}"


class Reader:
    """Types a page's blocks into a folder. A server gets a terminal of its own, which is a log."""

    def __init__(self, folder, name):
        self.folder, self.ports = folder, {usual: free_port() for usual in (4200, 8000, 8765)}
        self.page = re.sub(
            r"\b(4200|8000|8765)\b", lambda port: str(self.ports[int(port[0])]), (ROOT / name).read_text()
        )
        self.log = folder / "servers.log"
        self.log.touch()
        self.environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PREFECT_HOME": str(folder / "prefect"),
        }

    def follow(self):
        """Returns all that was printed."""
        (_, install), *blocks = re.findall(r"```(\w+)\n(.*?)```", self.page, re.DOTALL)
        assert "pip install ." in install
        outputs = []
        with contextlib.ExitStack() as self.cleanup:
            for language, block in blocks:
                if language == "text":
                    assert_shows(block, outputs[-1])
                else:
                    before = len(self.log.read_text())
                    outputs.append(self.type(language, block) + self.log.read_text()[before:])
        return "".join(outputs)

    def type(self, language, block):
        if port := {"shardmill serve\n": 4200, "shardmill api payments\n": 8000}.get(block):
            return self.serve(f"{block.strip()} --port {self.ports[port]}", self.ports[port])
        if "serve_forever" in block:
            return self.serve(block, self.ports[8765])
        command = (
            [sys.executable, "-c", block] if language == "python" else ["sh", "-ec", block.replace("curl -LO", ":")]
        )
        done = subprocess.run(
            command, cwd=self.folder, env=self.environment, capture_output=True, text=True, timeout=400
        )
        assert done.returncode == 0, f"{block}\n{done.stdout}\n{done.stderr}\n{self.log.read_text()}"
        return done.stdout

    def serve(self, block, port):
        with self.log.open("a") as log:
            server = psutil.Popen(["sh", "-c", block], cwd=self.folder, env=self.environment, stdout=log, stderr=log)
        self.cleanup.callback(server.wait)
        self.cleanup.callback(kill_family, server)
        until(lambda: f" at http://127.0.0.1:{port}" in self.log.read_text() or server.poll() is not None, 200)
        return ""


def test_the_tutorial_prints_what_it_shows(tmp_path):
    reader = Reader(tmp_path, "docs/tutorial.md")
    (archive,) = CATALOG["flowers"].files
    assert f"curl -LO {CATALOG['flowers'].base}/{archive}\n" in reader.page
    write_archive(tmp_path / archive)

    printed = reader.follow()
    # The numbers that the page's argument rests on.
    for fact in ("@1: published, 161 records", "@2: published, 0 records", "1 relabelled, 0 excluded"):
        assert fact in printed


def test_the_tutorial_for_a_table_prints_what_it_shows(tmp_path):
    assert "on 598 records" in Reader(tmp_path, "docs/tutorial-table.md").follow()
