"""What can be said of a corpus, apart from its config: `valle --help` must not load that."""

from typing import Literal

Role = Literal["train", "validation", "noise"]
Layout = Literal[
    "auto",
    "table",
    "ljspeech",
    "common_voice",
    "librispeech",
    "libritts",
    "mls",
    "vctk",
    "kaldi",
    "lhotse",
    "folders",
    "raw",
    "encoded",
    "pairs",
]
