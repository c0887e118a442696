"""From symbols and a prompt to codes: level 1 frame by frame, then one pass per further level."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from valle.infer.sampling import sample, sample_unstuck
from valle.model.attention import KVCache
from valle.model.batch import collate
from valle.model.language_model import LanguageModel
from valle.model.layout import Ids, Layout, lay_out, slowness, speech_example, stop_code

# Speech may be this much shorter or longer than the model's own pace predicts.
_SHORTEST, _LONGEST = 0.7, 1.4
_ATTEMPTS = 3


@dataclass(frozen=True)
class Request:
    text: Ids  # (symbols,)
    prompt: Ids  # (frames, levels)
    prompt_text: Ids | None

    def layout(
        self, model: LanguageModel, audio: Ids, level: int, pace: int | None = None
    ) -> Layout:
        example = speech_example(self.text, self.prompt, self.prompt_text, audio, level)
        return lay_out(replace(example, pace=pace), model.vocabulary)


@dataclass(frozen=True)
class Decoded:
    codes: Ids  # (frames, levels)
    fault: str | None  # what went wrong, if every attempt did


@torch.inference_mode()
def decode(
    model: LanguageModel, request: Request, temperature: float, generator: torch.Generator
) -> Decoded:
    for _ in range(_ATTEMPTS if temperature else 1):  # greedy decoding would only repeat itself
        first = _first_level(model, request, temperature, generator)
        if first.fault is None:
            break
    codes = first.codes
    for level in range(1, model.vocabulary.levels):
        batch = collate([request.layout(model, codes, level)], codes.shape[1], model.device)
        codes[:, level] = model(batch)[level].argmax(-1).cpu().numpy()
    return Decoded(codes, first.fault)


def _first_level(
    model: LanguageModel, request: Request, temperature: float, generator: torch.Generator
) -> Decoded:
    vocabulary, stop = model.vocabulary, stop_code(model.vocabulary)
    nothing = np.zeros((0, vocabulary.levels), np.int64)
    context = request.layout(model, nothing, level=0, pace=0)[:-1]  # all that precedes the pace
    cache = KVCache()
    # The median pace: a rare one would only invite hurried or padded speech.
    chances = model.next_logits(context, cache)[stop + 1 :].softmax(-1)
    pace = int((chances.cumsum(0) < 0.5).sum())

    expected = len(request.text) * vocabulary.frames_per_symbol * slowness(pace)
    least, most = max(1, int(_SHORTEST * expected)), int(_LONGEST * expected) + 2
    codes = np.zeros((most, vocabulary.levels), np.int64)
    fault = None
    for frame in range(most):
        newest = request.layout(model, codes[:frame], level=0, pace=pace)[-1:]
        logits = model.next_logits(newest, cache)[: stop + 1].cpu()
        code = sample_unstuck(logits, codes[:frame, 0].tolist(), temperature, generator)
        if code == stop and frame >= least:
            return Decoded(codes[:frame], fault)
        if code == stop:
            fault = "tried to stop too early"
            code = sample(logits[:stop], temperature, generator)
        codes[frame, 0] = code
    return Decoded(codes, "did not stop")
