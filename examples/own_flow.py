"""A flow of your own, with a step between conversion and training. Needs a Prefect server in PREFECT_API_URL.

python own_flow.py ./photos
"""

import sys
from collections import Counter

from prefect import flow, task

import shardmill
from shardmill.tasks import convert, download, encode, evaluate, plan, promote, publish, scan, train, validate


@task
def require_examples(dataset: str, store: str | None, least: int) -> None:
    """Your own rule: no training until every class has enough records."""
    data = shardmill.open_dataset(dataset, store)
    counts = Counter(record["label"] for record in data.records("train"))
    rare = [name for label, name in enumerate(data.classes) if counts[label] < least]
    if rare:
        raise ValueError(f"These classes have fewer than {least} training records: {', '.join(rare)}.")


@flow
def checked_training(config: shardmill.Config, least: int = 10) -> str:
    """Ingest, check the classes, train, and promote the model if it is no worse."""
    source = download.with_options(retries=5)(config)
    found = scan(source)
    encoded = encode.map(found.batches).result()
    planned = plan(found, encoded)
    shards = validate.map(convert.map(planned.shards)).result()
    version = publish(planned, shards)

    require_examples(version.reference, config.store, least)

    trained = train.submit(config, version)
    verdict = promote(evaluate(trained.result()))
    return verdict.reason


if __name__ == "__main__":
    print(checked_training(shardmill.Config(source={"uri": sys.argv[1]})))
