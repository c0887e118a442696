"""What Prometheus reads. No label holds anything that a client wrote."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    def __init__(self) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self.requests = Counter(
            "valle_requests", "Speech requests that reached the queue.", ["outcome"], registry=own
        )
        self.in_flight = Gauge("valle_requests_in_flight", "Waiting or speaking.", registry=own)
        self.first_audio = Histogram(
            "valle_first_audio_seconds", "Until the first sentence.", buckets=_SECONDS, registry=own
        )
        self.batch = Histogram(
            "valle_batch_requests", "Decoded together.", buckets=(1, 2, 4, 8, 16), registry=own
        )
        self.audio = Counter("valle_audio_seconds", "Speech that was made.", registry=own)
        self.faults = Counter(
            "valle_length_faults", "Sentences that ran away or were cut off.", registry=own
        )
        self.swap_failures = Counter(
            "valle_swap_failures", "Failed tries to follow the alias.", registry=own
        )
        self._model = Gauge("valle_model", "1 for the served version.", ["version"], registry=own)

    def serving(self, version: str) -> None:
        self._model.clear()
        self._model.labels(version).set(1)
