"""The registry of modalities and targets: the name that a layout stores, and the class that stands for it.

Classes are named, not imported, so that settings and manifests are checked without loading any of them.
"""

from typing import Annotated

from pydantic import AfterValidator, WithJsonSchema

MODALITIES = {
    "raw_image": "shardmill.modalities.raw_image:RawImages",
    "image": "shardmill.modalities.image:EncodedImages",
    "table": "shardmill.modalities.table:Tables",
    "text": "shardmill.modalities.text:Texts",
    "audio": "shardmill.modalities.audio:Recordings",
    "file": "shardmill.modalities.file:WholeFiles",
}

TARGETS = {
    "classification": "shardmill.targets.classes:Classes",
    "regression": "shardmill.targets.number:Number",
    "multilabel": "shardmill.targets.tags:Tags",
    "detection": "shardmill.targets.detection:Detection",
    "segmentation": "shardmill.targets.segmentation:Segmentation",
}

TARGET_FEATURES = {
    "regression": {"label": "float32"},
    "multilabel": {"label": "list of int64"},
    "detection": {"boxes": "list of float32", "crowd": "list of int64", "label": "list of int64"},
    "segmentation": {"mask": "bytes"},
}
"""The features that a target adds to a record, if not one int64 `label`. `label` comes last."""


def _one_of(name: str, *known: str) -> str:
    if name not in known:
        raise ValueError(f"should be {', '.join(map(repr, known[:-1]))} or {known[-1]!r}")
    return name


Kind = Annotated[str, AfterValidator(lambda name: _one_of(name, *MODALITIES))]
"""The name of a modality."""

Task = Annotated[str, AfterValidator(lambda name: _one_of(name, *TARGETS))]
"""The name of a target."""

TaskOrAuto = Annotated[
    str,
    AfterValidator(lambda name: _one_of(name, "auto", *TARGETS)),
    WithJsonSchema({"type": "string", "enum": ["auto", *TARGETS]}),
]
