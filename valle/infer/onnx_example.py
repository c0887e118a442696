"""Speak with the graphs in this folder, without torch: python speak.py "Any sentence." out.wav

valle's text front end, which needs no torch, turns the text into ids.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime

from valle import Audio, ValleError
from valle.audio.clip import Samples
from valle.text.chunks import known_symbols, replace_unseen_punctuation, split_chunks
from valle.text.frontend import TextFrontend
from valle.text.symbols import Inventory, SymbolTable, tone_symbols


class Speaker:
    def __init__(self, folder: Path) -> None:
        onnxruntime.disable_telemetry_events()
        self.settings = json.loads((folder / "voice.json").read_bytes())
        self._durations, self._speech, self._decoder = (
            onnxruntime.InferenceSession(folder / f"{name}.onnx")
            for name in ("durations", "speech", "decoder")
        )
        self._inventory = Inventory.model_validate(self.settings["text"])
        self._table = SymbolTable(tuple(self.settings["symbols"]))
        self._frontend = TextFrontend(self._inventory.spelling)

    def sentences(self, text: str, seed: int | None = None, speed: float = 1) -> Iterator[Samples]:
        inventory, random = self._inventory, np.random.default_rng(seed)
        language, tone = inventory.language_for(None), tone_symbols(inventory.tone_for(None))
        symbols = known_symbols(text, language, self._frontend, inventory)
        for chunk in split_chunks(symbols, inventory.longest):
            ids = self._table.encode(tone + replace_unseen_punctuation(chunk, inventory), language)
            given = {"ids": ids, "speed": np.array(speed, np.float32)}
            (durations,) = self._durations.run(None, given)
            shape = (
                durations.sum() // self.settings["steps_per_frame"],
                self.settings["noise_size"],
            )
            noise = random.spawn(1)[0].standard_normal(shape, np.float32)
            (vectors,) = self._speech.run(
                None, {"ids": ids, "durations": durations, "noise": noise}
            )
            yield self._decoder.run(None, {"vectors": vectors})[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text")
    parser.add_argument("output", type=Path)
    parser.add_argument("--seed", type=int)
    asked, speaker = parser.parse_args(), Speaker(Path(__file__).parent)
    try:
        samples = np.concatenate(list(speaker.sentences(asked.text, asked.seed)))
        Audio(samples, speaker.settings["sample_rate"], synthetic=True).save(asked.output)
    except ValleError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
