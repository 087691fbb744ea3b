"""`shardmill promote`."""

from typing import TYPE_CHECKING

import click

from shardmill.cli.flow_command import quieten_prefect
from shardmill.cli.options import Options, command
from shardmill.cli.terminal import on_terminal
from shardmill.errors import ShardmillError
from shardmill.execution.progress import log
from shardmill.orchestration.mode import run_without_prefect

if TYPE_CHECKING:
    from shardmill.storage.store import DatasetStore


@command()
@click.argument("run")
def promote(options: Options, run: str) -> None:
    """Make RUN its dataset's model in use. An earlier run rolls back."""
    from shardmill.orchestration.owed_events import announcing
    from shardmill.storage.leases import leased

    if options.direct:
        run_without_prefect()
    dataset, found = options.store().run(run)
    with leased(dataset, "read", found.version, found.run), announcing(dataset, "promotions", flow="none"):
        options.store().run(found.run)  # gc may have been at work until now.
        while (replaced := dataset.promoted()) != found.run and not dataset.promote(
            found.run, replaced, "promoted by hand"
        ):
            pass
    result = {"dataset": dataset.name, "run": found.run, "version": found.version, "replaced": replaced}
    options.print(result, lambda _: [f"{found.run} is now the model in use for {dataset.name}."])
    if replaced != found.run and not options.direct:
        _tell_prefect(dataset)


def _tell_prefect(dataset: "DatasetStore") -> None:
    """Only now, since a rollback must work when the server is down."""
    quieten_prefect()
    from shardmill.orchestration.background import sent_by_the_end
    from shardmill.orchestration.connection import connected, has_dashboard
    from shardmill.orchestration.models_page import show_models
    from shardmill.orchestration.owed_events import send_owed_events

    if not has_dashboard():
        return
    with on_terminal():
        try:
            with connected(), sent_by_the_end():
                send_owed_events(dataset)
                show_models(dataset)
        except ShardmillError:
            log.warning("Prefect's server cannot be reached. The dataset's next run will tell it of this promotion.")
