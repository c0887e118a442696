import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from valle.infer.decoding import decode
from valle.infer.drafting import DraftingLanes
from valle.infer.first_level import draw_codes
from valle.infer.takes import Lanes
from valle.model.stepping import Stepper

import valle
from tests.infer.test_decoding import SETTINGS, plain, request
from tests.projects import run_stages, set_params
from valle.infer import unmasking
from valle.infer.config import Sampling
from valle.infer.long_text import joined
from valle.judge.distortion import mel_distance
from valle.model.config import ModelConfig, Vocabulary
from valle.model.language_model import LanguageModel
from valle.pipeline import paths


def stepper_of(**config):
    torch.manual_seed(0)
    vocabulary = Vocabulary(symbols=9, levels=3, codebook_size=16, frames_per_symbol=3)
    model = LanguageModel(ModelConfig(width=32, heads=2, layers=3, **config), vocabulary).eval()
    model.head_weight().data *= 3
    return Stepper(model)


@pytest.mark.parametrize("config", [{}, {"experts": {"count": 3}, "positions": "running"}], ids=str)
def test_drafting_changes_no_code_under_any_sampler(config):
    stepper, every = stepper_of(**config), [own for own in SETTINGS if "beams" not in own]
    wanted = decode(stepper, [request(n % 5, **own) for n, own in enumerate(every)])
    drafted = [
        request(n % 5, **own, draft_layers=2, draft_frames=1 + n % 4) for n, own in enumerate(every)
    ]
    assert plain(decode(stepper, drafted)) == plain(wanted)
    with torch.inference_mode():
        draw_codes(lanes := DraftingLanes(stepper, request(20, draft_layers=2)))
    assert 0 < lanes.accepted < lanes.drafted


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

    stepper = stepper_of(**config)
    together = decode(stepper, requests())
    assert plain(together) == plain(decode(stepper, [alone])[0] for alone in requests())
    assert (together[-1].codes[:6] == requests()[-1].prompt).all()


def test_beams_follow_their_own_retained_state():
    stepper = stepper_of(mixer="retention")
    with torch.inference_mode():
        lanes = Lanes(stepper, [request(3)] * 2)
        for _ in range(2):
            lanes.step()
            for code, take in enumerate(lanes.takes):
                take.codes.append(code)
        lanes.follow([1, 1])
        np.testing.assert_allclose(*lanes.step(), atol=1e-6)


@pytest.mark.parametrize("passes", [1, 5])
def test_unmasking_takes_its_passes_at_any_length_and_is_guided_by_default(passes, monkeypatch):
    stepper, calls, logits = stepper_of(generation="masked"), [], unmasking._logits
    monkeypatch.setattr(unmasking, "_logits", lambda m, x: calls.append(len(x)) or logits(m, x))
    for seed in (4, 24):
        decode(stepper, [request(seed, passes=passes)])
    assert calls == [1, *[2] * passes] * 2


def test_one_pass_streams_within_a_sentence(project, corpus, monkeypatch):
    prompt, text = next(corpus.rglob("*.flac")), "we found we found we"
    with pytest.raises(valle.ValleError, match="delayed or interleaved"):
        valle.load("artifacts/model").stream(text, prompt, chunk_seconds=0.2)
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


def test_a_rival_is_decoded_without_the_settings_that_it_cannot_use():
    asked = Sampling(passes=4, temperature=0.3)
    assert asked.suited_to(ModelConfig(generation="masked")) == asked
    assert asked.suited_to(ModelConfig()) == Sampling(temperature=0.3)
