"""The command line. Commands import what they need only when they run, so `--help` and `show` stay quick."""

from shardmill.cli.entry import main

__all__ = ["main"]
