"""Random examples for a small vocabulary, and their logits through the KV cache."""

import numpy as np
import torch

from valle.model.config import Vocabulary
from valle.model.sequence import speech_example
from valle.recipe import generator_for

VOCABULARY = Vocabulary(symbols=9, levels=3, codebook_size=11, frames_per_symbol=2.0)


def example(seed, level=0, frames=12, **changes):
    draw = np.random.default_rng(seed).integers
    parts = {
        "text": draw(9, size=5),
        "prompt": draw(11, size=(6, 3)),
        "prompt_text": draw(9, size=3) if seed % 2 else None,
        "audio": draw(11, size=(frames, 3)),
    }
    return speech_example(**parts | changes, level=level)


def generator_of(model, int8=False):
    return generator_for(model, codec=None, can_be_guided=True, int8=int8)


@torch.no_grad()
def cached_logits(model, examples, int8=False):
    """Each example's logits of level 1, decoded in rows that may end at different steps."""
    generator = generator_of(model, int8)
    tokens = list(map(generator.tokenize, examples))
    first, make_cache = generator.prefill([x[: x.audio_start] for x in tokens])
    cache, found, running = make_cache(50), [[row] for row in first], list(range(len(examples)))
    while running:
        rest = [tokens[n][tokens[n].audio_start + len(found[n]) - 1 :] for n in running]
        input_ids = np.stack([own.input_ids[0] for own in rest])
        x = model.embed(torch.as_tensor(input_ids, device=model.device))
        cache.extend(1)
        positions = x.new_tensor([own.positions[:1].tolist() for own in rest])
        logits = generator.logits(generator.decode(x, positions, cache))
        for row in reversed(range(len(running))):
            found[running[row]].append(logits[row])
            if len(rest[row]) == 1:
                cache.drop(row)
                running[row] = running[-1]
                running.pop()
    return torch.cat([torch.stack(rows) for rows in found])
