"""Stop at changes until a person accepts them. That holds for the changes that stopped a run, and for no others."""

from collections.abc import Sequence

from shardmill.errors import ChangeError
from shardmill.ingest.checks.arrivals.sample import Arrivals
from shardmill.ingest.checks.arrivals.units import magnitude
from shardmill.ingest.read.scan import Scan
from shardmill.records.checksums import key_of
from shardmill.storage.manifest import Change, Manifest, Stop
from shardmill.storage.store import STOP, DatasetStore

_MOST_SHOWN = 10


def accepted_changes(changes: Sequence[Change], arrivals: Arrivals, accept: bool) -> tuple[Change, ...]:
    """What the next version remembers as accepted. It is an error if any of the `changes` is not."""
    scan, parent, unseen = arrivals.scan, arrivals.parent, list(changes)
    if changes and accept:
        stop = scan.dataset.load(Stop, STOP)
        unseen = [one for one in changes if stop and stop.version == parent.version and _key(one) not in stop.changes]
    if unseen:
        raise ChangeError(_message(unseen, scan, parent, accept), parent.version, tuple(map(_key, changes)))
    again = {(one.kind, one.subject) for one in changes}
    earlier = (
        one.model_copy(update={"message": "", "holds": one.holds and one not in arrivals.ended})
        for one in parent.accepted
        if one.alters_meaning and (one.kind, one.subject) not in again
    )
    return (*earlier, *(one.model_copy(update={"version": parent.version + 1}) for one in changes))


def note_stop(dataset: DatasetStore, error: ChangeError) -> None:
    """Keep what a person has been told of."""
    _, version, changes = error.args
    dataset.folder.write(STOP, Stop(version=version, changes=changes).to_bytes())


def _key(change: Change) -> str:
    return key_of(change.kind, change.subject, change.scales and magnitude(*change.scales))


def _message(changes: Sequence[Change], scan: Scan, parent: Manifest, accept: bool) -> str:
    further = " in further ways than those that --accept was for" if accept else ""
    more = [f"- And {len(changes) - _MOST_SHOWN:,} more."] if len(changes) > _MOST_SHOWN else []
    return "\n".join(
        [
            f"Nothing is published, since {scan.config.source.uri} is unlike {parent.reference}{further}:",
            *(f"- {change.message}" for change in changes[:_MOST_SHOWN]),
            *more,
            "Mend the source, or leave those files out with source.exclude. If it is meant, run the same command with "
            "--accept. On the dashboard, start a custom run with `accept` turned on.",
        ]
    )
