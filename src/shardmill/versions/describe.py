"""What `show` and `ingest` say about the store, as JSON values. It reads manifests alone, so it is quick."""

from typing import Any

from shardmill.schema.recipe import Recipe
from shardmill.storage.manifest import Manifest, Rejects
from shardmill.storage.runs import Run
from shardmill.storage.store import DatasetStore, Store


def describe_version(dataset: DatasetStore, manifest: Manifest) -> dict[str, Any]:
    """What a version holds, and where its files are."""
    url = dataset.folder.url
    return {
        "dataset": dataset.name,
        "version": manifest.version,
        "created": manifest.created,
        "source": manifest.source,
        "format": manifest.format,
        **describe_recipe(manifest.recipe),
        "kind": manifest.layout.kind,
        "task": manifest.layout.task,
        "features": {feature.name: feature.described for feature in manifest.layout.features},
        "classes": list(manifest.classes),
        "splits": {
            split: {"records": manifest.count(split), "shards": [url(shard.path) for shard in manifest.splits[split]]}
            for split in manifest.splits
        },
        "skipped": manifest.skipped,
        "skipped_file": url(manifest.skipped_list) if manifest.skipped_list else None,
        "dropped": manifest.dropped,
        "rejected": _describe_rejects(dataset, manifest.rejected),
        "rejected_annotations": _describe_rejects(dataset, manifest.rejected_annotations),
        "corrections": {
            "relabelled": manifest.corrections.relabelled,
            "excluded": manifest.corrections.excluded,
            "unmatched": _describe_rejects(dataset, manifest.corrections.unmatched),
            "file": url(manifest.corrections.listing) if manifest.corrections.listing else None,
        },
        "duplicates": manifest.duplicates.model_dump(exclude={"examples"}),
        "changes": manifest.changes.model_dump(),
        "accepted": [change.message for change in manifest.accepted if change.version == manifest.version],
        "drift": [drift.model_dump() for drift in manifest.drift],
        "notes": list(manifest.notes),
        "warnings": [warning.model_dump() for warning in manifest.warnings],
        "report": url(manifest.report) if manifest.report else None,
    }


def describe_recipe(recipe: Recipe | None) -> dict[str, Any]:
    """A recipe's entries as a config has them, its label's column, and the id's that it has pinned."""
    entries = recipe and [entry.as_written() for entry in recipe.read]
    return {"recipe": entries, "label": recipe and recipe.label, "id": recipe and recipe.id}


def _describe_rejects(dataset: DatasetStore, rejects: Rejects) -> dict[str, Any]:
    return {
        "count": rejects.count,
        "examples": [example.model_dump() for example in rejects.examples],
        "file": dataset.folder.url(rejects.path) if rejects.path else None,
    }


def describe_run(dataset: DatasetStore, run: Run) -> dict[str, Any]:
    """How a run went, and where its files are."""
    url = dataset.run_folder(run.run).url
    return run.stated(exclude={"history", "files", "model", "features", "chosen", "best_by"}) | {
        "dataset": dataset.name,
        "architecture": run.model,
        "model": url("model.keras"),
        "saved_model": url("saved_model") if any(path.startswith("saved_model/") for path in run.files) else None,
        "report": url("report.html"),
        "config": url("config.json"),
        "tensorboard": url("tensorboard"),
    }


def describe_run_in_full(dataset: DatasetStore, run: Run) -> dict[str, Any]:
    """What `describe_run` gives, with the settings that were chosen for the run, and whether it is in use."""
    return describe_run(dataset, run) | {"settings": dataset.chosen_for(run), "promoted": dataset.promoted() == run.run}


def describe_dataset(dataset: DatasetStore, manifest: Manifest) -> dict[str, Any]:
    """A version, the dataset's runs, and where its model in use comes from."""
    runs, promotions = dataset.runs(), dataset.promotions(last=10)
    in_use = next((run for run in runs if promotions and run.run == promotions[-1].run), None)
    promoted = None
    if in_use:
        source = (
            manifest if manifest.version == in_use.version else dataset.manifest_or_remainder(in_use.version)
        ).source
        promoted = {"run": in_use.run, "version": in_use.version, "source": source}
    verdicts = (dataset.verdict(run.run) for run in runs)
    return describe_version(dataset, dataset.amended(manifest)) | {
        "versions": dataset.versions(),
        "runs": [
            describe_run(dataset, run) | {"settings": dataset.chosen_for(run), "verdict": verdict and verdict.reason}
            for run, verdict in zip(runs, verdicts, strict=True)
        ],
        "promoted": promoted,
        "promotions": [promotion.stated() for promotion in promotions],
    }


def describe_store(store: Store) -> dict[str, Any]:
    """The latest version of each dataset."""
    latest = ((dataset, dataset.latest()) for dataset in store.datasets())
    datasets = [
        {
            "dataset": dataset.name,
            "version": manifest.version,
            "kind": manifest.layout.kind,
            "records": manifest.count(),
            "promoted": dataset.promoted(),
        }
        for dataset, manifest in latest
        if manifest
    ]
    return {"store": store.folder.url(), "datasets": datasets}
