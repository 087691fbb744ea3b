"""Bring Prefect up to date after a command that is no flow has changed a dataset's models."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from shardmill.cli.flow_command import quieten_prefect
from shardmill.cli.terminal import on_terminal
from shardmill.errors import ShardmillError
from shardmill.execution.progress import log

if TYPE_CHECKING:
    from shardmill.storage.store import DatasetStore


def tell_prefect(datasets: Sequence["DatasetStore"]) -> None:
    """Send the events that are owed, and a new page of models. It comes last, as the server may be down."""
    quieten_prefect()
    from shardmill.orchestration.background import sent_by_the_end
    from shardmill.orchestration.connection import connected, has_dashboard
    from shardmill.orchestration.models_page import show_models
    from shardmill.orchestration.owed_events import send_owed_events

    if not has_dashboard():
        return
    with on_terminal():
        try:
            with connected(), sent_by_the_end():
                for dataset in datasets:
                    send_owed_events(dataset)
                    show_models(dataset)
        except ShardmillError:
            log.warning("Prefect's server cannot be reached. The dataset's next run will tell it of this change.")
