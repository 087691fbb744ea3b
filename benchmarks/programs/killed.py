"""`killed.py N FOLDER ARGUMENT...` runs a command of Shardmill, and kills it before its Nth change under FOLDER.

A promotion or a `gc` writes for a few milliseconds, which a kill at a random time would hardly ever hit.
"""

import itertools
import os
import signal
import sys

from shardmill.cli.entry import main

CHANGES = ("os.rename", "os.link", "os.remove")
fatal, folder, *arguments = sys.argv[1:]
changes, pid = itertools.count(1), os.getpid()


def before(event, values):
    if event in CHANGES and os.getpid() == pid and str(values[0]).startswith(folder) and next(changes) == int(fatal):
        os.kill(pid, signal.SIGKILL)


sys.addaudithook(before)
main(arguments)
