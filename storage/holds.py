"""A reader's lease, which lasts as long as an object does, where no `with` block can span its use."""

import contextlib
import queue
import threading
import weakref
from concurrent.futures import Future

from shardmill.errors import StoreError
from shardmill.storage.leases import leased
from shardmill.storage.manifest import Manifest
from shardmill.storage.store import DatasetStore, Store, version_path

_RELEASE_SECONDS = 5  # A store that is away must not hold up a program's end. The lease then runs out by itself.
_holds: set["Hold"] = set()


class Hold:
    """A lease on a version, until `release` or until nothing refers to `dataset.folder`, through which all reads.

    A reader that may not write to the store goes without. The lease lives on a thread of its own, so that a forked
    child, which has no such thread, cannot end its parent's.
    """

    def __init__(self, dataset: DatasetStore, version: int) -> None:
        self._released: queue.SimpleQueue[None] = queue.SimpleQueue()  # Unlike an Event, it is safe in a finalizer.
        taken: Future[None] = Future()
        apart = DatasetStore(dataset.name, dataset.folder.pinned())
        self._thread = threading.Thread(target=self._hold, args=(apart, version, taken), daemon=True)
        self._thread.start()
        _holds.add(self)
        weakref.finalize(dataset.folder, self.release)
        with contextlib.suppress(StoreError):
            taken.result()

    def _hold(self, dataset: DatasetStore, version: int, taken: "Future[None]") -> None:
        with contextlib.ExitStack() as held:
            try:
                held.enter_context(leased(dataset, "read", version))
            except Exception as error:
                taken.set_exception(error)
            else:
                taken.set_result(None)
                self._released.get()

    def release(self) -> None:
        """End the lease. Only the main thread waits for that, since another may be the one that talks to S3."""
        if self in _holds:
            _holds.discard(self)
            self._released.put(None)
            if threading.current_thread() is threading.main_thread():
                self._thread.join(_RELEASE_SECONDS)


def held_version(store: Store, reference: str) -> tuple[DatasetStore, Manifest, Hold]:
    """`Store.version`, and a hold on it."""
    while True:
        dataset, manifest = store.version(reference)
        hold = Hold(dataset, manifest.version)
        if dataset.folder.stat(version_path(manifest.version)):  # `gc` may have been at work until now.
            return dataset, manifest, hold
        hold.release()


def release_all() -> None:
    """End this process's holds."""
    for hold in list(_holds):
        hold.release()


def _once_main_is_done() -> None:
    """Release all leases, unless a thread of the user's may be reading on. They then end with the process."""
    others = [one for one in threading.enumerate() if not one.daemon and one is not threading.main_thread()]
    if all(one.name.startswith(("ThreadPoolExecutor", "asyncio_")) for one in others):
        release_all()


# A request to S3 needs thread pools, which are shut before `atexit` has its turn. This is the hook that shuts them.
threading._register_atexit(_once_main_is_done)  # type: ignore[attr-defined]
