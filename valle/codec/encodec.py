"""EnCodec 24 kHz (Défossez et al., 2022), through transformers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from valle.audio.clip import Samples
from valle.codec.batching import encode_clips
from valle.codec.config import EncodecConfig
from valle.codec.protocol import Codes
from valle.errors import ValleError
from valle.pretrained import load_pretrained_model

_MODEL_FOLDER = "encodec"


class Encodec:
    name = "encodec"

    def __init__(self, config: EncodecConfig, device: torch.device) -> None:
        self._model = load_pretrained_model("EncodecModel", config.model).to(device)
        self._bandwidth = config.bandwidth
        shape = self._model.config
        if not shape.use_causal_conv or shape.normalize or shape.chunk_length_s:
            raise ValleError(
                f"{config.model} is not a causal EnCodec of the 24 kHz kind. "
                "Set codec.encodec.model to facebook/encodec_24khz or a model tuned from it."
            )
        if config.bandwidth not in shape.target_bandwidths:
            offered = ", ".join(f"{bandwidth:g}" for bandwidth in shape.target_bandwidths)
            raise ValleError(
                f"codec.encodec.bandwidth is {config.bandwidth:g}. Use one of {offered}."
            )
        self.hop: int = shape.hop_length
        self.sample_rate: int = shape.sampling_rate
        self.frame_rate = self.sample_rate / self.hop
        self.codebook_size: int = shape.codebook_size
        self.levels: int = self._model.quantizer.get_num_quantizers_for_bandwidth(config.bandwidth)

    def encode(self, clips: Sequence[Samples]) -> list[Codes]:
        return encode_clips(clips, self.hop, self._model.device, self.encode_batch)

    def encode_batch(self, samples: Tensor, _frames: list[int]) -> Tensor:
        # The model is causal. Given whole frames it adds no padding of its own at the end, so
        # the zeros that follow a clip in a batch cannot change its codes.
        codes: Tensor = self._model.encode(samples, bandwidth=self._bandwidth).audio_codes[0]
        return codes

    @torch.inference_mode()
    def decode(self, codes: Codes) -> Samples:
        chunk = torch.as_tensor(codes, device=self._model.device).T[None, None]
        samples: Samples = self._model.decode(chunk, [None]).audio_values[0, 0].cpu().numpy()
        return samples.clip(-1, 1)

    def settings(self) -> dict[str, Any]:
        return {"bandwidth": self._bandwidth}

    def save(self, folder: Path) -> None:
        self._model.save_pretrained(folder / _MODEL_FOLDER)

    @classmethod
    def load(cls, folder: Path, settings: dict[str, Any], device: torch.device) -> Self:
        return cls(EncodecConfig(model=str(folder / _MODEL_FOLDER), **settings), device)
