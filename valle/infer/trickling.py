"""Audio while a passage is still being decoded, from a model that makes all levels in one pass."""

from collections.abc import Iterator

import numpy as np

from valle.audio.clip import Audio, Samples
from valle.codec.base import Codec
from valle.infer.all_levels import OnePassLanes
from valle.infer.decoding import plainly
from valle.infer.long_text import SynthesisJob, faded
from valle.model.sequence import Ids
from valle.model.stepping import Stepper

# A codec's decoder looks both ways, so a chunk is decoded with some of what surrounds it.
_BEHIND_SECONDS, _AHEAD_SECONDS, _BLEND_SECONDS = 0.5, 0.2, 0.01


class Chunks:
    """The audio of growing codes, each stretch once."""

    def __init__(self, codec: Codec) -> None:
        self._codec, self._overhang = codec, np.zeros(0, np.float32)
        self.sent, self.ahead = 0, round(_AHEAD_SECONDS * codec.frame_rate)  # in frames

    def until(self, end: int, codes: Ids) -> Samples:
        codec, per_frame = self._codec, round(self._codec.sample_rate / self._codec.frame_rate)
        start = max(self.sent - round(_BEHIND_SECONDS * codec.frame_rate), 0)
        window = codec.decode(codes[start:])
        _, samples, beyond = np.split(window, per_frame * (np.array([self.sent, end]) - start))
        rising = np.linspace(0, 1, len(self._overhang), dtype=np.float32)
        samples[: len(rising)] = samples[: len(rising)] * rising + self._overhang * (1 - rising)
        self.sent, self._overhang = end, beyond[: round(_BLEND_SECONDS * codec.sample_rate)]
        return samples


def trickle(
    stepper: Stepper, narration: SynthesisJob, codec: Codec, frames: int
) -> Iterator[Audio]:
    """The next passage, `frames` at a time. What has been sent cannot be tried again."""
    with plainly(stepper):
        lanes, chunks = OnePassLanes(stepper, narration.requests(1)), Chunks(codec)
    pause: float | None = narration.next_pause
    frames_done = lanes.run()
    while True:
        with plainly(stepper):  # and never across a yield, where the caller's code runs
            if (whole := next(frames_done, None)) is None:
                break
        if whole >= chunks.sent + frames + chunks.ahead:
            samples = chunks.until(chunks.sent + frames, lanes.results()[0].codes[:whole])
            yield faded(Audio(samples, codec.sample_rate), pause, ends=False)
            pause = None
    (said,) = lanes.results()
    narration.note(said)
    yield faded(Audio(chunks.until(len(said.codes), said.codes), codec.sample_rate), pause)
