"""Mixing, voice perturbation, aligning and splicing, without a model."""

from itertools import groupby, product

import numpy as np
import pytest

from valle import Audio
from valle.audio.effects import mix_at_snr, perturb_voice, rms, spectral_mask
from valle.audio.io import Source
from valle.corpus.noise import NoiseSampler
from valle.corpus.recordings import content_hash
from valle.corpus.records import Utterance
from valle.tasks.edit import _change, spliced
from valle.tasks.recording import Recording
from valle.tasks.transcribe import best_path

RATE = 8000


def hum(hertz, seconds=1.0, level=0.5):
    times = np.arange(round(seconds * RATE)) / RATE
    return (level * np.sin(2 * np.pi * hertz * times)).astype(np.float32)


def pitch(samples):
    return np.abs(np.fft.rfft(samples)).argmax() * RATE / len(samples)


@pytest.mark.parametrize("ratio", [-20, 0, 10])
def test_a_mixture_has_the_ratio_that_was_asked_and_does_not_clip(ratio):
    both, other = mix_at_snr(Audio(hum(200), RATE), hum(900, level=0.01), ratio)
    assert 20 * np.log10(rms(both.samples - other.samples) / rms(other.samples)) == pytest.approx(
        ratio, abs=0.01
    )
    assert np.abs(both.samples).max() <= 1


def test_training_never_uses_the_noise_of_the_evaluation():
    Audio(np.concatenate([hum(500, 4), hum(1500, 1)]), RATE).save("noise.wav")
    row = Utterance("n", "noise.wav", "", "", "", 5, "", content_hash(Source("noise.wav")), "noise")
    random, speech = np.random.default_rng(0), Audio(hum(200, 0.5), RATE)
    for held_out, hertz in ((False, 500), (True, 1500)):
        drawn = (NoiseSampler([row], held_out).added_to(speech, 0, random)[1] for _ in range(30))
        assert {pitch(noise.samples) for noise in drawn} == {hertz}


def test_voice_perturbation_moves_the_pitch_both_ways():
    random = np.random.default_rng(0)
    pitches = [pitch(perturb_voice(Audio(hum(200), RATE), random).samples) for _ in range(20)]
    assert 150 < min(pitches) < 175 < 230 < max(pitches) < 265


@pytest.mark.parametrize("letters", [(1,), (1, 2), (1, 1), (2, 1, 1)])
def test_the_alignment_is_the_best_of_all_paths(letters):
    log_probs = np.log(np.random.default_rng(len(letters)).dirichlet([1] * 3, 6))
    paths = (
        p for p in product(range(3), repeat=6) if tuple(c for c, _ in groupby(p) if c) == letters
    )
    best = max(paths, key=lambda path: log_probs[range(6), path].sum())
    onsets = [frame for frame, c in enumerate(best) if c and (not frame or best[frame - 1] != c)]
    assert best_path(log_probs, np.array(letters)).tolist() == onsets
    assert best_path(log_probs[:2], np.array([1, 1])) is None


@pytest.mark.parametrize(
    ("new", "change"),
    [
        ("a x c", (1, 2, False)),
        ("a c", (1, 2, True)),
        ("a b b c", (2, 2, False)),
        ("x b y", (0, 3, False)),
    ],
)
def test_the_span_runs_from_the_first_changed_word_to_the_last(new, change):
    assert _change(["a", "b", "c"], new.split()) == change


def test_a_splice_keeps_every_sample_beyond_its_fades_and_matches_the_level():
    old = hum(200)
    new = 0.1 * np.concatenate([old[:2000], hum(900, 0.5), old[4000:]])
    result = spliced(old, new, 2000, 4000, 6000, RATE)
    assert np.array_equal(result[:1920], old[:1920])
    assert np.array_equal(result[6080:], old[4080:])
    np.testing.assert_allclose(result[2000:6000], hum(900, 0.5), atol=1e-3)


def test_a_long_recording_is_cut_at_its_pauses_and_loses_nothing():
    audio = np.concatenate([hum(200, 1.5), hum(0, 0.2), hum(200, 1.1), hum(0, 0.2), hum(200)])
    pieces = Recording("x", Audio(audio, RATE), np.arange(100)[:, None], 25).pieces(50)
    assert [piece[0, 0] for piece in pieces] == pytest.approx([0, 40, 72.5], abs=1)
    assert np.concatenate(pieces)[:, 0].tolist() == list(range(100))


def test_filtering_keeps_the_noise_itself_and_turns_down_what_is_louder():
    noise, like = np.random.default_rng(0).normal(0, 0.02, (2, RATE)).astype(np.float32)
    kept = spectral_mask(Audio(noise + hum(900), RATE), Audio(10 * like, RATE)).samples
    assert np.corrcoef(kept, noise)[0, 1] > 0.8
    assert abs(kept @ hum(900)) < 0.02 * hum(900) @ hum(900)
