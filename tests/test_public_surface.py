"""What users may rely on. A released line of public-surface.txt goes only with an upgrade step in CHANGELOG.md."""

import inspect
import json
from pathlib import Path

import click
from support.data import write_photos

import shardmill
from shardmill.cli.entry import shardmill as program
from shardmill.config.load import keys

PINNED = Path(__file__).with_name("public-surface.txt")


def call(name, function):
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    return f"python {name}{inspect.Signature(parameters)}"


def python_names():
    for name in shardmill.__all__:
        value = getattr(shardmill, name)
        yield f"python {name}" if inspect.isclass(value) else call(name, value)
    for kind in (shardmill.Dataset, shardmill.Model, shardmill.Source):
        for name, member in vars(kind).items():
            if not name.startswith("_"):
                yield call(f"{kind.__name__}.{name}", member) if callable(member) else f"python {kind.__name__}.{name}"
    for name in shardmill.flows.__all__:
        yield call(f"flows.{name}", getattr(shardmill.flows, name))
    for name in shardmill.tasks.__all__:
        yield call(f"tasks.{name}", getattr(shardmill.tasks, name))


def commands():
    for name, command in program.commands.items():
        words = [
            "/".join(parameter.opts)
            if isinstance(parameter, click.Option)
            else parameter.human_readable_name.strip("[]")
            for parameter in command.params
            if not getattr(parameter, "hidden", False)
        ]
        yield f"command {name} {' '.join(words)}"


def fields(prefix, value):
    """Keys down to the second level. Those that are the user's own names are left out."""
    for key, inner in value.items():
        inner = inner[0] if isinstance(inner, list) and inner else inner
        named = isinstance(inner, dict) and key not in ("features", "records", "libraries")
        yield f"json {prefix} {key} {' '.join(inner) if named else ''}".strip()


def json_fields(mill, tmp_path):
    write_photos(tmp_path / "p", range(10))
    retrained = mill.cli("retrain", "p", "--direct", "--model", "softmax", "--epochs", 1)
    yield f"json retrain {' '.join(retrained)}"
    yield from fields("ingest", retrained["ingest"])
    yield from fields("train", retrained["train"])
    calls = [("show",), ("show", "p"), ("head", "p"), ("diff", "p@1", "p@1"), ("verify", "p"), ("export", "p", "out")]
    calls += [
        ("audit", "p", "--direct"),
        ("predict", "p", "p/red/0.png"),
        ("evaluate", "p", "p"),
        ("promote", retrained["train"]["run"], "--direct"),
        ("tune", "p", "--direct", "--trials", 1),
        ("gc",),
        ("init", "p"),
    ]
    for arguments in calls:
        yield from fields(" ".join([arguments[0], *["ARG"] * (len(arguments) > 1)]), mill.cli(*arguments))
    yield from fields("failure", mill.cli("show", "absent", code=2))


def test_the_public_surface_is_what_is_pinned(mill, tmp_path):
    settings = [f"setting {key} = {json.dumps(field.default)}" for key, field in keys().items()]
    found = [*python_names(), *commands(), *settings, *json_fields(mill, tmp_path)]
    (tmp_path / PINNED.name).write_text("".join(f"{line}\n" for line in found))
    assert found == PINNED.read_text().splitlines(), f"If the change is meant, copy {tmp_path / PINNED.name}."
