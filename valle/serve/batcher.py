"""The one thread that speaks. Each round takes the next sentences of the jobs whose turn it is."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from valle.audio.clip import Audio
from valle.infer.long_text import SynthesisJob, generate_next
from valle.infer.request import MAX_BATCH_SIZE
from valle.infer.synthesizer import Synthesizer
from valle.serve.metrics import Metrics


@dataclass(frozen=True)
class AudioChunk:
    audio: Audio
    is_last: bool


@dataclass(eq=False)
class SpeechJob:
    synthesizer: Synthesizer
    begin: Callable[[], SynthesisJob]
    deliver: Callable[[AudioChunk | Exception], object]
    narration: SynthesisJob | None = None
    is_over: bool = False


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
        """If it is being decoded, that stops at the next frame."""
        with self._changed:
            job.is_over = True
            self._jobs = [other for other in self._jobs if other is not job]
            if job.narration is not None:
                job.narration.is_cancelled = True

    def close(self) -> None:
        with self._changed:
            self._is_open = False
            self._changed.notify()

    def run(self) -> None:
        while self._round():
            pass

    def _round(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or not self._is_open)
            if not self._is_open:
                return False
            turn = [job for job in self._jobs if job.synthesizer is self._jobs[0].synthesizer]
            turn = turn[:MAX_BATCH_SIZE]
            self._jobs = [job for job in self._jobs if job not in turn]
        for job in turn:
            if job.narration is None and not job.is_over:
                self._begin(job)
        self._speak({job: job.narration for job in turn if job.narration and not job.is_over})
        with self._changed:
            self._jobs += [job for job in turn if not job.is_over]
        return True

    def _begin(self, job: SpeechJob) -> None:
        try:
            job.narration = job.begin()
        except Exception as error:
            _fail(job, error)

    def _speak(self, narrations: dict[SpeechJob, SynthesisJob]) -> None:
        if not (jobs := list(narrations)):
            return
        self._metrics.batch.observe(len(jobs))
        try:
            for number, clip in generate_next(
                jobs[0].synthesizer.generator, list(narrations.values())
            ):
                job, narration = jobs[number], narrations[jobs[number]]
                self._metrics.audio.inc(clip.duration)
                self._metrics.faults.inc(len(narration.faults))
                narration.faults.clear()
                if not narration.pending:
                    job.is_over = True
                job.deliver(AudioChunk(clip, is_last=not narration.pending))
        except Exception as error:  # such as a lack of memory, which is no client's fault
            for job in jobs:
                _fail(job, RuntimeError(f"Decoding failed: {error!r}"))


def _fail(job: SpeechJob, error: Exception) -> None:
    if not job.is_over:
        job.is_over = True
        job.deliver(error)
