"""One text on its way to speech, passage by passage, in one voice."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from valle.audio.clip import Audio
from valle.bundle import Bundle
from valle.infer.decoding import MOST_AT_ONCE, decode
from valle.infer.request import Generation, Request
from valle.infer.takes import for_take
from valle.model.decoders import Decoder
from valle.model.sequence import Ids

PAUSE_SECONDS, _FADE_SECONDS = 0.15, 0.005


@dataclass(frozen=True)
class TextChunk:
    symbols: list[str]
    ids: Ids


@dataclass(frozen=True)
class Ranking:
    """Best of `takes`. `errors` gives those of each clip against the passage's symbols."""

    takes: int
    errors: Callable[[list[str], Sequence[Audio]], Sequence[float]]


class SynthesisJob:
    def __init__(
        self,
        bundle: Bundle,
        template: Request,
        context: bool,
        ranking: Ranking | None,
        streamed: bool,
    ) -> None:
        """`template` lacks only the text. Its generator spawns one for each passage.

        If `streamed`, the first passages go in small batches, and so come sooner.
        """
        self._codec, self._template = bundle.codec, template
        self._context, self._ranking, self._streamed = context, ranking, streamed
        self._most_frames = round(bundle.description.max_prompt_seconds * bundle.codec.frame_rate)
        self._picks_a_voice = not bundle.description.has_own_voice
        self._last_codes: Ids | None = None
        self._spoken = 0
        self.waiting: deque[TextChunk] = deque()
        self.faults: dict[int, str] = {}  # by the passage's number, from 1
        self.is_cancelled = False

    def requests(self, most: int) -> list[Request]:
        """For the next passages. `accept` must follow before it is called again."""
        takes = self._ranking.takes if self._ranking else 1
        template = replace(self._prompted(), is_wanted=lambda: not self.is_cancelled)
        waits = self._context or (self._picks_a_voice and not len(template.prompt))
        count = 1 if waits else max(most // takes, 1)
        count = min(count, self._spoken + 1) if self._streamed else count
        requests = []
        for passage in islice(self.waiting, count):
            (random,) = template.random.spawn(1)
            for number, own in enumerate([random, *random.spawn(takes - 1)]):
                requests.append(for_take(replace(template, text=passage.ids, random=own), number))
        return requests

    def accept(self, decoded: Sequence[Generation]) -> Iterator[Audio]:
        """Each passage's audio, after the pause that precedes it."""
        takes = self._ranking.takes if self._ranking else 1
        for start in range(0, len(decoded), takes):
            if self.is_cancelled:
                return
            said, clip = self._best(self.waiting[0], decoded[start : start + takes])
            clip = faded(clip, self.next_pause)
            self.note(said)
            yield clip

    @property
    def next_pause(self) -> float:
        return PAUSE_SECONDS if self._spoken else 0

    def note(self, said: Generation) -> None:
        """The first waiting passage is done."""
        self.waiting.popleft()
        self._spoken, self._last_codes = self._spoken + 1, said.codes
        if self._picks_a_voice and not len(self._template.prompt):  # and that voice stays
            self._template = replace(self._template, prompt=said.codes[: self._most_frames])
        if said.fault:
            self.faults[self._spoken] = said.fault

    def _prompted(self) -> Request:
        """With context, half of the prompt stays the original, so that the voice cannot drift."""
        if not self._context or self._last_codes is None:
            return self._template
        anchor = self._template.prompt[: self._most_frames // 2]
        prompt = np.concatenate([anchor, self._last_codes[len(anchor) - self._most_frames :]])
        return replace(self._template, prompt=prompt, prompt_text=None)

    def _best(self, passage: TextChunk, takes: Sequence[Generation]) -> tuple[Generation, Audio]:
        clips = [take.audio(self._codec) for take in takes]
        errors = self._ranking.errors(passage.symbols, clips) if self._ranking else [0]
        best = min(range(len(takes)), key=lambda n: (errors[n], takes[n].fault is not None))
        return takes[best], clips[best]


def advance(decoder: Decoder, narrations: Sequence[SynthesisJob]) -> Iterator[tuple[int, Audio]]:
    """Decode one batch, which all share. Yields a narration's number with each of its passages."""
    asked = [n.requests(max(MOST_AT_ONCE // len(narrations), 1)) for n in narrations]
    decoded = iter(decode(decoder, [request for requests in asked for request in requests]))
    for number, (narration, requests) in enumerate(zip(narrations, asked, strict=True)):
        for clip in narration.accept(list(islice(decoded, len(requests)))):
            yield number, clip


def joined(clips: Sequence[Audio]) -> Audio:
    return replace(clips[0], samples=np.concatenate([clip.samples for clip in clips]))


def faded(clip: Audio, pause: float | None, ends: bool = True) -> Audio:
    """Faded where a passage begins, after a `pause`, and where it `ends`: no join clicks."""
    samples, rate = clip.samples, clip.sample_rate
    fade = np.linspace(0, 1, round(_FADE_SECONDS * rate), dtype=np.float32)
    samples[: len(fade)] *= 1 if pause is None else fade
    samples[-len(fade) :] *= fade[::-1] if ends else 1
    return Audio(np.pad(samples, (round((pause or 0) * rate), 0)), rate, synthetic=True)
