"""The page `NAME-models`: which model is in use, why, and how it compares with the dataset's others."""

from shardmill.evaluation.run_history import history_sections
from shardmill.orchestration.dashboard import in_background, page_key, put_page
from shardmill.orchestration.report_links import report_links
from shardmill.reports.markdown import escaped, render_markdown
from shardmill.storage.store import DatasetStore
from shardmill.watch.report import watch_section

PAGE = "models"


def models_link(dataset: str) -> str:
    """Where the dashboard lists the page's editions, the latest first."""
    return f"/v2/artifacts/key/{page_key(dataset, PAGE)}"


def show_models(dataset: DatasetStore, unless_current: bool = False) -> None:
    """Make a new edition of the page. `unless_current` only catches up with `gc`, and with work under `--direct`."""

    def put() -> None:
        runs = dataset.runs()
        if not runs:
            return
        description = f"In use: {dataset.promoted() or 'no model'}. Runs: {len(runs)}, the latest being {runs[-1].run}."
        if unless_current and _latest_description(dataset.name) == escaped(description):
            return
        if sections := history_sections(dataset, report_links()):
            sections[1:1] = [watched] if (watched := watch_section(dataset)).blocks else []
            put_page(dataset.name, PAGE, description, render_markdown(sections))

    in_background(f"the page {PAGE}", put)


def _latest_description(dataset: str) -> str | None:
    from prefect import get_client
    from prefect.client.schemas.filters import ArtifactFilter
    from prefect.client.schemas.sorting import ArtifactSort

    of_page = ArtifactFilter(key={"any_": [page_key(dataset, PAGE)]})
    with get_client(sync_client=True) as client:
        pages = client.read_artifacts(artifact_filter=of_page, sort=ArtifactSort.CREATED_DESC, limit=1)
    return pages[0].description if pages else None
