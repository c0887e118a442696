"""Piper's LJSpeech voice as a baseline: its published ONNX model, given valle's phonemes."""

import json
import unicodedata
from pathlib import Path

import numpy as np

from valle.audio.clip import Audio
from valle.text.frontend import TextFrontend
from valle.text.phonemes import PUNCTUATION, WORD_GAP

_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
_LANGUAGES = {"en": "en-gb", "en-us": "en-us"}  # this American voice learnt British phonemes
_START, _BLANK, _END = "^_$"


class Piper:
    def __init__(self) -> None:
        import onnxruntime
        from huggingface_hub import hf_hub_download

        model, config = (hf_hub_download("rhasspy/piper-voices", _VOICE + x) for x in ("", ".json"))
        self._config, self._reader = json.loads(Path(config).read_bytes()), TextFrontend()
        onnxruntime.set_seed(0)
        self._session = onnxruntime.InferenceSession(model)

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
