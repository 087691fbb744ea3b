"""`shardmill promote`."""

import click

from shardmill.cli.flow_command import quieten_prefect
from shardmill.cli.options import Options, command


@command()
@click.argument("run")
def promote(options: Options, run: str) -> None:
    """Make RUN its dataset's model in use. An earlier run rolls back."""
    from shardmill.storage.leases import leased

    dataset, found = options.store().run(run)
    with leased(dataset, "read", found.version, found.run):
        options.store().run(found.run)  # gc may have been at work until now.
        while (replaced := dataset.promoted()) != found.run and not dataset.promote(
            found.run, replaced, "promoted by hand"
        ):
            pass
    result = {"dataset": dataset.name, "run": found.run, "version": found.version, "replaced": replaced}
    if replaced != found.run and not options.direct:
        quieten_prefect()
        from shardmill.orchestration.connection import server_answers
        from shardmill.orchestration.events import announce

        if server_answers():  # A rollback must work when it is down, and is not worth starting one for.
            announce("shardmill.model.promoted", dataset.name, result)
    options.print(result, lambda _: [f"{found.run} is now the model in use for {dataset.name}."])
