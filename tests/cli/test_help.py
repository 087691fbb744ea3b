"""`--help` leads with the commands that most people need."""

import re

from click.testing import CliRunner

from shardmill.cli.entry import shardmill


def test_the_help_has_every_command_once_on_one_line_and_the_main_ones_first():
    sections = CliRunner().invoke(shardmill, ["--help"], terminal_width=80).output.partition("Main commands:\n")[2]
    rows = [line for line in sections.splitlines() if line.startswith(" ")]
    listed = [re.match(r"  (\w*)", row)[1] for row in rows]
    assert sorted(listed) == sorted(shardmill.list_commands(None))
    assert listed[:3] == ["run", "predict", "retrain"]
    assert all(row.endswith(".") and not row.endswith("...") for row in rows)
