"""Kill Shardmill with SIGKILL again and again, and check the store after each kill.

The arguments say how often: ingests on a disk, ingests on MinIO, and retrains. Without them it is 200, 100 and 40.
`promote` and `gc` are killed before each of their changes to the store, unless no retrain is.
"""

import os
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from soaks import ingests, models
from support import servers

if __name__ == "__main__":
    on_disk, in_s3, retrains = map(int, sys.argv[1:] or (200, 100, 40))
    with tempfile.TemporaryDirectory() as directory:
        os.environ.update(servers.OFFLINE, SHARDMILL_CACHE=f"{directory}/cache")
        if on_disk:
            ingests.soak(Path(directory), f"{directory}/stores", on_disk)
        if retrains:
            models.soak(Path(directory) / "models", retrains)
        if in_s3:
            with servers.minio(f"{directory}/minio") as port:
                os.environ.update(servers.s3_environment(port))
                ingests.soak(Path(directory), "s3://data", in_s3)
