"""What a server tells Prometheus."""

from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info

from shardmill.api.batch import Reply


class Metrics:
    """A server's counters and gauges, which are all in the `registry`."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.requests = Counter("shardmill_requests", "Requests to /predict", ["status"], registry=registry)
        self.seconds = Histogram("shardmill_request_seconds", "From a request to its answer", registry=registry)
        self.waiting = Gauge("shardmill_waiting_requests", "Requests that have no answer yet", registry=registry)
        self.drift = Gauge("shardmill_drift", "Of the last 24 hours; far from 0.4 on", registry=registry)
        self.failed_loads = Counter("shardmill_failed_loads", "Promoted models that failed to load", registry=registry)
        self._batches = Counter("shardmill_batches", "Groups of requests that were answered at once", registry=registry)
        self._items = Counter("shardmill_predictions", "Items that got an answer", registry=registry)
        self._rejected = Counter("shardmill_rejected", "Items that got none", registry=registry)
        self._model = Info("shardmill_model", "The model that answers", registry=registry)

    def now_in_use(self, run: str) -> None:
        """Note that another model answers from now on."""
        self._model.info({"run": run})
        self.drift.set(0)

    def answered(self, replies: Sequence[Reply]) -> None:
        """Count a batch."""
        self._batches.inc()
        self._items.inc(sum(reply.body.get("count", 0) for reply in replies))
        self._rejected.inc(sum(len(reply.rejected) for reply in replies))
