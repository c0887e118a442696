"""The Descript Audio Codec (Kumar et al., 2023), through transformers."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from valle.audio.clip import Audio, Samples
from valle.audio.levels import levelling_gain
from valle.codec.base import Codes, encode_clips
from valle.codec.config import DacConfig
from valle.errors import ValleError
from valle.pretrained import load_pretrained_model

_MODEL_FOLDER = "dac"
_LOUDNESS = -16.0  # LUFS, to which DAC's own compressor brings its input


class Dac:
    name = "dac"

    def __init__(self, config: DacConfig, device: torch.device) -> None:
        self._model = load_pretrained_model("DacModel", config.model).to(device)
        shape = self._model.config
        if any(stride % 2 for stride in shape.downsampling_ratios):
            raise ValleError(
                f"{config.model} does not decode to whole frames. "
                "Set codec.dac.model to descript/dac_44khz or a model tuned from it."
            )
        if config.levels > shape.n_codebooks:
            raise ValleError(
                f"codec.dac.levels is {config.levels}. Use {shape.n_codebooks} or less."
            )
        self.hop: int = shape.hop_length
        self.sample_rate: int = shape.sampling_rate
        self.frame_rate = self.sample_rate / self.hop  # 86.13; transformers rounds it up to 87
        self.levels, self.codebook_size = config.levels, int(shape.codebook_size)

    def encode(self, clips: Sequence[Samples]) -> list[Codes]:
        gains = (levelling_gain(Audio(clip, self.sample_rate), _LOUDNESS) for clip in clips)
        levelled = [clip * np.float32(gain) for clip, gain in zip(clips, gains, strict=True)]
        return encode_clips(levelled, self.hop, self._model.device, self.encode_batch)

    def encode_batch(self, samples: Tensor, frames: list[int]) -> Tensor:
        """The convolutions look ahead, and must see zeros past a clip's end, as they do alone."""
        ends = torch.tensor(frames, device=samples.device)[:, None, None]

        def mask_padding(_: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
            length = inputs[0].shape[-1]
            return inputs[0] * (
                torch.arange(length, device=ends.device) < ends * (length // max(frames))
            )

        with ExitStack() as hooks:
            for module in self._model.encoder.modules() if len(set(frames)) > 1 else ():
                if isinstance(module, nn.Conv1d):
                    hooks.enter_context(module.register_forward_pre_hook(mask_padding))
            codes: Tensor = self._model.encode(samples, self.levels).audio_codes
        return codes

    @torch.inference_mode()
    def decode(self, codes: Codes) -> Samples:
        batch = torch.as_tensor(codes, device=self._model.device).T[None]
        samples: Samples = self._model.decode(audio_codes=batch).audio_values[0].cpu().numpy()
        return samples

    def settings(self) -> dict[str, Any]:
        return {"levels": self.levels}

    def save(self, folder: Path) -> None:
        self._model.save_pretrained(folder / _MODEL_FOLDER)

    @classmethod
    def load(cls, folder: Path, settings: dict[str, Any], device: torch.device) -> Self:
        return cls(DacConfig(model=str(folder / _MODEL_FOLDER), **settings), device)
