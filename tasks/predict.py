"""The task that puts a model to work."""

from typing import Any

from shardmill.config.resolve import dataset_name
from shardmill.execution.progress import log
from shardmill.inference.predict import predict as label_input
from shardmill.orchestration.dashboard import show
from shardmill.orchestration.decorators import task
from shardmill.orchestration.deployment import settle_seconds
from shardmill.orchestration.watching import keep_and_tell
from shardmill.reports.sections import Section, Table, Text
from shardmill.schema.settings import Config

_MOST_REJECTS_SHOWN = 50


@task("predict")
def predict(config: Config) -> dict[str, Any]:
    """Label what the settings in [predict] name. The predictions go into predict.output, or else into the result."""
    result = label_input(config, keep_and_tell, settle_seconds(config))
    for notice in result["warnings"]:
        log.warning("%s", notice["message"])
    show(dataset_name(config), "predictions", lambda: _page(result))
    return result


def _page(result: dict[str, Any]) -> list[Section]:
    where = f", in {result['output']}" if "output" in result else ""
    blocks = [Text(f"{result['count']:,} predictions by {result['run']}{where}.")]
    blocks += [Text(notice["message"], warning=True) for notice in result["warnings"]]
    rejects = [list(reject.values()) for reject in result["rejected"][:_MOST_REJECTS_SHOWN]]
    return [
        Section("Predictions", blocks),
        Section("Rejects", [Table(["source", "reason"], rejects)] if rejects else []),
    ]
