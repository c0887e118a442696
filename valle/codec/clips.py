"""Between one clip, at any rate, and its codes."""

from valle.audio.clip import Audio, resample
from valle.codec.protocol import Codec, Codes


def codes_of(codec: Codec, audio: Audio) -> Codes:
    return codec.encode([resample(audio, codec.sample_rate)])[0]


def synthetic_audio(codec: Codec, codes: Codes) -> Audio:
    return Audio(codec.decode(codes), codec.sample_rate, synthetic=True)
