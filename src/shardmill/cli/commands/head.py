"""`shardmill head`."""

from typing import Any

import click

from shardmill.cli.options import Options, command
from shardmill.cli.text import as_json, table
from shardmill.schema.splits import ALL_SPLITS


@command()
@click.argument("reference", metavar="DATASET")
@click.option("--split", type=click.Choice(ALL_SPLITS), default="train", show_default=True)
@click.option("-n", "--count", type=click.IntRange(0), default=5, show_default=True, help="How many records.")
def head(options: Options, reference: str, split: str, count: int) -> None:
    """Print the first records of DATASET."""
    from shardmill.reports.values import shown
    from shardmill.targets.registry import target_of
    from shardmill.versions.reading import pick_from_split

    dataset, manifest = options.store().version(reference)
    classes, manifest = manifest.classes, manifest.as_in(manifest.known_split(split))
    picked = pick_from_split(dataset.folder, manifest, split, range(min(count, manifest.count(split))))
    features = [f for f in manifest.layout.features if not (f.name == "source" and manifest.layout.has_source)]

    def row(source: str, record: dict[str, Any]) -> list[str]:
        cells = {feature.name: shown(record[feature.name], feature) for feature in features}
        if manifest.classes and "label" in record:
            cells["label"] += f" ({target_of(manifest).shown(record['label'])})"
        return [source, *cells.values()]

    result = {
        "dataset": dataset.name,
        "version": manifest.version,
        "split": split,
        "classes": classes,
        "sources": [source for source, _ in picked],
        "records": [{name: as_json(value) for name, value in record.items()} for _, record in picked],
    }
    options.print(result, lambda _: table(["source", *(f.name for f in features)], (row(*entry) for entry in picked)))
