"""Each sampler against values worked by hand, and against transformers where it has the same."""

import math

import numpy as np
import pytest
import torch

from tests.projects import nested
from valle import ValleError
from valle.infer import sampling
from valle.infer.config import Sampling, sampling_of
from valle.infer.request import Request
from valle.infer.sampling import Hypothesis, sample, softmax
from valle.model.config import ModelConfig, Vocabulary
from valle.params import parse_params

LOGITS = np.log([[0.5, 0.25, 0.125, 0.125], [0.05, 0.1, 0.15, 0.7]])


def kept(logits):
    return [np.flatnonzero(np.isfinite(row)).tolist() for row in logits]


def close(found, wanted):
    return np.allclose(found, wanted, atol=1e-4)


def test_temperature():
    assert close(softmax(sampling.temperature(LOGITS, 0.5))[0], np.array([16, 4, 1, 1]) / 22)
    assert close(softmax(sampling.temperature(LOGITS, 0)), [[1, 0, 0, 0], [0, 0, 0, 1]])


def test_dynamic_temperature_follows_the_entropy():
    # Row 0 has 1.75 of 2 bits, so its temperature is 0.2 + 0.8 * 0.875.
    logits = np.array([LOGITS[0], [0, -50, -50, -50]])
    found = sampling.dynamic_temperature(logits, lowest=0.2, highest=1.0)
    assert close(found[:, 1], [-math.log(2) / 0.9, -50 / 0.2])


def test_truncations():
    assert kept(sampling.top_k(LOGITS, 2)) == [[0, 1], [2, 3]]
    assert kept(sampling.top_k(LOGITS, 99)) == [[0, 1, 2, 3]] * 2
    assert kept(sampling.top_p(LOGITS, 0.6)) == [[0, 1], [3]]
    assert kept(sampling.min_p(LOGITS, 0.3)) == [[0, 1], [3]]
    assert kept(sampling.min_p(LOGITS, 0.2)) == [[0, 1, 2, 3], [2, 3]]


def test_the_entropy_cutoff_is_lower_where_the_model_is_unsure():
    # sqrt(0.16) * exp(-entropy) is 0.119 in row 0, and 0.160 in row 1.
    assert kept(sampling.entropy_cutoff(LOGITS, 0.16)) == [[0, 1, 2, 3], [3]]


def test_the_repetition_penalty_fades_with_distance():
    logits, history = np.array([[6.0, 6, -2, 6]] * 2), np.array([[0, 2, 1], [3, 3, 3]])
    assert close(sampling.repetition_penalty(logits, history, 3, 0), [[2, 2, -6, 6], [6, 6, -2, 2]])
    assert close(sampling.repetition_penalty(logits, history, 3, 0.5)[0], [4, 2, -4, 6])


def test_dry_penalises_what_would_extend_a_repeat():
    history = np.array([[0, 1, 2, 3, 1, 2, 4, 0, 1, 2], [4, 4, 4, 4, 4, 0, 1, 2, 3, 4]])
    found = sampling.dry(np.zeros((2, 5)), history, loss=0.8, base=2, allowed=2)
    assert close(found, [[0, 0, 0, -1.6, -0.8], [0] * 5])


def test_the_length_penalty_moves_only_the_stop():
    found = sampling.length_penalty(np.zeros((2, 3)), np.array([0.5, 1.2]), penalty=2)
    assert close(found, [[0, 0, 1], [0, 0, 2.4]])


def test_mirostat():
    ceilings = np.array([2.5, 0.1])
    narrowed = sampling.mirostat(LOGITS, ceilings)
    assert kept(narrowed) == [[0, 1], [3]]
    later = sampling.mirostat_ceilings(ceilings, narrowed, np.array([1, 3]), surprise=1, rate=0.1)
    assert close(later, [2.5 - 0.1 * (math.log2(3) - 1), 0.2])


def test_repeats_count_within_the_window():
    history, sampled = np.array([[7, 1, 7, 7], [7, 7, 1, 7], [7, 1, 1, 1]]), np.full(3, 7)
    assert sampling.repeats(sampled, history, window=3, share=0).tolist() == [True, True, False]
    assert sampling.repeats(sampled, history, window=2, share=0.5).tolist() == [True, False, False]


def test_guidance():
    found = sampling.guided(np.log([[0.6, 0.4]]) + 5, np.log([[0.75, 0.25]]), scale=2)
    assert close(softmax(found), [[0.48 / 1.12, 0.64 / 1.12]])


def test_beams_take_the_likeliest_continuations_of_all_rows():
    rows, codes, totals = sampling.best_beams(np.log([0.6, 0.4]), LOGITS, 3)
    assert (rows.tolist(), codes.tolist()) == ([0, 1, 0], [0, 3, 1])
    assert close(np.exp(totals), [0.3, 0.28, 0.15])


def test_the_samplers_that_transformers_has_agree_with_it():
    from transformers.generation import logits_process as theirs

    random = np.random.default_rng(0)
    logits, history = random.normal(size=(8, 200)) * 3, random.integers(200, size=(8, 30))
    for ours, reference in [
        (sampling.top_k(logits, 7), theirs.TopKLogitsWarper(7)),
        (sampling.top_p(logits, 0.8), theirs.TopPLogitsWarper(0.8)),
        (sampling.min_p(logits, 0.05), theirs.MinPLogitsWarper(0.05)),
        (sampling.entropy_cutoff(logits, 0.02), theirs.EtaLogitsWarper(0.02)),
        (
            sampling.repetition_penalty(logits, history, 1.3, 0),
            theirs.RepetitionPenaltyLogitsProcessor(1.3),
        ),
    ]:
        assert close(ours, reference(torch.tensor(history), torch.tensor(logits)))


def sampled_codes(shares, count, history=(), **settings):
    sampling, nothing = sampling_of(settings), np.zeros((0, 1), int)
    request = Request(np.zeros(9), nothing, None, np.random.default_rng(0), sampling)
    vocabulary = Vocabulary(symbols=1, levels=1, codebook_size=1, frames_per_symbol=1)
    hypothesis = Hypothesis.start(request, 24, vocabulary)
    hypothesis.codes.extend(history)
    return np.array([sample(np.log([shares]), [hypothesis], sampling)[0] for _ in range(count)])


def test_samples_follow_the_nucleus():
    shares = np.bincount(sampled_codes([0.05, 0.6, 0.35], 1500, temperature=1)) / 1500
    assert shares == pytest.approx([0, 0.6 / 0.95, 0.35 / 0.95], abs=0.03)
    assert sampled_codes([0.3, 0.7], 20, temperature=1e-320).all()


def test_a_repeating_code_is_sampled_again_so_that_a_pause_can_end():
    assert sampled_codes([0.8, 0.2], 500, temperature=0.3).mean() == 0
    assert sampled_codes([0.8, 0.2], 500, [0], temperature=0.3).mean() == pytest.approx(
        0.2, abs=0.05
    )
    assert sampled_codes([0.8, 0.2], 500, [0], temperature=0.3, repeat_window=0).mean() == 0
    assert sampled_codes([0.8, 0.2], 500, [0], top_k=1).mean() == 0


@pytest.mark.parametrize("bits", [2, 4])
def test_mirostat_holds_the_entropy_near_its_target(bits):
    zipf = 1 / np.arange(1, 1001)
    counts = np.bincount(
        sampled_codes(zipf / zipf.sum(), 2000, temperature=1, top_p=1, mirostat=bits)
    )
    shares = counts[counts > 0] / counts.sum()
    assert -(shares * np.log2(shares)).sum() == pytest.approx(bits, abs=0.3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"topk": 3}, "Did you mean top_k"),
        ({"top_p": 0}, "top_p is 0. It should be greater than 0"),
        ({"temperature": math.nan}, "temperature is nan"),
        ({"min_temperature": 2}, "must not exceed"),
        ({"dry_base": 2}, "does nothing without dry"),
        ({"beams": 2, "mirostat": 3}, "mirostat does nothing with beams"),
        ({"temperature": 0, "repeat_window": 9}, "repeat_window does nothing"),
    ],
)
def test_bad_settings_get_a_message(settings, message):
    with pytest.raises(ValleError, match=message):
        sampling_of(settings)


def test_another_model_is_decoded_without_the_settings_that_it_cannot_use():
    assert Sampling(passes=4, temperature=0.3).suited_to(ModelConfig()) == Sampling(temperature=0.3)


@pytest.mark.parametrize(
    ("name", "message"),
    [("draft_layers", "fewer than the model's 4"), ("passes", "passes does nothing")],
)
def test_settings_that_the_model_cannot_use_are_refused_as_params_are_read(name, message):
    with pytest.raises(ValleError, match=rf"params.yaml, line 1: in .*{message}"):
        parse_params(nested({f"evaluate.{name}": 4}), "params.yaml")
