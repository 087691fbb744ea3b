"""A model's batches: asked of a feed, or made of records that are in no version. Both give it the same values."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.errors import DataError
from shardmill.feed.columns import raw_columns
from shardmill.feed.named_files import decoded_files
from shardmill.feed.registry import batcher_of
from shardmill.feed.request import Request
from shardmill.modalities.registry import modality_of
from shardmill.modalities.table import MISSING_SUFFIX
from shardmill.models.card import Card
from shardmill.schema.features import Layout
from shardmill.storage.manifest import Manifest

_FILES_AT_ONCE = 32


def for_model(request: Request, card: Card) -> Request:
    """A request for the model's inputs, whose images and recordings have its shapes."""
    if shape := card.image_shape:
        request = replace(request, image_size=(shape.height, shape.width), depth=shape.depth, scaling=card.scaling)
    return replace(request, audio_shape=card.audio_shape, columns=(*request.columns, *card.beside))


def raw_batches(
    card: Card, version: Manifest, records: pa.Table, layout: Layout, names: Collection[str], rows: int | None = None
) -> Iterator[dict[str, Any]]:
    """Batches of the model's inputs of these `names`. `version` is one that has its further files.

    A batch without files has so many `rows`, if that is given.
    """
    files = [name for name in card.inputs.files if name in names]
    columns = [feature for feature in layout.body if feature.name in names and feature.name not in files]
    further = [name for name in files if name in card.beside]
    if lacking := [name for name in further if name not in {*records.column_names} & {*version.reading.files}]:
        raise DataError(f"The model needs a file in {lacking[0]}, which the input does not have.")
    # A model of raw images may be given photos, which are then decoded as photos are.
    main = layout if modality_of(layout).subject == modality_of(card.layout).subject else card.layout
    shape = card.image_shape if modality_of(main).subject == "images" else card.audio_shape
    size = _FILES_AT_ONCE if further and files == further else modality_of(main).scoring_batch
    size = rows if rows and not files else size
    request = for_model(Request("", 1), card)
    mains = (
        batcher_of(main).raw_batches(records, card.layout.body, shape, card.scaling) if files != further else iter(())
    )
    for start in range(0, len(records), size):
        some = records.slice(start, size)
        batch = {files[0]: next(mains)} if files != further else {}
        batch |= {name: decoded_files(some[name], name, version, request) for name in further}
        batch |= {name + MISSING_SUFFIX: np.asarray(some[name].is_null()) for name in further}
        yield batch | raw_columns(some, columns)
