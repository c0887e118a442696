"""The evaluation protocols, apart from their code so that the command line starts fast."""

from enum import StrEnum


class Protocol(StrEnum):
    SEED = "seed-tts"
    CONTINUATION = "continuation"
    CROSS_SENTENCE = "cross-sentence"
