"""Stop the work of a run that is cancelled or deleted on the server.

Prefect itself only stops a deployment's run, and only on a Cancel that its worker has heard of.
"""

import contextlib
import signal
import threading
from collections.abc import Iterator
from contextvars import copy_context

from prefect import get_client, runtime
from prefect.exceptions import ObjectNotFound

from shardmill.errors import ShardmillError

_PAUSE_SECONDS = 3


class CalledOffError(ShardmillError):
    """The run was cancelled or deleted, which its argument says."""

    code = "cancelled"

    def __str__(self) -> str:
        return f"The run was {self.args[0]} in Prefect. Finished work is kept, and the next run goes on from it."


@contextlib.contextmanager
def until_called_off() -> Iterator[None]:
    """Interrupt this block as Ctrl-C would. Only the main thread can be."""
    ended, ending, reasons = threading.Event(), threading.Lock(), list[str]()

    def look() -> None:
        while not reasons and not ended.wait(_PAUSE_SECONDS):
            with contextlib.suppress(Exception):  # A server that is down is no reason to stop.
                reason = _what_became_of_it()
                with ending:
                    if reason and not ended.is_set():
                        reasons.append(reason)
                        signal.pthread_kill(flows_thread, signal.SIGINT)

    flows_thread = threading.get_ident()
    if threading.current_thread() is threading.main_thread():
        threading.Thread(target=copy_context().run, args=(look,), daemon=True).start()
    try:
        try:
            yield
        finally:
            with ending:
                ended.set()
    except KeyboardInterrupt:
        if reasons:
            raise CalledOffError(reasons[0]) from None
        raise


def _what_became_of_it() -> str | None:
    try:
        with get_client(sync_client=True) as client:
            run = client.read_flow_run(runtime.flow_run.id)
    except ObjectNotFound as error:  # A proxy answers 404 too, while the server behind it starts again.
        return "deleted" if "Flow run not found" in error.http_exc.response.text else None  # type: ignore[attr-defined]
    is_ours_to_stop = run.state and (run.state.is_cancelled() or (run.state.is_cancelling() and not run.deployment_id))
    return "cancelled" if is_ours_to_stop else None
