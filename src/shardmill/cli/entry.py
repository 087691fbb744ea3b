"""The entry point, and the one place where errors become messages and exit codes."""

import importlib
import io
import json
import os
import signal
import sys
import threading
from collections.abc import Sequence
from typing import NoReturn

import click

from shardmill import __version__
from shardmill.cli.text import safe_lines
from shardmill.errors import ShardmillError
from shardmill.execution.collector import collect_seldom, reuse_freed_memory
from shardmill.storage.platforms import refuse_windows

_EXIT_SECONDS = 30
_COMMANDS = (
    *("run", "ingest", "train", "retrain", "tune"),
    *("show", "head", "diff", "verify", "audit", "predict", "evaluate", "api"),
    *("promote", "export", "gc", "init", "ui", "serve", "deploy"),
)
_HELP_SECTIONS = {
    "Main commands": ("run", "predict", "retrain", "show", "init"),
    "Data": ("ingest", "head", "audit", "diff"),
    "Models": ("train", "tune", "evaluate", "promote", "api"),
    "Running unattended": ("serve", "deploy", "ui"),
    "The store": ("verify", "export", "gc"),
}


class _Commands(click.Group):
    """The group of all commands. Its help leads with those that most people need."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in _HELP_SECTIONS.items():
            commands = [(name.ljust(8), self.get_command(ctx, name)) for name in names]
            with formatter.section(title):
                formatter.write_dl([(name, command.get_short_help_str(100)) for name, command in commands if command])

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="shardmill")
def shardmill() -> None:
    """Take raw data to sharded, validated TFRecords and a trained model.

    Start with `shardmill run ./photos`, or with `shardmill run` for the bundled sample.
    """


for _name in _COMMANDS:
    shardmill.add_command(getattr(importlib.import_module(f"shardmill.cli.commands.{_name}"), _name))


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run one command, and exit with its code."""
    if arguments is not None:
        _run(list(arguments))
    _leave_ascii_behind()
    try:
        _run(sys.argv[1:])
    except SystemExit as end:
        # On its way out, Prefect tries each unsent event on a server that is gone, which can take an hour.
        at_the_latest = threading.Timer(_EXIT_SECONDS, os._exit, [end.code])
        at_the_latest.daemon = True
        at_the_latest.start()
        raise


def _run(arguments: list[str]) -> NoReturn:
    collect_seldom()
    reuse_freed_memory()
    arguments = _command_first(arguments)
    if arguments[:1] in (["--help"], ["-h"]):
        del arguments[1:]
    if "--debug" in arguments:
        os.environ["SHARDMILL_DEBUG"] = "1"
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its threads slow NumPy's import, and nothing here needs them.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if os.name == "posix" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under nohup.
        signal.signal(signal.SIGHUP, _stop_without_terminal)
    try:
        refuse_windows()
        sys.exit(shardmill.main(arguments, "shardmill", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        sys.exit(2)
    except click.ClickException as error:
        where = getattr(getattr(error, "ctx", None), "command_path", "shardmill")
        _fail(arguments, "usage", f"{error.format_message()} See `{where} --help`.", 2)
    except (click.Abort, KeyboardInterrupt):
        _fail(arguments, "interrupted", "Stopped. Finished work is kept, and the same command goes on from it.", 130)
    except ShardmillError as error:
        _fail(arguments, error.code, str(error), error.exit_code)
    except Exception as error:
        _fail(arguments, "internal", f"{type(error).__name__}: {error}. --debug shows where it happened.", 1)


def _stop_without_terminal(*_: object) -> NoReturn:
    """A closed terminal stops the command as Ctrl-C does, so that Prefect hears of it."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # Both the terminal and the shell send one.
    for output in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), output)
    raise KeyboardInterrupt


def _leave_ascii_behind() -> None:
    """Under LC_ALL=C, start again in UTF-8 mode: arguments, file names and output all go by it, in children too."""
    if sys.getfilesystemencoding() == "ascii" and os.environ.get("PYTHONUTF8") != "1":
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"PYTHONUTF8": "1"})
    if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal in Latin-1 cannot show every class's name.
        sys.stdout.reconfigure(errors="backslashreplace")


def _command_first(arguments: list[str]) -> list[str]:
    """Options may also stand before the command."""
    for at, word in enumerate(arguments):
        is_a_value = at > 0 and arguments[at - 1] in ("--store", "--name")
        if word in shardmill.commands and not is_a_value:
            return [word, *arguments[:at], *arguments[at + 1 :]]
    return arguments


def _fail(arguments: list[str], code: str, message: str, exit_code: int) -> NoReturn:
    if "--debug" in arguments:
        import traceback

        traceback.print_exc()
    if "--json" in arguments:
        click.echo(json.dumps({"error": {"code": code, "message": message}}))
    click.echo(f"Error: {safe_lines(message)}", err=True)
    sys.exit(exit_code)
