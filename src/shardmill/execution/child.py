"""The main program of a child process: answer calls until the parent goes."""

import contextlib
import importlib
import logging
import os
import sys
import threading
import traceback
from multiprocessing.connection import Connection

from shardmill.errors import ShardmillError
from shardmill.execution.collector import collect_seldom, reuse_freed_memory


class _ToParent(logging.Handler):
    """Sends log records and results to the parent, one at a time."""

    def __init__(self, channel: Connection) -> None:
        super().__init__()
        self._channel = channel

    def emit(self, record: logging.LogRecord) -> None:
        record.msg, record.args, record.exc_info = record.getMessage(), None, None
        self.send("log", record)

    def send(self, *message: object) -> None:
        with self.lock or contextlib.nullcontext():
            self._channel.send(message)


def _exit_with_parent(lifeline: int) -> None:
    os.read(lifeline, 1)  # Nothing is ever written: this returns when the parent's end closes.
    os._exit(1)


def main(channel_descriptor: str, lifeline: str, *preload: str) -> None:
    """Import `preload`, then answer each call that comes over the channel."""
    collect_seldom()
    reuse_freed_memory()
    threading.Thread(target=_exit_with_parent, args=(int(lifeline),), daemon=True).start()
    channel = Connection(int(channel_descriptor))
    sys.path += [path for path in channel.recv() if path not in sys.path]
    parent = _ToParent(channel)
    log = logging.getLogger("shardmill")
    log.handlers, log.propagate = [parent], False
    log.setLevel(logging.DEBUG)
    for module in preload:
        importlib.import_module(module)
    if arrow := sys.modules.get("pyarrow"):  # Or it starts a thread for each CSV, to watch for Ctrl-C.
        arrow.enable_signal_handlers(False)
    while True:
        try:
            function, arguments = channel.recv()
            parent.send("result", function(*arguments))
        except ShardmillError as error:
            parent.send("error", error, traceback.format_exc())
        except Exception as error:
            summary = ShardmillError(f"{type(error).__name__}: {error}. --debug shows where it happened.")
            parent.send("error", summary, traceback.format_exc())


if __name__ == "__main__":
    main(*sys.argv[1:])
