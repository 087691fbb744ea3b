"""The names of the modalities and the targets, as settings and layouts give them.

They stand apart from their classes, so that settings and manifests are checked without loading any of those.
"""

from typing import Annotated

from pydantic import AfterValidator, WithJsonSchema

KINDS = ["raw_image", "image", "table", "text", "audio", "file"]

TASKS = {
    "classification": {"label": "int64"},
    "regression": {"label": "float32"},
    "multilabel": {"label": "list of int64"},
    "detection": {"boxes": "list of float32", "crowd": "list of int64", "label": "list of int64"},
    "segmentation": {"mask": "bytes"},
}
"""The features that each target adds to a record. `label` comes last."""


def _one_of(name: str, *known: str) -> str:
    if name not in known:
        raise ValueError(f"should be {', '.join(map(repr, known[:-1]))} or {known[-1]!r}")
    return name


KindName = Annotated[str, AfterValidator(lambda name: _one_of(name, *KINDS))]
"""The name of a modality."""

TaskName = Annotated[str, AfterValidator(lambda name: _one_of(name, *TASKS))]
"""The name of a target."""

TaskOrAuto = Annotated[
    str,
    AfterValidator(lambda name: _one_of(name, "auto", *TASKS)),
    WithJsonSchema({"type": "string", "enum": ["auto", *TASKS]}),
]
