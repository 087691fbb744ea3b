"""Whether this process runs its flows through Prefect. Importing Prefect costs more than many an ingest."""

_direct = False


def run_without_prefect() -> None:
    """Make flows and tasks plain functions, as `--direct` does. It must come before they are imported."""
    global _direct
    _direct = True


def uses_prefect() -> bool:
    """Whether Prefect runs the flows. It does not under `--direct`, where nothing may import Prefect."""
    return not _direct
