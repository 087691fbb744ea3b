"""`shardmill diff`."""

import click

from shardmill.cli import run_differences, summaries
from shardmill.cli.options import Options, command
from shardmill.cli.terminal import on_terminal


@command()
@click.argument("a")
@click.argument("b")
@click.option("--split", metavar="NAME", help="The split on which two runs are compared. [test]")
def diff(options: Options, a: str, b: str, split: str | None) -> None:
    """Compare two versions, as in flowers@1 flowers@2, or two runs.

    Beside a run's id, a dataset's name stands for its promoted model.
    """
    from shardmill.storage.runs import RUN_ID

    store = options.store()
    if any(RUN_ID.fullmatch(name) and name not in store.folder.names("datasets") for name in (a, b)):
        from shardmill.execution.pools import child_processes
        from shardmill.inference.run_diff import diff_runs

        with on_terminal(), child_processes():
            result = diff_runs(store.run(a), store.run(b), options.config(), split)
        options.print(result, run_differences.lines)
    elif split:
        raise click.UsageError("--split is for comparing two runs.")
    else:
        from shardmill.versions import diff as diffing

        options.print(diffing.diff(store.version(a), store.version(b)), summaries.difference)
