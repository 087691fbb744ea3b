"""`shardmill train`."""

import click

from shardmill.cli import summaries
from shardmill.cli.flow_command import run_flow
from shardmill.cli.options import Options, command


@command("model", "epochs")
@click.argument("dataset", required=False)
@click.option("--like", metavar="RUN", help="Take that run's settings, over the config file's. Other flags win.")
def train(options: Options, dataset: str | None, like: str | None) -> None:
    """Train on DATASET; promote only a dataset's first model.

    DATASET is NAME, or NAME@3 for a version. To replace the model in use, see `retrain` and `promote`.
    """
    if like is not None:
        _train_like(options, dataset, like)
        return
    config = options.config(dataset=dataset)
    run_flow("train", config, options, summaries.run)


def _train_like(options: Options, dataset: str | None, like: str) -> None:
    from shardmill.config.load import assigned
    from shardmill.config.tuned import from_run

    owner, run = options.store().run(like)
    config = options.config(dataset=dataset or owner.name)
    flags = {key for key, value in options.flags.items() if value is not None}
    inherited = from_run(owner, run, config, overruled={*flags, *assigned(options.assignments)})
    said = {"inherited": inherited.describe()}
    with inherited.named_in_errors():
        run_flow("train", inherited.within(config), options, summaries.run, then=lambda result: result | said)
