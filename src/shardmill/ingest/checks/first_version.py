"""Doubts about a first version. In a later one, the same findings are changes among the `arrivals`."""

import numpy as np

from shardmill.errors import DataError
from shardmill.ingest.checks.snapshots import find_snapshots
from shardmill.ingest.checks.tag_names import miscut_tags
from shardmill.ingest.read.items import Items
from shardmill.ingest.read.scan import Scan
from shardmill.targets.base import Labels


def check_first_version(items: Items, labels: Labels, own: np.ndarray, splits: np.ndarray, scan: Scan) -> None:
    """Refuse what --accept would let through. `own` has the splits that the source gives."""
    finding = miscut_tags(labels.classes, labels.classes, scan.survey.reading.tag_separator)
    if finding := finding or find_snapshots(items, labels.values, own, splits, scan):
        raise DataError(f"Nothing is published. {finding} If it is right as it is, pass --accept.")
