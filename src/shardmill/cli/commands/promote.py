"""`shardmill promote`."""

import click

from shardmill.cli.options import Options, command
from shardmill.cli.tell_prefect import tell_prefect
from shardmill.orchestration.mode import run_without_prefect


@command()
@click.argument("run")
def promote(options: Options, run: str) -> None:
    """Put RUN's model into use, or roll back to it."""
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
        tell_prefect([dataset])
