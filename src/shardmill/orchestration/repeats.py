"""Runs that only repeat the one before would bury the real ones, and are deleted.

One that another flow has started is that flow's record, and stays.
"""

import contextlib
import re

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import ArtifactFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectNotFound

from shardmill.orchestration.dashboard import page_key


def delete_earlier_checks(dataset: str, name: str, state: str, page: str) -> None:
    """Delete the runs that found nothing, all but the one under way."""
    with get_client(sync_client=True) as client:
        for run in _ended(client, name, {"name": {"any_": [state]}}):
            if run.name.partition(",")[0] == name:
                _delete(client, run, page_key(dataset, page))


def delete_repeated_failure(dataset: str, flow: str, message: str, page: str) -> None:
    """Delete a run that failed as its neighbours did. The first stays, since an alert links to it."""
    name, ours = f"{flow} {dataset}", {page_key(dataset, page), None}
    with get_client(sync_client=True) as client:
        ended = _ended(client, name, {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}})
        latest = [run for run in ended if re.match(f"{re.escape(name)}([@:]|$)", run.name)][:2]
        are_alike = len(latest) == 2 and latest[0].parameters == latest[1].parameters
        if are_alike and message and all(_failed_with(run, message) for run in latest):
            pages = client.read_artifacts(artifact_filter=ArtifactFilter(flow_run_id={"any_": [latest[0].id]}))
            if {one.key for one in pages} <= ours:  # Else it has done something, such as publish a version.
                _delete(client, latest[0], page_key(dataset, page))


def _failed_with(run: FlowRun, message: str) -> bool:
    """Whether a run failed with this message, but for counts and times."""
    said = run.state.message or "" if run.state and run.state.is_failed() else None
    return said is not None and re.sub(r"\d+", "", said).endswith(re.sub(r"\d+", "", message))


def _ended(client: SyncPrefectClient, name: str, state: dict[str, object]) -> list[FlowRun]:
    """The latest first. Some have other names, since `like_` ignores case and takes `_` for any character."""
    wanted = FlowRunFilter(name={"like_": name}, state=state, parent_task_run_id={"is_null_": True})
    return client.read_flow_runs(flow_run_filter=wanted, sort=FlowRunSort.START_TIME_DESC)


def _delete(client: SyncPrefectClient, run: FlowRun, key: str) -> None:
    its_page = ArtifactFilter(key={"any_": [key]}, flow_run_id={"any_": [run.id]})
    with contextlib.suppress(ObjectNotFound):
        for page in client.read_artifacts(artifact_filter=its_page):  # A run's artifacts outlive it.
            client.delete_artifact(page.id)
        client.delete_flow_run(run.id)
