"""The roles and layouts of a corpus. `valle --help` imports these, and not the config."""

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
    "webdataset",
    "parquet",
    "raw",
    "encoded",
    "pairs",
]
