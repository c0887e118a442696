"""Piper's public-domain LJSpeech voice: its published ONNX model, given valle's phonemes."""

import json
import unicodedata
from pathlib import PurePosixPath

import numpy as np

from valle.audio.clip import Audio
from valle.environment import worker_count
from valle.extras import import_extra
from valle.pretrained import locate_files
from valle.text.frontend import TextFrontend
from valle.text.phonemes import PUNCTUATION, WORD_GAP

_VOICE = PurePosixPath("en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
_LANGUAGES = {"en": "en-gb", "en-us": "en-us"}  # this American voice learnt British phonemes
_START, _BLANK, _END = "^_$"


class Piper:
    def __init__(self, threads: int | None = None) -> None:
        onnxruntime = import_extra("onnxruntime")
        folder = locate_files("rhasspy/piper-voices", None, (str(_VOICE), f"{_VOICE}.json"))
        self._config = json.loads((folder / f"{_VOICE.name}.json").read_bytes())
        self._reader, options = TextFrontend(), onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or worker_count()
        onnxruntime.disable_telemetry_events()
        onnxruntime.set_seed(0)
        self._session = onnxruntime.InferenceSession(folder / _VOICE.name, options)

    def say(self, text: str) -> Audio:
        symbols = self._reader.symbols(text, _LANGUAGES[self._config["espeak"]["voice"]])
        spaced = (" " if s == WORD_GAP else f"{s} " if s in PUNCTUATION else s for s in symbols)
        table, settings = self._config["phoneme_id_map"], self._config["inference"]
        letters = [c for c in unicodedata.normalize("NFD", "".join(spaced).strip()) if c in table]
        ids = [table[letter][0] for letter in _BLANK.join([_START, *letters, _END])]
        scales = [settings[name] for name in ("noise_scale", "length_scale", "noise_w")]
        inputs = {
            "input": [ids],
            "input_lengths": [len(ids)],
            "scales": np.array(scales, np.float32),
        }
        samples = self._session.run(None, {k: np.array(v) for k, v in inputs.items()})[0]
        return Audio(samples.ravel(), self._config["audio"]["sample_rate"])
