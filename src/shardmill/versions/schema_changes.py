"""How the layouts and the settings of two versions differ."""

from shardmill.modalities.registry import modality_of
from shardmill.schema.conversion import ConversionSettings
from shardmill.schema.features import Layout
from shardmill.schema.settings import Config
from shardmill.storage.manifest import Manifest

_WIDER = {"int64": ("float", "float32", "float64"), "float": ("float64",), "float32": ("float64",)}


def schema_changes(old: Layout, new: Layout, retypable: set[str]) -> tuple[list[str], list[str]]:
    """The changes that are harmless, and those after which a reader of the old schema would misread."""
    before, after = ({feature.name: feature for feature in layout.body} for layout in (old, new))
    if old.kind != new.kind:
        return [], [f"the data was of the kind {old.kind} and is now {new.kind}"]
    harmless = [f"the feature {name} is new" for name in after if name not in before]
    harmful = [f"the feature {name} is gone" for name in before if name not in after]
    for name in (name for name in after if name in before and before[name] != after[name]):
        was, now = before[name].described, after[name].described
        fine = name in retypable or now in _WIDER.get(was, ())
        (harmless if fine else harmful).append(f"{name} was {was} and is now {now}")
    if old.task != new.task:
        (harmful if old.task else harmless).append(f"the task was {old.task or 'none'} and is now {new.task or 'none'}")
    return harmless, harmful


def changed_settings(parent: Manifest, config: Config) -> list[str]:
    """The changes that alter shards even though the items are the same."""
    was, now = parent.settings.model_dump(), ConversionSettings.of(config).model_dump()
    sections = ["split", "shards", *modality_of(parent.layout).conversion_sections]
    return [
        f"{section}.{key} changed from {was[section][key]} to {value}"
        for section in sections
        for key, value in now[section].items()
        if was[section][key] != value
    ] + (["ingest.rebuild is set"] if config.ingest.rebuild else [])
