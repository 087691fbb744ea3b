"""Whether the feed keeps a GPU busy: `make bench-gpu`. docs/devices.md has the method.

It needs only the reader's libraries, Keras and one back end. Shardmill need not be installed, and nothing is fetched.
"""

import importlib.util
import os
import sys
from pathlib import Path

if __name__ == "__main__":
    root = Path(__file__).resolve().parents[1]
    sys.path.insert(0, str(root / "src"))
    import shardmill

    shardmill.__path__.append(str(root))  # An install would put `storage` under it.
    from shardmill.execution.pools import TENSORFLOW_ENVIRONMENT

    backend = os.environ.get("BACKEND") or ("tensorflow" if importlib.util.find_spec("tensorflow") else "jax")
    if backend not in ("tensorflow", "jax"):
        sys.exit(f"BACKEND is tensorflow or jax, not {backend}.")
    os.environ.update(TENSORFLOW_ENVIRONMENT | dict(os.environ), KERAS_BACKEND=backend)
    from suites import gpu

    gpu.main(sys.argv[1:] or ["feed", "train"])
