"""The requests that wait for the model. One thread takes all of them at once, so a busy server makes large batches."""

import asyncio
import contextlib
import queue
import threading
from collections.abc import Callable, Sequence

from shardmill.api.batch import PredictRequest, Reply

_ROWS_IN_A_BATCH, _ROWS_FOR_A_FILE = 1024, 32

_Waiting = tuple[PredictRequest, "asyncio.Future[Reply]"]


class RequestQueue:
    """The queue of requests. None waits for others: a batch is those that came while the last was answered."""

    def __init__(self, answer: Callable[[Sequence[PredictRequest]], list[Reply]]) -> None:
        self._answer, self._queue = answer, queue.SimpleQueue[_Waiting]()
        threading.Thread(target=self._work, name="shardmill-api", daemon=True).start()

    async def reply(self, request: PredictRequest) -> Reply:
        """The reply to a request, once its turn has come."""
        future: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._queue.put((request, future))
        return await future

    def _work(self) -> None:
        while True:
            batch = [self._queue.get()]
            size = _size_of(batch[0][0])
            while size < _ROWS_IN_A_BATCH and not self._queue.empty():
                batch.append(self._queue.get())
                size += _size_of(batch[-1][0])
            try:
                replies = self._answer([request for request, _ in batch])
            except Exception as error:  # Were this thread to end, every later request would hang.
                replies = [Reply(error=error)] * len(batch)
            with contextlib.suppress(RuntimeError):  # The server has stopped.
                batch[0][1].get_loop().call_soon_threadsafe(_deliver, batch, replies)


def _size_of(request: PredictRequest) -> int:
    return len(request.rows) + _ROWS_FOR_A_FILE * len(request.files)


def _deliver(batch: Sequence[_Waiting], replies: Sequence[Reply]) -> None:
    for (_, future), reply in zip(batch, replies, strict=True):
        if not future.done():
            future.set_result(reply)
