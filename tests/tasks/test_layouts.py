"""Each task's positions, times and loss mask, written out."""

import numpy as np
import pytest
import torch
from valle.infer.takes import Lanes
from valle.model.stepping import Stepper

from valle.data import tasks
from valle.infer.config import Sampling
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

VOCABULARY = Vocabulary(symbols=9, levels=2, codebook_size=100, frames_per_symbol=2)
TEXT, STOP, _ = np.array([1, 2]), 100, IGNORE_INDEX
USUAL_PACE = STOP + 1 + PACES // 2


def codes(first, frames):
    """Level 1 counts up from `first`, and level 2 from 50 more."""
    return np.arange(first, first + frames)[:, None] + [0, 50]


SOURCE, SPEECH, PROMPT = codes(10, 4), codes(20, 4), codes(30, 2)
EXAMPLES = {
    "continuation": lambda level: tasks.continuation(TEXT, SPEECH, 2, 1, level),
    "denoise": lambda level: tasks.denoise(SOURCE, SPEECH, level),
    "remove_speech": lambda level: tasks.remove_speech(SOURCE, SPEECH, level),
    "extract": lambda level: tasks.extract(PROMPT, SOURCE, SPEECH, level),
    "convert": lambda level: tasks.convert(PROMPT, SOURCE[:2], SPEECH, level),
    "edit": lambda level: tasks.edit(TEXT, SPEECH, 1, 3, level),
}
WHOLE = [(SegmentType.AUDIO, [None, 20, 21, 22, 23], [0, 1, 2, 3, 4], [20, 21, 22, 23, _])]
PROMPTED = [(SegmentType.PROMPT, [30, 31], [-2, -1], [_, _])]
# For each segment: its kind, its codes of level 1, its times and its targets.
AR = {
    "continuation": [
        (SegmentType.PROMPT, [20], [-1], [_]),
        (SegmentType.TEXT, [None, None], [0, 2], [_, USUAL_PACE]),
        (SegmentType.AUDIO, [None, 20, 21, 22, 23], [0, 1, 2, 3, 4], [_, _, 22, 23, STOP]),
    ],
    "denoise": [(SegmentType.NOISY, [10, 11, 12, 13], [0, 1, 2, 3], [_] * 4), *WHOLE],
    "remove_speech": [(SegmentType.SPOKEN_OVER, [10, 11, 12, 13], [0, 1, 2, 3], [_] * 4), *WHOLE],
    "extract": [*PROMPTED, (SegmentType.MIXTURE, [10, 11, 12, 13], [0, 1, 2, 3], [_] * 4), *WHOLE],
    "convert": [*PROMPTED, (SegmentType.OTHER_VOICE, [10, 11], [0, 2], [_, _]), *WHOLE],
    "edit": [
        (SegmentType.SURROUNDINGS, [20, 23], [0, 3], [_, _]),
        (SegmentType.TEXT, [None, None], [0, 2], [_, _]),
        (SegmentType.AUDIO, [None, 20, 21, 22], [0, 1, 2, 3], [_, 21, 22, _]),
    ],
}
NAR = dict.fromkeys(EXAMPLES, (70, 71, 72, 73)) | {"continuation": (72, 73), "edit": (71, 72)}


def described(layout):
    segments = []
    for kind in dict.fromkeys(layout.input_ids[:, 0].tolist()):
        own = layout.input_ids[:, 0] == kind
        first = (layout.input_ids[own, CONTENT] - first_code(VOCABULARY)).tolist()
        first = [code if 0 <= code < STOP else None for code in first]
        segments.append((kind, first, layout.positions[own].tolist(), layout.targets[own].tolist()))
    return segments


@pytest.mark.parametrize("task", EXAMPLES)
def test_the_layout_and_the_loss_mask(task):
    assert described(tokenize(EXAMPLES[task](0), VOCABULARY)) == AR[task]
    further = tokenize(EXAMPLES[task](1), VOCABULARY)
    scored = further.targets != IGNORE_INDEX
    assert tuple(further.targets[scored]) == NAR[task]
    assert not further.input_ids[scored, CONTENT + 1 :].any()
    assert described(further)[:-1] == [(*s[:3], [_] * len(s[3])) for s in AR[task][:-1]]


def test_a_transcript_is_the_target_of_all_frames_together():
    heard = tokenize(tasks.transcribe(SPEECH, np.array([7, 8])), VOCABULARY)
    assert described(heard) == [(SegmentType.HEARD, [20, 21, 22, 23], [0, 1, 2, 3], [_] * 4)]
    batch = collate([tokenize(EXAMPLES["denoise"](0), VOCABULARY), heard], VOCABULARY.levels)
    assert batch.causal == [True, False]
    assert batch.transcripts.positions.flatten().tolist() == [9, 10, 11, 12]
    assert batch.transcripts.letters.tolist() == [7, 8]


def test_an_edit_keeps_the_clock_of_its_whole_utterance():
    slow = described(tokenize(tasks.edit(TEXT, codes(20, 8), 2, 6, 0), VOCABULARY))
    assert (slow[0][2], slow[2][2]) == ([0, 0.5, 3, 3.5], [0, 0.5, 1, 1.5, 2, 2.5, 3])


def test_a_conversion_sees_only_level_1_of_the_other_voice():
    layout = tokenize(EXAMPLES["convert"](0), VOCABULARY)
    assert not layout.input_ids[
        layout.input_ids[:, 0] == SegmentType.OTHER_VOICE, CONTENT + 1 :
    ].any()


@pytest.mark.parametrize("task", sorted(EXAMPLES.keys() - {"continuation"}))
@torch.inference_mode()
def test_decoding_scores_each_frame_as_training_does(task):
    torch.manual_seed(0)
    model, example = (
        LanguageModel(ModelConfig(width=16, heads=2, layers=2), VOCABULARY),
        EXAMPLES[task](0),
    )
    taught = model(collate([tokenize(example, VOCABULARY)], VOCABULARY.levels))[0][:, :STOP]
    lanes, stepped = Lanes(Stepper(model), [Request.of_task(example, None, Sampling())]), []
    for code in example.segments[-1].values[:, 0]:
        stepped.append(lanes.step()[0])
        lanes.takes[0].codes.append(code)
    assert np.isneginf(np.array(stepped)[:, STOP]).all()
    np.testing.assert_allclose(np.array(stepped)[-len(taught) :, :STOP], taught, atol=1e-4)
