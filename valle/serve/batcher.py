"""The decoding thread. It batches the next sentences of the queued jobs, round-robin."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from valle.audio.clip import Audio
from valle.infer.long_text import SynthesisJob, generate_next
from valle.infer.synthesizer import Synthesizer
from valle.serve.metrics import Metrics


@dataclass(frozen=True)
class AudioChunk:
    audio: Audio
    is_last: bool
    length: int | None = None  # the samples of this piece's sentence, if that is the last


@dataclass(eq=False)
class SpeechJob:
    synthesizer: Synthesizer
    begin: Callable[[], SynthesisJob]
    deliver: Callable[[AudioChunk | Exception], object]
    synthesis: SynthesisJob | None = None
    is_done: bool = False


class Batcher:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics, self._changed = metrics, threading.Condition()
        self._jobs: list[SpeechJob] = []
        self._is_open = True

    def submit(self, job: SpeechJob) -> None:
        with self._changed:
            self._jobs.append(job)
            self._changed.notify()

    def cancel(self, job: SpeechJob) -> None:
        """Remove the job. If it is being decoded, decoding stops at the next frame."""
        with self._changed:
            job.is_done = True
            self._jobs = [other for other in self._jobs if other is not job]
            if job.synthesis is not None:
                job.synthesis.is_cancelled = True

    def close(self) -> None:
        with self._changed:
            self._is_open = False
            self._changed.notify()

    def run(self) -> None:
        while self._step():
            pass

    def _step(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or not self._is_open)
            if not self._is_open:
                return False
            batch = [job for job in self._jobs if job.synthesizer is self._jobs[0].synthesizer]
            batch = batch[: batch[0].synthesizer.generator.batch_size]
            self._jobs = [job for job in self._jobs if job not in batch]
        for job in batch:
            if job.synthesis is None and not job.is_done:
                self._begin(job)
        self._decode({job: job.synthesis for job in batch if job.synthesis and not job.is_done})
        with self._changed:
            self._jobs += [job for job in batch if not job.is_done]
        return True

    def _begin(self, job: SpeechJob) -> None:
        try:
            job.synthesis = job.begin()
        except Exception as error:
            _fail(job, error)

    def _decode(self, syntheses: dict[SpeechJob, SynthesisJob]) -> None:
        if not (jobs := list(syntheses)):
            return
        self._metrics.batch.observe(len(jobs))
        try:
            for number, clip in generate_next(
                jobs[0].synthesizer.generator, list(syntheses.values())
            ):
                job, synthesis = jobs[number], syntheses[jobs[number]]
                self._metrics.audio.inc(clip.duration)
                self._metrics.faults.inc(len(synthesis.faults))
                synthesis.faults.clear()
                if not synthesis.pending:
                    job.is_done = True
                length = synthesis.delivery.timeline.length if synthesis.is_in_last_chunk else None
                job.deliver(AudioChunk(clip, not synthesis.pending, length))
        except Exception as error:  # such as a lack of memory, which is not the client's fault
            for job in jobs:
                _fail(job, RuntimeError(f"Decoding failed: {error!r}"))


def _fail(job: SpeechJob, error: Exception) -> None:
    if not job.is_done:
        job.is_done = True
        job.deliver(error)
