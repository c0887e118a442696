import numpy as np
import pytest

from valle import Audio
from valle.audio.levels import at_loudness, loudness_of
from valle.audio.pitch import LOWEST_HZ, POINTS_PER_SECOND, pitch_contour


def buzz(hertz, rate=24_000):
    """Its second harmonic is the loudest, as in many vowels."""
    phase = 2 * np.pi * np.cumsum(hertz) / rate
    harmonics = sum(gain * np.sin(n * phase) for n, gain in enumerate([0.5, 1, 0.6, 0.3], start=1))
    return (0.1 * harmonics).astype(np.float32)


@pytest.mark.parametrize("low", [70, 130, 300])
def test_a_glide_is_tracked_and_its_gap_is_bridged(low):
    samples = buzz(hertz := np.geomspace(low, 1.5 * low, 48_000))
    samples[20_000:28_000] = 0
    found = LOWEST_HZ * 2 ** (pitch_contour(Audio(samples, 24_000)) / 1200)
    np.testing.assert_allclose(found[2:98], hertz[:: 24_000 // POINTS_PER_SECOND][2:98], rtol=0.02)


@pytest.mark.parametrize("level", [0, 0.1])
def test_audio_without_a_voice_has_a_flat_contour(level):
    samples = np.random.default_rng(0).normal(0, level, 8000).astype(np.float32)
    assert len(set(pitch_contour(Audio(samples, 16_000)))) == 1


@pytest.mark.parametrize("loudness", [-30, -12])
def test_a_loudness_is_reached_without_clipping(loudness):
    samples = buzz(np.full(48_000, 120.0)) * 0.3
    samples[1000] = 0.9
    levelled = at_loudness(Audio(samples, 24_000), loudness)
    assert loudness_of(levelled) == pytest.approx(loudness, abs=0.1)
    assert np.abs(levelled.samples).max() < 0.9
