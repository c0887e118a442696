"""Speech in another language: the model writes the text, and then says it."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray

from valle.audio.clip import Audio
from valle.bundle import Bundle
from valle.data import tasks
from valle.data.spectrum import spectrum_of
from valle.errors import ValleError
from valle.infer.config import Sampling
from valle.infer.decoding import decode
from valle.infer.long_text import faded
from valle.infer.request import Request
from valle.infer.sources import recording_of
from valle.infer.synthesizer import Prompt, Synthesizer, seeded
from valle.infer.takes import finite
from valle.model.context import symbol_logits
from valle.model.sequence import Example, Ids, TokenizedExample
from valle.model.stepping import Stepper
from valle.model.variants.arranging import arrange
from valle.model.variants.streams import streams_for
from valle.text.orthography import detokenise
from valle.text.symbols import END, SymbolTable, language_symbol

_BEYOND_TRAINING = 1.25  # times the longest source, and the longest text


@dataclass(frozen=True)
class Translation:
    text: str
    audio: Audio
    fault: str | None


def translate(narrator: Synthesizer, audio: Prompt, to: str, seed: int | None) -> Translation:
    source, codec = _source_of(audio, narrator.bundle), narrator.bundle.codec
    ids, has_ended = _write(narrator, source, to)
    example = _example(narrator.bundle, source, ids)
    (said,) = decode(narrator.decoder, [Request.of_task(example, seeded(seed), Sampling())])
    speech = faded(Audio(codec.decode(said.codes), codec.sample_rate), pause=0)
    fault = said.fault if has_ended else "did not end its text"
    return Translation(_text_of(ids, narrator.bundle), speech, fault)


def _text_of(ids: Ids, bundle: Bundle) -> str:
    return detokenise(bundle.description.symbols[each] for each in ids[1:-1])


def _example(bundle: Bundle, source: NDArray[Any], text: Ids) -> Example:
    nothing = np.zeros((0, bundle.codec.levels), np.int64)
    return replace(tasks.translate(source, text, nothing, 0, bundle.codec.frame_rate), pace=0)


def _source_of(audio: Prompt, bundle: Bundle) -> NDArray[Any]:
    bundle.require_task("translate")
    description, recording = bundle.description, recording_of(audio, bundle)
    if recording.audio.duration > (most := _BEYOND_TRAINING * description.longest_source):
        raise ValleError(
            f"{recording.name}: it lasts over {most:.1f} s, and the model was trained on shorter "
            "speech. Translate a sentence at a time."
        )
    return spectrum_of(recording.audio) if description.vocabulary.features else recording.codes


@torch.inference_mode()
def _write(narrator: Synthesizer, source: NDArray[Any], language: str) -> tuple[Ids, bool]:
    """The language, each likeliest symbol and the end; and whether the model chose that end."""
    stepper = cast(Stepper, narrator.decoder)  # a flow model cannot translate
    description, model = narrator.bundle.description, stepper.model
    table, known = SymbolTable(description.symbols), description.text
    first, end = table.ids([language_symbol(known.language_for(language)), END])
    writable = table.ids(sorted({*known.trained} - {*map(language_symbol, known.languages)}))
    ids = [first]

    def so_far() -> TokenizedExample:
        example = _example(narrator.bundle, source, np.array(ids))
        return arrange(example, model.config, model.vocabulary)[:-1]

    streams = streams_for(stepper, [so_far()[:-1]])
    streams.reserve(most := round(_BEYOND_TRAINING * known.longest) + 1)
    while len(ids) <= most and ids[-1] != end:
        last = so_far()[-1:]
        state = model.transformer.norm(streams.states(last.rows, last.times.tolist()))
        choices = writable if len(ids) == 1 else np.append(writable, end)
        ids.append(choices[finite(symbol_logits(model, state))[0, choices].argmax()])
    return np.array([*ids[:-1], end]), bool(ids[-1] == end)
