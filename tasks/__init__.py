"""Shardmill's Prefect tasks, for a flow of your own. In the order of the pipeline:

    source = download(config)
    found = scan(source)
    encoded = encode.map(found.batches)
    planned = plan(found, encoded)
    shards = validate.map(convert.map(planned.shards))
    version = publish(planned, shards)
    findings = audit(config, version)
    verdict = promote(evaluate(train(config, version)))

Each wraps one function of the core. Heavy work is done in child processes, so any task runner with threads will do.
"""

from typing import TYPE_CHECKING

from shardmill.execution.lazy import export_lazily

if TYPE_CHECKING:
    from shardmill.tasks.audit import audit
    from shardmill.tasks.convert import convert
    from shardmill.tasks.download import download
    from shardmill.tasks.encode import encode
    from shardmill.tasks.evaluate import evaluate, evaluate_input
    from shardmill.tasks.plan import plan
    from shardmill.tasks.predict import predict
    from shardmill.tasks.promote import promote
    from shardmill.tasks.publish import publish
    from shardmill.tasks.scan import scan
    from shardmill.tasks.track import track
    from shardmill.tasks.train import train
    from shardmill.tasks.validate import validate

__all__ = [
    "audit",
    "convert",
    "download",
    "encode",
    "evaluate",
    "evaluate_input",
    "plan",
    "predict",
    "promote",
    "publish",
    "scan",
    "track",
    "train",
    "validate",
]

export_lazily(__name__, {name: name for name in __all__} | {"evaluate_input": "evaluate"})
