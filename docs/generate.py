"""Write the manual's tables of settings, commands and warnings from the code. `make docs` runs it.

A page holds each between the lines `<!-- generated: NAME -->` and `<!-- end -->`, where NAME is a key of `PARTS`.
"""

import json
import re
from collections.abc import Iterable
from pathlib import Path

import click

from shardmill.cli.entry import shardmill
from shardmill.config.load import keys
from shardmill.schema.notice import WarningCode

MAIN = [
    *("name", "store", "source.uri", "source.label", "source.task", "source.id", "source.exclude"),
    *("split.validation", "split.test", "split.group", "split.time", "image.size"),
    *("train.model", "train.epochs", "train.exclude", "train.include"),
    *("retrain.metric", "retrain.floor", "deploy.cron", "deploy.notify"),
]
HINTS = ["source.format", "source.labels", "source.url_column", "source.splits"]
SPELLING = [
    *("source.header", "source.skip_lines", "source.delimiter", "source.quotes", "source.sheet", "source.encoding"),
    *("source.decimal", "source.day_first", "source.nulls", "source.tag_separator", "source.upright", "source.colours"),
    *("source.shape", "source.channels_first", "source.header_bytes", "source.footer_bytes", "source.label_bytes"),
]
GROUPS = {
    "Reading a source": ("code_dir", "source", "download"),
    "Converting and checking": ("split", "image", "audio", "shards", "quality", "limits", "ingest"),
    "Training": ("train", "cache", "feed", "tracking"),
    "Retraining and tuning": ("retrain", "tune"),
    "Predicting": ("predict",),
    "Running unattended": ("deploy",),
}
"""The sections under each heading, for the settings that are in none of the lists above."""


def table(header: tuple[str, str], rows: Iterable[tuple[str, str]]) -> str:
    """A Markdown table of two columns."""
    heading, *lines = (f"| {left} | {right} |" for left, right in [header, *rows])
    return "\n".join([heading, "|---|---|", *lines])


def settings_table(names: Iterable[str]) -> str:
    """Each setting with its default, if it has one, and its description."""
    fields, rows = keys(), []
    for name in names:
        default = fields[name].default
        key = name if default in (None, [], {}) else f"{name} = {json.dumps(default)}"
        rows.append((f"`{key}`", str(fields[name].description)))
    return table(("Key and default", "Meaning"), rows)


def settings() -> str:
    """The main settings, and then the rest by their groups."""
    heading_of = {section: heading for heading, sections in GROUPS.items() for section in sections}
    groups: dict[str, list[str]] = {"The main settings": MAIN} | {heading: [] for heading in GROUPS}
    for key in keys():
        if key not in MAIN + HINTS + SPELLING:
            groups[heading_of[key.partition(".")[0]]].append(key)
    return "\n\n".join(f"## {heading}\n\n{settings_table(names)}" for heading, names in groups.items())


def commands() -> str:
    """Each command with its arguments, and the flags that not every command has."""
    context = click.Context(shardmill)
    usage, flags = {}, {}
    for name in shardmill.list_commands(context):
        command = shardmill.get_command(context, name)
        assert command
        usage[name] = " ".join([name, *command.collect_usage_pieces(context)[1:]])
        flags[name] = ["/".join(one.opts) for one in command.params if isinstance(one, click.Option) and not one.hidden]
    shared = set.intersection(*map(set, flags.values()))
    own = {name: " ".join(f"`{flag}`" for flag in flags[name] if flag not in shared) for name in flags}
    return table(("Command", "Its own flags"), ((f"`{usage[name]}`", own[name]) for name in usage))


def warnings() -> str:
    """Every warning's code and meaning, in alphabetical order."""
    return table(("Code", "Meaning"), ((f"`{code.value}`", code.meaning) for code in sorted(WarningCode)))


PARTS = {
    "settings": settings,
    "hints": lambda: settings_table(HINTS),
    "spelling": lambda: settings_table(SPELLING),
    "commands": commands,
    "warnings": warnings,
}


def regenerated(page: str) -> str:
    """A page's text, with its generated parts as the code now has them."""
    part = r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)"
    return re.sub(part, lambda found: f"{found[1]}\n{PARTS[found[2]]()}\n\n{found[3]}", page, flags=re.DOTALL)


if __name__ == "__main__":
    for path in Path(__file__).parent.glob("*.md"):
        path.write_text(regenerated(path.read_text()))
