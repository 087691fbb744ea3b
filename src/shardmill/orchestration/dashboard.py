"""The pages that a flow puts on the dashboard, as artifacts. Under `--direct` there is none, and none is built."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from shardmill.orchestration import background
from shardmill.orchestration.events import announce
from shardmill.orchestration.mode import uses_prefect
from shardmill.orchestration.report_links import report_links
from shardmill.records.checksums import key_of
from shardmill.reports.markdown import PageLink, escaped, render_location, render_markdown
from shardmill.reports.sections import Section

WAITING = "WaitsForYou"


class VerdictWaitsError(Exception):
    """Holds the `result` of a flow whose verdict waits. Prefect takes only an exception as a red state's data."""

    def __init__(self, message: str, result: object = None) -> None:
        super().__init__(message)
        self.result = result


def page_key(dataset: str, page: str) -> str:
    """An artifact's key, of a-z, 0-9 and `-` alone. A name that would lose anything by that gets a hash."""
    name = dataset if re.fullmatch("[a-z0-9]+(-[a-z0-9]+)*", dataset) else f"{dataset}-{key_of(dataset)[:8]}"
    return re.sub(r"[^a-z0-9]+", "-", f"{name}-{page}".lower()).strip("-")


def show(dataset: str, page: str, sections: Callable[[], Sequence[Section]]) -> None:
    """Have a page built and put on the dashboard, while the work goes on."""
    title = f"{page.replace('-', ' ').capitalize()} of {dataset}"
    in_background(f"the page {page}", lambda: put_page(dataset, page, title, render_markdown(sections())))


def show_report(dataset: str, page: str, location: str, sections: Sequence[Section]) -> None:
    """Show the short form of a report, with a link to the whole one at `location` below its title."""

    def put() -> None:
        whole = render_location(PageLink("Open the whole page", report_links()(location)), location)
        markdown = "\n\n".join([render_markdown(sections[:1]), whole, render_markdown(sections[1:])])
        put_page(dataset, page, sections[0].title, markdown)

    in_background(f"the page {page}", put)


def in_background(what: str, call: Callable[[], object]) -> None:
    """Make a call that only shows something, if there is a dashboard. Its failure is a warning."""
    if uses_prefect():
        background.pages.send(what, call)


def put_page(dataset: str, page: str, description: str, markdown: str) -> None:
    """Create the artifact now. Its card shows the `description`."""
    from prefect import get_client, runtime
    from prefect.client.schemas.actions import ArtifactCreate

    artifact = ArtifactCreate(
        key=page_key(dataset, page),
        type="markdown",
        description=escaped(description),
        data=markdown.encode(errors="replace").decode(),  # A file's name need not be text.
        flow_run_id=runtime.flow_run.id,
        task_run_id=runtime.task_run.id,
    )
    with get_client(sync_client=True) as client:
        client.create_artifact(artifact)


def rename_run(name: str) -> None:
    """Name the flow's run for its outcome, so that the list of runs shows it. A name that someone typed stays."""
    if uses_prefect():
        from shardmill.orchestration.run_names import rename_unless_typed

        in_background("the run's name", lambda: rename_unless_typed(name))


def waiting(dataset: str, cause: Exception) -> Any:
    """What a flow returns if only a person can say how it goes on. Its state is red, since nothing moves until then."""
    from prefect.states import Failed

    message = str(cause)
    announce("shardmill.run.waiting", dataset, {"message": message})
    return Failed(name=WAITING, message=message.encode(errors="replace").decode(), data=cause)


def completed(result: dict[str, Any], message: str, state: str = "Completed") -> Any:
    """What a flow returns, to end with a message and perhaps a state of its own name. Its caller gets `result`."""
    if not uses_prefect():
        return result
    from prefect.states import Completed

    return Completed(name=state, message=message.encode(errors="replace").decode(), data=result)
