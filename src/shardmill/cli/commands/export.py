"""`shardmill export`."""

import click

from shardmill.cli.options import Options, command
from shardmill.cli.terminal import on_terminal


@command("workers")
@click.argument("reference", metavar="DATASET")
@click.argument("destination", metavar="DEST")
@click.option("--gzip", "compress", is_flag=True, help="Compress the shards. TFDS and DALI cannot read those.")
@click.option(
    "--format",
    type=click.Choice(["tfds", "object-detection"]),
    default="tfds",
    show_default=True,
    help="The records as they are stored, or boxes as the TensorFlow Object Detection API reads them.",
)
def export(options: Options, reference: str, destination: str, compress: bool, format: str) -> None:
    """Write DATASET to DEST, for TFDS, DALI and `open_dataset`."""
    from shardmill.execution.pools import child_processes
    from shardmill.storage.holds import held_version
    from shardmill.versions import export as exporting

    dataset, manifest, hold = held_version(options.store(), reference)
    with on_terminal(), child_processes(options.config().ingest.workers):
        result = exporting.export(dataset, manifest, destination, compress, format)
    hold.release()
    records = sum(split["records"] for split in result["splits"].values())
    options.print(
        result, lambda _: [f"Exported {records:,} records of {manifest.reference} to {result['destination']}."]
    )
