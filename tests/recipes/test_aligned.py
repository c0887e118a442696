"""The ar+nar recipe with durations, and with the codec's vectors."""

from dataclasses import replace

import numpy as np
import pytest
import tones
import torch

import valle
from tests.projects import ALIGNED, run_stages, set_params
from valle.infer.config import Sampling
from valle.infer.generate import DecodeBatch
from valle.infer.request import Request
from valle.infer.sampling import guided
from valle.model.codec_vectors import CodecVectors
from valle.model.config import ModelConfig, Vocabulary
from valle.model.language_model import LanguageModel
from valle.model.sequence import collate, without_text
from valle.params import read_document
from valle.pipeline import paths
from valle.pipeline.presets import Preset, params_file
from valle.recipe import generator_for


@pytest.fixture
def model():
    torch.manual_seed(0)
    config = ModelConfig(width=32, heads=2, layers=2, aligned=True, codec_vectors=True)
    sizes = {"symbols": 9, "levels": 3, "codebook_size": 16, "steps_per_frame": 4, "vector_size": 6}
    model, codebooks = (
        LanguageModel(config, Vocabulary(frames_per_symbol=2, **sizes)),
        torch.randn(3, 16, 6),
    )
    codebooks[:, 1] = codebooks[:, 0] + 0.001
    model.codec.load_state_dict(CodecVectors.buffers_for(codebooks), strict=False)
    return model.eval().requires_grad_(False)


def test_guided_steps_equal_two_whole_passes(model):
    prompt, sampling = np.ones((3, 3), np.int64), Sampling(guidance=2)
    texts = (np.arange(count) for count in (5, 8))
    generator = generator_for(model, None, can_be_guided=True)
    requests = [generator._with_durations(Request(x, prompt, None, None, sampling)) for x in texts]
    batch, codes = DecodeBatch(generator, requests), np.arange(40)[:, None] % 16
    for frame in range(min(request.length for request in requests)):
        for hypothesis, logits in zip(
            batch.hypotheses, batch.level_1_logits(batch.step()), strict=True
        ):
            tokens = generator.tokenize(
                hypothesis.request.example(codes[: hypothesis.request.length], level=0)
            )
            both = (model(collate([x], 3))[0][[frame], :17] for x in (tokens, without_text(tokens)))
            wanted = guided(*(x.double().numpy() for x in both), np.array([[2]]))
            np.testing.assert_allclose(logits[:16], wanted[0, :16], atol=1e-4)
            hypothesis.codes.append(int(codes[frame, 0]))


def test_near_codes_get_near_logits(model):
    for head in model.heads:
        logits = head(torch.randn(50, 32))
        assert (logits[:, 0] - logits[:, 1]).abs().max() < 0.02 * (
            logits[:, 0] - logits[:, 2]
        ).std()


def test_it_learns_to_say_a_text_at_any_speed(whistled_project):
    set_params({"model": {"width": 32, "heads": 2, "layers": 1}})
    set_params(ALIGNED | {"train.steps": 150, "train.join.share": 0.3})
    run_stages("train", "evaluate")
    voice, text = valle.load(paths.MODEL), "two five one four"
    usual, slow = (voice.synthesize(text, "corpus/low/0.flac", seed=0, speed=x) for x in (1, 0.8))
    assert tones.transcribe([usual, slow], "en-us") == [text] * 2
    assert slow.duration == pytest.approx(usual.duration / 0.8, abs=0.06)


def test_it_learns_from_the_prompts_and_tasks_of_the_gpu_presets(whistled_project):
    preset = read_document(params_file(Preset.FULL))["train"]
    set_params({"model": {"width": 32, "heads": 2, "layers": 1}, "train.tasks": preset["tasks"]})
    prompt = preset["prompt"] | {"min_seconds": 0.3, "max_seconds": 0.6}
    set_params(ALIGNED | {"train.steps": 150, "train.prompt": prompt})
    run_stages("augment", "train")
    voice, text = valle.load(paths.MODEL), "two five one four"
    said = voice.synthesize(text, "corpus/low/0.flac", seed=0)
    assert tones.transcribe([said], "en-us") == [text]
    opening = replace(said, samples=said.samples[: len(said.samples) // 3])
    rest = voice.continue_speech(opening, text, seed=0)
    assert opening.duration + rest.duration == pytest.approx(said.duration, rel=0.35)
