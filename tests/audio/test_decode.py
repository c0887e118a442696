"""Files as programs write them: streamed, joined, misnamed, or with a picture."""

import io
import struct
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from tests.samples import record, warble
from valle.audio import decode
from valle.audio.clip import resample
from valle.audio.io import AudioError, Source, read_audio, read_upload

CODECS = {
    "wav": "pcm_s16le",
    "flac": "flac",
    "mp3": "libmp3lame",
    "ogg": "libopus",
    "adts": "aac",
    "webm": "libopus",
    "mp4": "aac",
    "mov": "alac",
    "matroska": "flac",
    "avi": "libmp3lame",
    "mpegts": "aac",
    "flv": "aac",
}


class Pipe:
    """A muxer cannot go back in it to write the length."""

    def __init__(self):
        self.buffer = io.BytesIO()
        self.write = self.buffer.write


def encoded(container, audio, piped=False, video=False, sound=True):
    pipe = Pipe()
    with av.open(pipe if piped else pipe.buffer, "w", container) as file:
        if sound:
            stream = file.add_stream(CODECS[container], audio.sample_rate, layout="mono")
            if container == "mp3":
                stream.codec_context.qscale = True  # a variable bit rate
        if video:
            pictures = file.add_stream("flv" if container == "flv" else "mpeg4", 5)
            pictures.width = pictures.height = 32
            for number in range(round(5 * audio.duration)):
                picture = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))
                picture.pts = number
                file.mux(pictures.encode(picture))
            file.mux(pictures.encode(None))
        if sound:
            frame = av.AudioFrame.from_ndarray(audio.samples[None], "fltp", "mono")
            frame.sample_rate, frame.pts = audio.sample_rate, 0
            file.mux(stream.encode(frame) + stream.encode(None))
    return pipe.buffer.getvalue()


def saved(content, name="a.wav"):
    Path(name).write_bytes(content)
    return Path(name)


def assert_segments_match(path, starts, lag=0):
    """Each is what decoding the whole file gives at that time, give or take `lag` samples."""
    whole = read_audio(path)
    for start in starts:
        segment = resample(read_audio(Source(str(path), start, start + 0.5)), whole.sample_rate)
        first = round(start * whole.sample_rate)
        assert len(segment) == pytest.approx(whole.sample_rate / 2, abs=1)
        around = whole.samples[first - lag : first + len(segment) + lag]
        assert np.correlate(around, segment).max() > 0.98 * segment @ segment


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "DOUBLE", "ULAW"])
@pytest.mark.parametrize("channels", [1, 2, 6])
def test_clean_files_give_exactly_the_samples_of_libsndfile(subtype, channels):
    samples = warble(3).samples[:, None] * np.linspace(1, 0.5, channels)
    for name in ["a.wav", *["a.flac"] * (subtype in ("PCM_16", "PCM_24"))]:
        soundfile.write(name, samples, 16000, subtype)
        expected = soundfile.read(name, dtype="float32", always_2d=True)[0].mean(axis=1)
        np.testing.assert_array_equal(read_audio(Path(name)).samples, expected)
        segment = read_audio(Source(name, 1.7003, 2.5)).samples
        np.testing.assert_array_equal(segment, expected[27205:40000])


@pytest.mark.parametrize("container", CODECS)
def test_the_content_decides_and_not_the_suffix(container):
    has_video = container in ("mp4", "mov", "matroska", "avi", "mpegts", "flv")
    content = encoded(container, warble(4, 48000), video=has_video)
    path = saved(content, "a.mp3" if container == "wav" else "a.wav")
    assert read_audio(path).duration == pytest.approx(4, abs=0.06)
    assert read_upload(content, "prompt", 40).duration == read_audio(path).duration
    assert_segments_match(path, [0.3, 1.2, 3.3], lag=48)


@pytest.mark.parametrize("container", ["mp3", "wav", "flac", "ogg", "webm"])
def test_a_file_written_to_a_pipe_is_read_to_its_end(container):
    audio = warble(4, 48000)
    audio.samples[48000:] /= 1000  # so that the first frames' bit rate is not that of the rest
    path = saved(encoded(container, audio, piped=True))
    assert read_audio(path).duration == pytest.approx(4, abs=0.06)
    assert_segments_match(path, [3.2], lag=48)


@pytest.mark.parametrize("size", [0, 3200, 10**9, 2 * 10**9, 2**31 - 1, 2**32 - 1])
def test_a_wav_whose_length_was_never_written_is_read_to_its_end(size):
    content = bytearray(record("whole.wav", 3).read_bytes())
    struct.pack_into("<I", content, 4, min(size + 36, 2**32 - 1))
    struct.pack_into("<I", content, 40, size)
    expected = read_audio(Path("whole.wav")).samples
    np.testing.assert_array_equal(read_audio(saved(content)).samples, expected)
    np.testing.assert_array_equal(read_audio(Source("a.wav", 2, 3)).samples, expected[32000:])


@pytest.mark.parametrize(
    "tail", [b"LIST\x00\x20\0\0" + b"x" * 8192, b"ID3" + b"x" * 9000, bytes(99)]
)
def test_tags_after_a_wav_are_not_audio(tail):
    assert read_audio(saved(record("a.wav").read_bytes() + tail)).duration == 1


@pytest.mark.parametrize("container", ["wav", "flac", "mp3", "ogg", "adts"])
@pytest.mark.parametrize(("second_rate", "piped"), [(48000, False), (48000, True), (24000, False)])
def test_joined_files_are_read_whole(container, second_rate, piped):
    first, second = warble(2, 48000), warble(3, second_rate, pitch=300)
    path = saved(encoded(container, first, piped) + encoded(container, second, piped))
    assert read_audio(path).duration == pytest.approx(5, abs=0.15)
    assert_segments_match(path, [1.2, 1.8, 4.2], lag=2400 if container in ("mp3", "adts") else 1)


@pytest.mark.parametrize("container", ["wav", "flac", "mp3", "ogg", "mp4"])
def test_a_segment_is_read_without_decoding_what_precedes_it(container, monkeypatch):
    saved(encoded(container, warble(20, 8000, pitch=100)))
    seconds, frames = [], decode._frames

    def counted(*arguments):
        for frame in frames(*arguments):
            seconds.append(frame.samples / frame.sample_rate)
            yield frame

    monkeypatch.setattr(decode, "_frames", counted)
    assert read_audio(Source("a.wav", 15, 16)).duration == 1
    assert 1 <= sum(seconds) < 4.5
    with pytest.raises(AudioError, match="ends before 31 s"):
        read_audio(Source("a.wav", 30, 31))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.wav", "ffconcat version 1.0\nfile real.mp3\n"),
        ("a.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nreal.mp3\n#EXT-X-ENDLIST\n"),
    ],
)
def test_a_playlist_is_not_followed(name, content):
    warble().save("real.mp3")
    with av.open(str(saved(content.encode(), name))) as file:  # FFmpeg, left alone, follows it
        assert next(file.decode(audio=0)).samples
    with pytest.raises(AudioError, match="cannot be decoded"):
        read_audio(Path(name))
    with pytest.raises(AudioError, match="cannot be decoded"):
        read_upload(content.encode(), name, 40)


def test_a_name_is_never_taken_for_a_protocol():
    record("real.wav", 1), record("concat:real.wav", 2)
    assert read_audio(Path("concat:real.wav")).duration == 2


def test_what_cannot_be_read_is_named():
    with pytest.raises(AudioError, match="has no audio track"):
        read_audio(saved(encoded("mp4", warble(), video=True, sound=False)))
    with pytest.raises(AudioError, match="joined from over 2,000 files"):
        read_audio(saved(record("a.wav", 0.001).read_bytes() * 2001))
    soundfile.write("a.wav", np.zeros((100, 65)), 16000)
    with pytest.raises(AudioError, match="over 64 channels"):
        read_audio(Path("a.wav"))
    damaged = bytearray(record("a.flac", 3).read_bytes())
    damaged[len(damaged) // 2] ^= 1
    with pytest.raises(AudioError, match=r"cannot be decoded|truncated"):
        read_audio(saved(damaged))


def test_an_mp3_is_heard_at_the_right_time():
    (audio := warble(6, 44100)).save("a.mp3")
    segment = resample(read_audio(Source("a.mp3", 4, 5)), 44100)
    np.testing.assert_allclose(segment, audio.samples[4 * 44100 : 5 * 44100], atol=0.03)


@pytest.mark.parametrize("container", ["wav", "flac", "ogg", "mp3", "mp4"])
def test_a_damaged_file_gives_audio_or_one_message(container):
    whole = encoded(container, warble(0.5))

    @given(st.dictionaries(st.integers(0, 120), st.integers(0, 255)), st.integers(0, len(whole)))
    def check(changes, length):
        content = bytes(changes.get(at, byte) for at, byte in enumerate(whole[: length or None]))
        try:
            samples = read_upload(content, "prompt", 40).samples
        except AudioError as error:
            assert "\n" not in str(error)  # noqa: PT017 - either outcome is right
        else:
            assert 0 < len(samples)
            assert np.abs(samples).max() <= 2

    check()
