"""Each task's input ids, positions and loss mask, written out."""

from unittest import mock

import numpy as np
import pytest
import torch

from tests.model.examples import generator_of
from valle.infer.config import Sampling
from valle.infer.generate import DecodeBatch
from valle.infer.request import Request
from valle.model.config import ModelConfig, Vocabulary
from valle.model.language_model import LanguageModel
from valle.model.sequence import (
    CONTENT,
    IGNORE_INDEX,
    PACES,
    SegmentType,
    collate,
    first_code,
    tokenize,
)
from valle.tasks import transcribe
from valle.tasks.continuation import continuation_example
from valle.tasks.convert import OTHER_VOICE, convert_example
from valle.tasks.denoise import TO_DENOISE, TO_REMOVE_SPEECH, denoise_example, remove_speech_example
from valle.tasks.edit import SURROUNDINGS, edit_example
from valle.tasks.extract import MIXTURE, extract_example
from valle.tasks.transcribe import TO_TRANSCRIBE, Transcribe, transcribe_example
from valle.train.losses import Losses

VOCABULARY = Vocabulary(symbols=9, levels=2, codebook_size=100, frames_per_symbol=2)
TEXT, STOP, _ = np.array([1, 2]), 100, IGNORE_INDEX
USUAL_PACE = STOP + 1 + PACES // 2


def codes(first, frames):
    """Level 1 counts up from `first`, and level 2 from 50 more."""
    return np.arange(first, first + frames)[:, None] + [0, 50]


SOURCE, SPEECH, PROMPT = codes(10, 4), codes(20, 4), codes(30, 2)
EXAMPLES = {
    "continuation": lambda level: continuation_example(TEXT, SPEECH, 2, 1, level),
    "denoise": lambda level: denoise_example(SOURCE, SPEECH, level),
    "remove_speech": lambda level: remove_speech_example(SOURCE, SPEECH, level),
    "extract": lambda level: extract_example(PROMPT, SOURCE, SPEECH, level),
    "convert": lambda level: convert_example(PROMPT, SOURCE[:2], SPEECH, level),
    "edit": lambda level: edit_example(TEXT, SPEECH, 1, 3, level),
}
WHOLE = [(SegmentType.AUDIO, [None, 20, 21, 22, 23], [0, 1, 2, 3, 4], [20, 21, 22, 23, _])]
PROMPTED = [(SegmentType.PROMPT, [30, 31], [-2, -1], [_, _])]
# For each segment: its type, its codes of level 1, its positions and its targets.
AR = {
    "continuation": [
        (SegmentType.PROMPT, [20], [-1], [_]),
        (SegmentType.TEXT, [None, None], [0, 2], [_, USUAL_PACE]),
        (SegmentType.AUDIO, [None, 20, 21, 22, 23], [0, 1, 2, 3, 4], [_, _, 22, 23, STOP]),
    ],
    "denoise": [(TO_DENOISE, [10, 11, 12, 13], [0, 1, 2, 3], [_] * 4), *WHOLE],
    "remove_speech": [(TO_REMOVE_SPEECH, [10, 11, 12, 13], [0, 1, 2, 3], [_] * 4), *WHOLE],
    "extract": [*PROMPTED, (MIXTURE, [10, 11, 12, 13], [0, 1, 2, 3], [_] * 4), *WHOLE],
    "convert": [*PROMPTED, (OTHER_VOICE, [10, 11], [0, 2], [_, _]), *WHOLE],
    "edit": [
        (SURROUNDINGS, [20, 23], [0, 3], [_, _]),
        (SegmentType.TEXT, [None, None], [0, 2], [_, _]),
        (SegmentType.AUDIO, [None, 20, 21, 22], [0, 1, 2, 3], [_, 21, 22, _]),
    ],
}
NAR = dict.fromkeys(EXAMPLES, (70, 71, 72, 73)) | {"continuation": (72, 73), "edit": (71, 72)}


def described(tokens):
    segments = []
    for segment_type in dict.fromkeys(tokens.segment_types.tolist()):
        own = tokens.segment_types == segment_type
        first = (tokens.input_ids[own, CONTENT] - first_code(VOCABULARY)).tolist()
        first = [code if 0 <= code < STOP else None for code in first]
        segments.append(
            (segment_type, first, tokens.positions[own].tolist(), tokens.targets[own].tolist())
        )
    return segments


@pytest.mark.parametrize("task", EXAMPLES)
def test_the_tokens_and_the_loss_mask(task):
    assert described(tokenize(EXAMPLES[task](0), VOCABULARY)) == AR[task]
    nar = tokenize(EXAMPLES[task](1), VOCABULARY)
    is_target = nar.targets != IGNORE_INDEX
    assert tuple(nar.targets[is_target]) == NAR[task]
    assert not nar.input_ids[is_target, CONTENT + 1 :].any()
    assert described(nar)[:-1] == [(*s[:3], [_] * len(s[3])) for s in AR[task][:-1]]


def test_a_transcript_is_the_target_of_all_frames_together(monkeypatch):
    tokens = tokenize(transcribe_example(SPEECH, np.array([7, 8])), VOCABULARY)
    assert described(tokens) == [(TO_TRANSCRIBE, [20, 21, 22, 23], [0, 1, 2, 3], [_] * 4)]
    batch = collate([tokenize(EXAMPLES["denoise"](0), VOCABULARY), tokens], VOCABULARY.levels)
    assert batch.causal == [True, False]
    monkeypatch.setattr(transcribe, "letter_log_probs", lambda model, hidden: hidden)
    with mock.patch("torch.nn.functional.ctc_loss", return_value=torch.zeros(())) as ctc_loss:
        Transcribe().add_loss(Losses(hidden=torch.arange(13)), None, batch)
    indices, classes, *_rest = ctc_loss.call_args.args
    assert indices.flatten().tolist() == [9, 10, 11, 12]
    assert (classes - 1).tolist() == [7, 8]  # class 0 is the blank


def test_an_edit_keeps_the_clock_of_its_whole_utterance():
    slow = described(tokenize(edit_example(TEXT, codes(20, 8), 2, 6, 0), VOCABULARY))
    assert (slow[0][2], slow[2][2]) == ([0, 0.5, 3, 3.5], [0, 0.5, 1, 1.5, 2, 2.5, 3])


def test_a_conversion_sees_only_level_1_of_the_other_voice():
    tokens = tokenize(EXAMPLES["convert"](0), VOCABULARY)
    assert not tokens.input_ids[tokens.segment_types == OTHER_VOICE, CONTENT + 1 :].any()


@pytest.mark.parametrize("task", sorted(EXAMPLES.keys() - {"continuation"}))
@torch.inference_mode()
def test_decoding_gives_each_frame_the_logits_of_training(task):
    torch.manual_seed(0)
    model, example = (
        LanguageModel(ModelConfig(width=16, heads=2, layers=2), VOCABULARY),
        EXAMPLES[task](0),
    )
    trained = model(collate([tokenize(example, VOCABULARY)], VOCABULARY.levels))[0][:, :STOP]
    batch = DecodeBatch(generator_of(model), [Request.of_task(example, None, Sampling())])
    stepped = []
    for code in example.segments[-1].values[:, 0]:
        stepped.append(batch.level_1_logits(batch.step())[0])
        batch.hypotheses[0].codes.append(code)
    assert np.isneginf(np.array(stepped)[:, STOP]).all()
    np.testing.assert_allclose(np.array(stepped)[-len(trained) :, :STOP], trained, atol=1e-4)
