"""Only Prefect's own word stops a run."""

import os
import subprocess
import sys
import uuid

import pytest
from support.servers import Handler, serving

LOOK = "from shardmill.orchestration.called_off import _what_became_of_it; print(_what_became_of_it())"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "found"), [(b"404 page not found", "None"), (b'{"detail":"Flow run not found"}', "deleted")]
)
def test_a_proxys_404_is_no_deletion(body, found):
    class NotFound(Handler):
        def do_GET(self):
            self.reply(404, body)

    with serving(NotFound) as port:
        settings = {"PREFECT_API_URL": f"http://127.0.0.1:{port}/api", "PREFECT__FLOW_RUN_ID": str(uuid.uuid4())}
        assert (
            subprocess.check_output([sys.executable, "-c", LOOK], env=os.environ | settings, text=True).strip() == found
        )
