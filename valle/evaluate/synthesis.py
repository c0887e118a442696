"""Synthesising each test sentence under every condition that is scored."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from valle.audio.clip import Audio
from valle.bundle import Bundle
from valle.codec.base import Codec, decode_audio, encode_audio
from valle.corpus.recordings import read_codes, read_or_decode, read_recording
from valle.corpus.records import Utterance
from valle.evaluate.cases import EvalCase
from valle.infer.config import Sampling, require_usable
from valle.infer.prompts import SHORTEST_SECONDS, fit_prompt, prompt_codes
from valle.infer.request import Generation, Request, in_batches
from valle.model.sequence import Ids
from valle.text.chunks import substitutes
from valle.text.symbols import SymbolTable, tone_symbols

# From the recording to the product, so that the first bad score names the part at fault.
CONDITIONS = {
    "real": "Real recording",
    "codec": "Codec round trip",
    "nar": "True level 1, then NAR",
    "ar": "Generated, level 1 only",
    "generated": "Generated",
}


@dataclass(frozen=True)
class SynthesisedCase:
    case: EvalCase
    prompt: Audio  # what the voices are compared with
    clips: dict[str, Audio]  # by condition
    fault: str | None


def synthesise_cases(
    bundle: Bundle, cases: Sequence[EvalCase], sampling: Sampling
) -> Iterator[SynthesisedCase]:
    require_usable(sampling, bundle.description)
    codec = bundle.codec
    for batch in in_batches(cases, bundle.generator.batch_size):
        prompts = prompts_of(bundle, batch)
        requests = [request_of(bundle, t, p, sampling) for t, p in zip(batch, prompts, strict=True)]
        decoded = bundle.generator.generate(requests)
        for case, prompt, request, generation in zip(
            batch, prompts, requests, decoded, strict=True
        ):
            clips = _from_recording(bundle, case.target, request) if case.target.audio else {}
            if generation.vectors is None:
                clips["ar"] = decode_audio(codec, generation.codes[:, :1])
            clips["generated"] = generation.audio(codec)
            if case.use == "with text":  # published scores take the prompt as it is listed
                prompt = read_recording(case.prompt)
            yield SynthesisedCase(case, prompt, clips, generation.fault)


def _from_recording(bundle: Bundle, target: Utterance, request: Request) -> dict[str, Audio]:
    """An utterance that was imported as codes has no `real` version."""
    codec, clips = bundle.codec, {"real": read_recording(target)} if target.codec is None else {}
    codes = encode_audio(codec, clips["real"]) if clips else read_codes(target)[:, : codec.levels]
    clips["codec"] = Audio(codec.decode(codes), codec.sample_rate)
    if (predicted := bundle.generator.with_predicted_upper_levels(request, codes)) is not None:
        clips["nar"] = decode_audio(codec, predicted)
    return clips


def prompt_of(case: EvalCase, codec: Codec, seconds: float) -> Audio:
    recording = read_or_decode(case.prompt, codec)
    if case.use == "opening":  # neither trimmed nor cut, since the speech goes on from it
        return recording
    if case.prompt == case.target:
        seconds = min(seconds, max(recording.duration / 3, SHORTEST_SECONDS))
    if case.prompt.codec is not None:  # `generate` takes as many of its stored codes
        return Audio(recording.samples[: round(seconds * codec.sample_rate)], codec.sample_rate)
    return fit_prompt(recording, seconds, case.prompt.audio)[0]


def prompts_of(bundle: Bundle, cases: Sequence[EvalCase]) -> list[Audio]:
    return [prompt_of(t, bundle.codec, bundle.description.max_prompt_seconds) for t in cases]


def generate(
    bundle: Bundle, cases: Sequence[EvalCase], prompts: Sequence[Audio], sampling: Sampling
) -> list[Generation]:
    require_usable(sampling, bundle.description)
    pairs = zip(cases, prompts, strict=True)
    return bundle.generator.generate(
        [request_of(bundle, t, prompt, sampling) for t, prompt in pairs]
    )


def request_of(bundle: Bundle, case: EvalCase, prompt: Audio, sampling: Sampling) -> Request:
    codec, symbols = bundle.codec, SymbolTable(bundle.description.symbols)
    if not bundle.description.takes_prompts:
        codes = np.zeros((0, codec.levels), np.int64)
    elif case.prompt.codec is None:
        codes = prompt_codes(bundle, prompt)
    else:
        frames = round(prompt.duration * codec.frame_rate)
        codes = read_codes(case.prompt)[:frames, : codec.levels]

    def ids(utterance: Utterance) -> Ids:
        known = bundle.description.text
        tone = known.tone_for(utterance.tone if utterance.tone in known.tones else None)
        nearest = substitutes(written := utterance.phonemes.split(), known)
        spoken = [each for symbol in written for each in nearest.get(symbol) or [symbol]]
        return symbols.encode([*tone_symbols(tone), *spoken], utterance.language)

    transcript = ids(case.prompt) if case.use == "with text" and case.prompt.phonemes else None
    random = np.random.default_rng(case.seed)
    return Request(ids(case.target), codes, transcript, random, sampling, case.use == "opening")
