"""What the command line offers, without the imports that running it takes."""

from enum import StrEnum


class Protocol(StrEnum):
    SEED = "seed-tts"
    CONTINUATION = "continuation"
    CROSS_SENTENCE = "cross-sentence"
