from pathlib import Path

import numpy as np
import psutil
import pytest
import soundfile

from tests.samples import record, warble
from valle import ValleError
from valle.audio import mel
from valle.audio.clip import resample
from valle.audio.io import AudioError, read_audio


@pytest.mark.parametrize(
    ("rate", "subtype"), [(8000, "PCM_U8"), (44100, "PCM_24"), (96000, "PCM_32"), (22050, "FLOAT")]
)
def test_any_rate_depth_and_stereo_give_the_same_sound(rate, subtype):
    samples = warble(rate=rate).samples
    soundfile.write("a.wav", np.stack([samples * 1.2, samples * 0.8], axis=1), rate, subtype)
    heard = resample(read_audio(Path("a.wav")), 16000)
    np.testing.assert_allclose(heard[200:-200], warble().samples[200:-200], atol=0.02)


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".ogg", ".mp3"])
def test_saved_audio_reads_back(suffix):
    warble().save(f"out/a{suffix}")
    assert read_audio(Path(f"out/a{suffix}")).duration == pytest.approx(1, abs=0.1)
    assert [file.name for file in Path("out").iterdir()] == [f"a{suffix}"]


def test_an_unknown_format_is_refused():
    with pytest.raises(ValleError, match=r"End the name in \.wav"):
        warble().save("a.xyz")


@pytest.mark.parametrize("suffix", [".wav", ".flac"])
def test_a_truncated_file_is_refused(suffix):
    path = record(f"a{suffix}", seconds=3)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(AudioError, match=r"truncated|cannot be decoded"):
        read_audio(path)


def test_the_decoded_length_counts_over_an_mp3_header():
    warble(4).save("a.mp3")
    path = Path("a.mp3")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert soundfile.info(path).duration > 3.9
    assert read_audio(path).duration < 3


def test_the_decoded_length_counts_over_an_ogg_header():
    warble(12).save("a.ogg")
    content = bytearray(Path("a.ogg").read_bytes())
    page = content[(last := content.rindex(b"OggS")) :]
    page[6:14], page[22:26] = (20 * 16000).to_bytes(8, "little"), bytes(4)  # its last position
    checksum = 0
    for byte in page:
        checksum ^= byte << 24
        for _ in range(8):
            checksum = checksum << 1 ^ (0x104C11DB7 if checksum >> 31 else 0)
    page[22:26] = checksum.to_bytes(4, "little")
    Path("a.ogg").write_bytes(content[:last] + page)
    assert soundfile.info("a.ogg").duration > 19
    assert read_audio(Path("a.ogg")).duration == pytest.approx(12, abs=0.1)


def test_reading_leaves_no_descriptor_open():
    Path("bad.flac").write_text("no audio")
    good, before = record("good.wav"), psutil.Process().num_fds()
    read_audio(good), read_audio(good, max_seconds=0)
    with pytest.raises(ValleError, match="cannot be decoded"):
        read_audio(Path("bad.flac"))
    assert psutil.Process().num_fds() == before


def test_reading_stops_soon_after_the_limit():
    assert 5 < read_audio(record("long.wav", seconds=120), max_seconds=5).duration < 25


def test_phase_reconstruction_gives_back_the_spectrogram(corpus):
    spectrum = mel.log_mel(read_audio(corpus / "m1/0000.flac").samples)
    again = mel.log_mel(mel.waveform_of(spectrum))
    assert again.shape == spectrum.shape
    assert (again - spectrum).abs().mean() < 0.1 * spectrum.std()
