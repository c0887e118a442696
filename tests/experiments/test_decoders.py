import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import valle
from tests.infer.test_decoding import (
    check_speculative_decoding,
    next_logits,
    plain,
    random_generator,
    request,
)
from tests.projects import run_stages, set_params
from valle.infer.config import Sampling
from valle.infer.generate import DecodeBatch
from valle.infer.timeline import joined
from valle.judge.distortion import mel_distance
from valle.model.config import ModelConfig
from valle.pipeline import paths


def test_speculative_decoding_changes_no_code_of_a_variant():
    check_speculative_decoding(
        random_generator(layers=3, experts={"count": 3}, positions="running")
    )


@pytest.mark.parametrize(
    "config",
    [{"generation": how} for how in ("masked", "delayed", "interleaved")]
    + [{"mixer": "retention"}],
    ids=str,
)
def test_requests_get_the_same_codes_together_as_alone(config):
    def requests():
        asked = [request(n, guidance=1 + n % 2) for n in range(6)]
        return [*asked, replace(request(24), continues=True)]

    generator = random_generator(layers=3, **config)
    together = generator.generate(requests())
    assert plain(together) == plain(generator.generate([alone])[0] for alone in requests())
    assert (together[-1].codes[:6] == requests()[-1].prompt).all()


def test_beams_follow_their_own_retained_state():
    generator = random_generator(layers=3, mixer="retention")
    with torch.inference_mode():
        batch = DecodeBatch(generator, [request(3)] * 2)
        for _ in range(2):
            next_logits(batch)
            for code, hypothesis in enumerate(batch.hypotheses):
                hypothesis.codes.append(code)
        batch.reorder([1, 1])
        batch.hypotheses[0].codes[:] = batch.hypotheses[1].codes
        np.testing.assert_allclose(*next_logits(batch), atol=1e-6)


@pytest.mark.parametrize("passes", [1, 5])
def test_masked_generation_takes_its_passes_at_any_length_and_is_guided_by_default(
    passes, monkeypatch
):
    generator, calls = random_generator(layers=3, generation="masked"), []
    logits = generator.masked_logits
    monkeypatch.setattr(generator, "masked_logits", lambda x: calls.append(len(x)) or logits(x))
    for seed in (4, 24):
        generator.generate([request(seed, passes=passes)])
    assert calls == [1, *[2] * passes] * 2


def test_one_pass_streams_within_a_sentence(project, corpus, monkeypatch):
    prompt, text = next(corpus.rglob("*.flac")), "we found we found we"
    set_params({"model.generation": "delayed", "train.steps": 2})
    run_stages("train")
    voice, frames = valle.load("artifacts/model"), []
    codec, how = (
        voice._synthesizer.bundle.codec,
        {"seed": 0, "length_penalty": -100, "temperature": 0},
    )
    whole, decode_codes = voice.synthesize(text, prompt, **how), codec.decode
    monkeypatch.setattr(
        codec, "decode", lambda codes: frames.append(len(codes)) or decode_codes(codes)
    )
    chunks = list(voice.stream(text, prompt, chunk_seconds=0.2, **how))
    assert len(chunks) > 3
    assert (chunks[0].duration, frames[0]) == (0.2, 10)
    assert joined(chunks).duration == whole.duration
    assert mel_distance(joined(chunks), whole) < 2
    with pytest.raises(valle.ValleError, match="beams does nothing"):
        voice.synthesize(text, prompt, beams=2)


def test_a_one_pass_model_is_evaluated_without_a_nar_row(project):
    set_params(
        {"model.generation": "delayed", "train.steps": 2, "evaluate.recogniser": "plugin:tones"}
    )
    run_stages("train", "evaluate")
    metrics = json.loads(paths.METRICS.read_text())
    assert (metrics["wer_nar"], metrics["wer"] > 0) == (None, True)


def test_a_masked_model_keeps_its_passes():
    asked = Sampling(passes=4, temperature=0.3)
    assert asked.suited_to(ModelConfig(generation="masked")) == asked
