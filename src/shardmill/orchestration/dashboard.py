"""What a flow tells the dashboard: its pages, and its outcome. Under `--direct` there is none to tell."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from shardmill.orchestration.mode import uses_prefect
from shardmill.reports.markdown import render_markdown
from shardmill.reports.sections import Section


def show(dataset: str, page: str, sections: Callable[[], Sequence[Section]]) -> None:
    """Put a page on the dashboard, as an artifact. It is built only if there is one."""
    if uses_prefect():
        from prefect.artifacts import create_markdown_artifact

        key = re.sub(r"[^a-z0-9]+", "-", f"{dataset}-{page}".lower()).strip("-")  # All that Prefect allows.
        create_markdown_artifact(render_markdown(sections()), key, page.replace("-", " ").capitalize())


def rename_run(name: str) -> None:
    """Name the flow's run for its outcome, so that the list of runs shows it."""
    if uses_prefect():
        from prefect import get_client, runtime

        with get_client(sync_client=True) as client:
            client.set_flow_run_name(runtime.flow_run.id, name)


def completed(result: dict[str, Any], message: str, state: str = "Completed") -> Any:
    """What a flow returns, to end with a message and perhaps a state of its own name. Its caller gets `result`."""
    if not uses_prefect():
        return result
    from prefect.states import Completed

    return Completed(name=state, message=message, data=result)
