"""The store counts on POSIX's renames, links and synced folders, and the workers on its pipes and signals."""

import sys

from shardmill.errors import ConfigError


def refuse_windows() -> None:
    """Say so at the start, and not by whichever call would fail first."""
    if sys.platform == "win32":
        raise ConfigError(
            "Shardmill does not run on Windows itself. Install it in WSL 2 (`wsl --install`), and keep the store "
            "on the Linux disk, not under /mnt/c."
        )
