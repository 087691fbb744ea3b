"""Tell a served or deployed dataset that new data has arrived, which starts its retrain. Needs PREFECT_API_URL.

python announce_new_data.py photos
"""

import sys

from prefect.events import emit_event

emit_event("shardmill.data.arrived", {"prefect.resource.id": f"shardmill.dataset.{sys.argv[1]}"})
