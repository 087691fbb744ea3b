"""audit"""

from typing import Any

from shardmill.orchestration.dashboard import rename_run
from shardmill.orchestration.decorators import flow
from shardmill.schema.settings import Config
from shardmill.tasks import audit as audit_version


@flow("audit")
def audit(config: Config) -> dict[str, Any]:
    """Look through a version for suspect labels, near-duplicates and outliers."""
    result = audit_version(config)
    rename_run(f"audit {result['dataset']}@{result['version']}")
    return result
