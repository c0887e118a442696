"""Speaking a text of any length in one voice, chunk by chunk, and streaming within a chunk."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from valle.audio.clip import Audio, Samples
from valle.bundle import Bundle
from valle.codec.base import CausalCodec, Codec
from valle.infer.chunking import TextChunk
from valle.infer.request import Generation, Request, SpeechGenerator
from valle.infer.timeline import Take, Timeline, pacing_of
from valle.model.sequence import Ids

# A codec's decoder may look both ways, so streamed codes are decoded with their neighbours.
_LOOKBACK_SECONDS, _LOOKAHEAD_SECONDS, _CROSSFADE_SECONDS = 0.5, 0.2, 0.01


@dataclass(frozen=True)
class Reranker:
    """Picks the best of so many `candidates`, by each clip's `errors` against the symbols."""

    candidates: int
    errors: Callable[[list[str], Sequence[Audio]], Sequence[float]]


@dataclass(frozen=True)
class Delivery:
    """How a job's audio is made and handed over."""

    timeline: Timeline
    context: bool = False
    reranker: Reranker | None = None
    streamed: bool = False  # the first chunks go in small batches, and so come sooner
    piece_frames: int = 0  # the size of a streamed piece, if the user chose one


class SynthesisJob:
    def __init__(self, bundle: Bundle, template: Request, delivery: Delivery) -> None:
        """`template` lacks only the text. Each chunk spawns its random generator from its own."""
        self._codec, self.delivery, description = bundle.codec, delivery, bundle.description
        self._max_prompt_frames = round(description.max_prompt_seconds * bundle.codec.frame_rate)
        self._steps_per_frame = description.vocabulary.steps_per_frame
        self._picks_a_voice = not description.has_own_voice and not len(template.prompt)
        self._template = replace(template, needs_codes=self._picks_a_voice or delivery.context)
        self._last: tuple[TextChunk, Ids] | None = None  # with its codes
        self._chunks_done = 0
        self.candidates = delivery.reranker.candidates if delivery.reranker else 1
        self.pending: deque[TextChunk] = deque()
        self.prompts: dict[str, Ids] = {}  # of the voices that chunks name
        self.faults: dict[int, str] = {}  # by the chunk's number, from 1
        self.is_cancelled = self.is_in_last_chunk = False

    @property
    def has_begun(self) -> bool:
        return self._last is not None

    def requests(self, most: int) -> list[Request]:
        """The candidates of the next chunks. Those must be placed before it is called again."""
        waits = self.delivery.context or self._picks_a_voice
        count = 1 if waits else max(most // self.candidates, 1)
        count = min(count, self._chunks_done + 1) if self.delivery.streamed else count
        requests, before = [], self._last[0].pause_after if self._last else np.inf
        for chunk in islice(self.pending, count):
            template, (random,) = self._request_for(chunk, before), self._template.random.spawn(1)
            for number, own in enumerate([random, *random.spawn(self.candidates - 1)]):
                requests.append(replace(template, random=own).for_attempt(number))
            before = chunk.pause_after
        return requests

    def take_of(self, chunk: TextChunk, candidates: Sequence[Generation]) -> Take:
        """The best of a chunk's candidates."""
        codec, best, reranker = self._codec, candidates[0], self.delivery.reranker
        is_streamed = self.delivery.streamed and not reranker
        if is_streamed and isinstance(codec, CausalCodec) and best.vectors is not None:
            hop, frames = (
                round(self._codec.sample_rate / self._codec.frame_rate),
                self.delivery.piece_frames,
            )
            length, pieces = len(best.vectors) * hop, codec.stream_vectors(best.vectors, frames)
            if best.samples is not None:
                size = frames * hop or length
                pieces = (best.samples[at : at + size] for at in range(0, length, size))
            return Take(pieces, length, best.codes, best.durations, best.fault)
        clips = [candidate.audio(self._codec) for candidate in candidates]
        errors = reranker.errors(chunk.symbols, clips) if reranker else [0]
        number = min(range(len(clips)), key=lambda n: (errors[n], candidates[n].fault is not None))
        best, samples = candidates[number], clips[number].samples
        return Take([samples], len(samples), best.codes, best.durations, best.fault)

    def place(self, take: Take) -> Iterator[Audio]:
        """The first pending chunk's audio, after its pause. It is pending until its last piece."""
        self.is_in_last_chunk = len(self.pending) == 1
        for clip, is_last in self.delivery.timeline.place(self.pending[0], take):
            if is_last:
                self.finish_chunk(take.codes, take.fault)
            yield clip
            if self.is_cancelled:
                return

    def finish_chunk(self, codes: Ids, fault: str | None) -> None:
        chunk = self.pending.popleft()
        self._chunks_done, self._last = self._chunks_done + 1, (chunk, codes)
        if self._picks_a_voice and chunk.voice is None:  # and that voice stays
            prompt, self._picks_a_voice = codes[: self._max_prompt_frames], False
            self._template = replace(self._template, prompt=prompt)
        if fault:
            self.faults[self._chunks_done] = fault

    def _request_for(self, chunk: TextChunk, pause_before: float) -> Request:
        request = replace(self._template, text=chunk.ids, is_wanted=lambda: not self.is_cancelled)
        if self._steps_per_frame:
            pacing = pacing_of(chunk, pause_before, self._codec, self._steps_per_frame)
            request = replace(request, pacing=pacing)
        else:
            speed = request.sampling.speed * float(chunk.rates[0])
            request = replace(request, sampling=request.sampling.changed({"speed": speed}))
        if chunk.voice is not None:
            request = replace(request, prompt=self.prompts[chunk.voice], prompt_text=None)
        if self.delivery.context and self._last and self._last[0].voice == chunk.voice:
            # Half of the prompt stays the original, so that the voice cannot drift.
            anchor = request.prompt[: self._max_prompt_frames // 2]
            prompt = np.concatenate(
                [anchor, self._last[1][len(anchor) - self._max_prompt_frames :]]
            )
            request = replace(request, prompt=prompt, prompt_text=None)
        return request


def generate_next(
    generator: SpeechGenerator, jobs: Sequence[SynthesisJob]
) -> Iterator[tuple[int, Audio]]:
    """Generate one batch, which the jobs share. Yields each piece of audio with its job's index."""
    requested = [job.requests(max(generator.batch_size // len(jobs), 1)) for job in jobs]
    generations = iter(
        generator.generate([request for requests in requested for request in requests])
    )
    for number, (job, requests) in enumerate(zip(jobs, requested, strict=True)):
        for _ in range(len(requests) // job.candidates):
            candidates = list(islice(generations, job.candidates))
            if not job.is_cancelled:
                for clip in job.place(job.take_of(job.pending[0], candidates)):
                    yield number, clip


class _IncrementalDecoder:
    """Decodes a growing sequence of codes, and returns each sample once."""

    def __init__(self, codec: Codec) -> None:
        self._codec, self._overlap = codec, np.zeros(0, np.float32)
        self.sent, self.lookahead = 0, round(_LOOKAHEAD_SECONDS * codec.frame_rate)  # in frames

    def until(self, end: int, codes: Ids) -> Samples:
        codec, per_frame = self._codec, round(self._codec.sample_rate / self._codec.frame_rate)
        start = max(self.sent - round(_LOOKBACK_SECONDS * codec.frame_rate), 0)
        window = codec.decode(codes[start:])
        _, samples, beyond = np.split(window, per_frame * (np.array([self.sent, end]) - start))
        fade = np.linspace(0, 1, len(self._overlap), dtype=np.float32)
        samples[: len(fade)] = samples[: len(fade)] * fade + self._overlap * (1 - fade)
        self.sent, self._overlap = end, beyond[: round(_CROSSFADE_SECONDS * codec.sample_rate)]
        return samples


def stream_chunk(generator: SpeechGenerator, job: SynthesisJob, codec: Codec) -> Iterator[Audio]:
    """The job's next chunk, while its codes are generated. What is sent cannot be tried again."""
    decoder, (request,), frames = (
        _IncrementalDecoder(codec),
        job.requests(1),
        job.delivery.piece_frames,
    )

    def pieces() -> Iterator[tuple[Samples, bool]]:
        for generation in generator.stream(request):
            if len(generation.codes) >= decoder.sent + frames + decoder.lookahead:
                yield decoder.until(decoder.sent + frames, generation.codes), False
        job.finish_chunk(generation.codes, generation.fault)
        yield decoder.until(len(generation.codes), generation.codes), True

    return (clip for clip, _ in job.delivery.timeline.place_unknown(job.pending[0], pieces()))
