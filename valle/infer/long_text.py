"""Speaking a text of any length in one voice, chunk by chunk, and streaming within a chunk."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from valle.audio.clip import Audio, Samples
from valle.bundle import Bundle
from valle.codec.base import Codec
from valle.infer.request import MAX_BATCH_SIZE, Generation, Request, SpeechGenerator
from valle.model.sequence import Ids

PAUSE_SECONDS, _FADE_SECONDS = 0.15, 0.005
# A codec's decoder looks both ways, so streamed frames are decoded with their neighbours.
_LOOKBACK_SECONDS, _LOOKAHEAD_SECONDS, _CROSSFADE_SECONDS = 0.5, 0.2, 0.01


@dataclass(frozen=True)
class TextChunk:
    symbols: list[str]
    ids: Ids


@dataclass(frozen=True)
class Reranker:
    """Picks the best of so many `candidates`, by each clip's `errors` against the symbols."""

    candidates: int
    errors: Callable[[list[str], Sequence[Audio]], Sequence[float]]


class SynthesisJob:
    def __init__(
        self,
        bundle: Bundle,
        template: Request,
        context: bool,
        reranker: Reranker | None,
        streamed: bool,
    ) -> None:
        """`template` lacks only the text. Each chunk spawns its random generator from that one's.

        If `streamed`, the first chunks go in small batches, and so come sooner.
        """
        self._codec, self._template = bundle.codec, template
        self._context, self._reranker, self._streamed = context, reranker, streamed
        self._max_prompt_frames = round(
            bundle.description.max_prompt_seconds * bundle.codec.frame_rate
        )
        self._picks_a_voice = not bundle.description.has_own_voice
        self._last_codes: Ids | None = None
        self._chunks_done = 0
        self.pending: deque[TextChunk] = deque()
        self.faults: dict[int, str] = {}  # by the chunk's number, from 1
        self.is_cancelled = False

    def requests(self, most: int) -> list[Request]:
        """For the next chunks. `accept` must follow before it is called again."""
        candidates = self._reranker.candidates if self._reranker else 1
        template = replace(self._prompted(), is_wanted=lambda: not self.is_cancelled)
        waits = self._context or (self._picks_a_voice and not len(template.prompt))
        count = 1 if waits else max(most // candidates, 1)
        count = min(count, self._chunks_done + 1) if self._streamed else count
        requests = []
        for chunk in islice(self.pending, count):
            (random,) = template.random.spawn(1)
            for number, own in enumerate([random, *random.spawn(candidates - 1)]):
                requests.append(replace(template, text=chunk.ids, random=own).for_attempt(number))
        return requests

    def accept(self, generations: Sequence[Generation]) -> Iterator[Audio]:
        """Each chunk's audio, after the pause that precedes it."""
        candidates = self._reranker.candidates if self._reranker else 1
        for start in range(0, len(generations), candidates):
            if self.is_cancelled:
                return
            generation, clip = self._best(self.pending[0], generations[start : start + candidates])
            clip = faded(clip, self.next_pause)
            self.finish_chunk(generation)
            yield clip

    @property
    def next_pause(self) -> float:
        return PAUSE_SECONDS if self._chunks_done else 0

    def finish_chunk(self, generation: Generation) -> None:
        """The first pending chunk is done."""
        self.pending.popleft()
        self._chunks_done, self._last_codes = self._chunks_done + 1, generation.codes
        if self._picks_a_voice and not len(self._template.prompt):  # and that voice stays
            self._template = replace(
                self._template, prompt=generation.codes[: self._max_prompt_frames]
            )
        if generation.fault:
            self.faults[self._chunks_done] = generation.fault

    def _prompted(self) -> Request:
        """With context, half of the prompt stays the original, so that the voice cannot drift."""
        if not self._context or self._last_codes is None:
            return self._template
        anchor = self._template.prompt[: self._max_prompt_frames // 2]
        prompt = np.concatenate([anchor, self._last_codes[len(anchor) - self._max_prompt_frames :]])
        return replace(self._template, prompt=prompt, prompt_text=None)

    def _best(self, chunk: TextChunk, candidates: Sequence[Generation]) -> tuple[Generation, Audio]:
        clips = [candidate.audio(self._codec) for candidate in candidates]
        errors = self._reranker.errors(chunk.symbols, clips) if self._reranker else [0]
        best = min(
            range(len(candidates)), key=lambda n: (errors[n], candidates[n].fault is not None)
        )
        return candidates[best], clips[best]


def generate_next(
    generator: SpeechGenerator, jobs: Sequence[SynthesisJob]
) -> Iterator[tuple[int, Audio]]:
    """Generate one batch, which the jobs share. Yields each chunk's audio with its job's index."""
    requested = [job.requests(max(MAX_BATCH_SIZE // len(jobs), 1)) for job in jobs]
    generations = iter(
        generator.generate([request for requests in requested for request in requests])
    )
    for number, (job, requests) in enumerate(zip(jobs, requested, strict=True)):
        for clip in job.accept(list(islice(generations, len(requests)))):
            yield number, clip


def joined(clips: Sequence[Audio]) -> Audio:
    return replace(clips[0], samples=np.concatenate([clip.samples for clip in clips]))


def faded(clip: Audio, pause: float | None, ends: bool = True) -> Audio:
    """Fade in after a `pause`, if there is one, and out if the chunk `ends`, so no join clicks."""
    samples, rate = clip.samples, clip.sample_rate
    fade = np.linspace(0, 1, round(_FADE_SECONDS * rate), dtype=np.float32)
    samples[: len(fade)] *= 1 if pause is None else fade
    samples[-len(fade) :] *= fade[::-1] if ends else 1
    return Audio(np.pad(samples, (round((pause or 0) * rate), 0)), rate, synthetic=True)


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


def stream_chunk(
    generator: SpeechGenerator, job: SynthesisJob, codec: Codec, frames: int
) -> Iterator[Audio]:
    """The job's next chunk, `frames` at a time. What has been sent cannot be tried again."""
    decoder, (request,) = _IncrementalDecoder(codec), job.requests(1)
    pause: float | None = job.next_pause
    for generation in generator.stream(request):
        if len(generation.codes) >= decoder.sent + frames + decoder.lookahead:
            samples = decoder.until(decoder.sent + frames, generation.codes)
            yield faded(Audio(samples, codec.sample_rate), pause, ends=False)
            pause = None
    job.finish_chunk(generation)
    rest = decoder.until(len(generation.codes), generation.codes)
    yield faded(Audio(rest, codec.sample_rate), pause)
