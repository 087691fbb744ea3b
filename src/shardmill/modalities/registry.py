"""Find the modality of a layout. The names are listed in `schema/kinds.py`."""

import functools
import pkgutil

from shardmill.modalities.base import Modality
from shardmill.schema.features import Layout
from shardmill.schema.kinds import MODALITIES

_resolved = functools.cache(pkgutil.resolve_name)


def modality_of(layout: Layout) -> Modality:
    """The modality of the records that have this layout."""
    modality: Modality = _resolved(MODALITIES[layout.kind])()
    return modality
