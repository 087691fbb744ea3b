"""Download a survey's links in batches, and make rejects of those that fail."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import attrs
import numpy as np

from shardmill.schema.notice import Notice, WarningCode
from shardmill.schema.settings import Config
from shardmill.sources.base import Problem, Survey
from shardmill.sources.fetch.links.files import LinkFailure, keep_dead_links, keep_download
from shardmill.sources.parts import Parts
from shardmill.storage.folder import Folder

if TYPE_CHECKING:
    from shardmill.sources.fetch.links.client import LinkClient

BATCHES_AT_ONCE = 8
"""A batch ends with its slowest link, and meanwhile the others keep the connections busy."""
_BATCH_LINKS = 512


@attrs.frozen
class LinkBatch:
    """One task's share of the links: their whole `urls` by key, which stay in this process."""

    name: str
    folder: Folder
    client: "LinkClient"
    urls: dict[str, str] = attrs.field(repr=False)

    def run(self) -> dict[str, LinkFailure]:
        """Download the images, and return the failures by key. Each is kept as it comes, so a killed run goes on."""
        failures = self.client.fetch(self.urls, partial(keep_download, self.folder))
        keep_dead_links(self.folder, {key: failure.reason for key, failure in failures.items() if failure.lasting})
        return failures


RunBatches = Callable[[list[LinkBatch]], list[dict[str, LinkFailure]]]
"""Runs batches side by side."""


def run_on_threads(batches: list[LinkBatch]) -> list[dict[str, LinkFailure]]:
    """The `RunBatches` of code that is no flow."""
    with ThreadPoolExecutor(BATCHES_AT_ONCE) as threads:
        return list(threads.map(LinkBatch.run, batches))


def download_links(survey: Survey, wanted: Parts, config: Config, download: RunBatches) -> dict[str, LinkFailure]:
    """Bring the `wanted` parts' images into the reader's folder, unless they are there. Returns the failures by key."""
    folder = survey.reader.folder
    present = {name.removesuffix(".bin") for name in folder.names("links")} if len(wanted) else set()
    keys = sorted(set(wanted.column("stamp").to_pylist()) - present)  # In the order of hashes, the hosts are mixed.
    if not keys:
        return {}
    from shardmill.sources.fetch.links.client import link_client

    runs = [keys[at : at + _BATCH_LINKS] for at in range(0, len(keys), _BATCH_LINKS)]
    with link_client(config.download, config.limits) as client:
        batches = [
            LinkBatch(f"{number}/{len(runs)}", folder, client, {key: survey.links[key] for key in run})
            for number, run in enumerate(runs, start=1)
        ]
        return {key: failure for failures in download(batches) for key, failure in failures.items()}


def downloading_into(folder: Folder, survey: Survey) -> Survey:
    """The survey, with its images to be kept in `folder`."""
    return replace(survey, reader=replace(survey.reader, folder=folder))


def without_failed(survey: Survey, failures: Mapping[str, LinkFailure]) -> Survey:
    """The survey, with a reject in place of each part whose link has failed."""
    failed = np.array([key in failures for key in survey.parts.column("stamp").to_pylist()], bool)
    if not failed.any():
        return survey
    parts = list(survey.parts.where(failed))
    problems = (Problem(part.name, failures[part.stamp].reason) for part in parts)
    warnings = survey.warnings
    if pending := [part for part in parts if not failures[part.stamp].lasting]:
        message = f"Links that the next run tries again: {len(pending):,}. The first is {pending[0].name}."
        warnings += (Notice(code=WarningCode.LINKS_PENDING, message=message),)
    return replace(survey, parts=survey.parts.where(~failed), problems=(*survey.problems, *problems), warnings=warnings)
