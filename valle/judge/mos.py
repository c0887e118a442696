"""A listening score from 1 to 5, as Distill-MOS (Stahl and Gamper, 2025) predicts it."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from valle.audio.clip import Audio, Samples, resample
from valle.hardware import best_device, product_dtype
from valle.judge.weights import PackagedWeights

WEIGHTS = PackagedWeights(
    "distillmos==0.9.1",
    "f82e5326ed963ddc28a3e079ded4dbb1bd072ad54be5bdc4380290a9bce3536a",
    "distillmos/weights/distill_mos_v7.pt",
    "model",
)
RATE, WINDOW = 16_000, 122_880  # the network takes 7.68 s
_FFT, _HOP, _COMPRESSION = 320, 160, 0.3
_STRIDES = ((1, 1), (2, 1), (2, 1), (2, 1), (2, 1), (2, 2))  # over frequency and time
_WIDTH, _HEADS, _LAYERS = 200, 8, 7


class MosPredictor:
    def __init__(self) -> None:
        self._device = best_device()
        # Of the convolutions. A GPU is fast enough in fp32.
        self._dtype = product_dtype(self._device) if self._device.type == "cpu" else torch.float32
        self._weights = {
            name.removeprefix("transformer_pool_attn."): tensor.to(
                self._device, self._dtype if name.startswith("cnn.") else None
            )
            for name, tensor in WEIGHTS.load().items()
        }
        layer = nn.TransformerEncoderLayer(_WIDTH, _HEADS, 2 * _WIDTH, batch_first=True)
        self._transformer = nn.TransformerEncoder(layer, _LAYERS).to(self._device).eval()
        prefix = "transformer.transformer_encoder."
        self._transformer.load_state_dict(
            {name: self._weights[prefix + name] for name in self._transformer.state_dict()}
        )

    def score(self, clip: Audio) -> float:
        """The mean over windows. A short clip is repeated, since padding would count as silence."""
        samples = resample(clip, RATE)
        samples = np.resize(samples, max(len(samples), WINDOW))
        starts = np.linspace(0, len(samples) - WINDOW, -(-len(samples) // WINDOW)).astype(int)
        return float(np.mean([self.score_window(samples[at : at + WINDOW]) for at in starts]))

    @torch.inference_mode()
    def score_window(self, samples: Samples) -> float:
        x = _compressed_spectrum(torch.tensor(samples, device=self._device)).to(self._dtype)
        for number, stride in enumerate(_STRIDES):
            weight, bias = self._parameters(f"cnn.cnn.{2 * number}")
            x = F.leaky_relu_(F.conv2d(x, weight, bias, stride, padding=(0, 1)), 0.1)
        x = x[0].float().flatten(0, 1).T  # (time, features)
        x = self._batch_norm(self._batch_norm(x, "norm_input"), "transformer.norm")
        x = self._linear(x, "transformer.linear_proj")
        x = self._transformer(x + self._weights["transformer.position_encoding.pe"])[0]
        x = self._batch_norm(x, "norm_trans")
        attention = self._linear(self._linear(x, "pool.linear1").relu(), "pool.linear2").softmax(0)
        return 1 + 4 * float(self._linear(attention.T @ x, "pool.linear3").sigmoid())

    def _parameters(self, name: str) -> tuple[Tensor, Tensor]:
        return self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]

    def _linear(self, x: Tensor, name: str) -> Tensor:
        return F.linear(x, *self._parameters(name))

    def _batch_norm(self, x: Tensor, name: str) -> Tensor:
        mean, variance = (self._weights[f"{name}.running_{part}"] for part in ("mean", "var"))
        return F.batch_norm(x, mean, variance, *self._parameters(name))


def _compressed_spectrum(samples: Tensor) -> Tensor:
    """(samples,) -> (1, real and imaginary, frequencies, time), with the channels last."""
    samples = samples / (samples.abs().max() + 1e-8)
    padded = F.pad(samples[None], [(_FFT - _HOP) // 2] * 2, mode="reflect")
    window = torch.hann_window(_FFT, device=samples.device)
    spectrum = torch.stft(padded, _FFT, _HOP, window=window, center=False, return_complex=True)
    spectrum = spectrum * spectrum.abs().clamp(min=1e-12) ** (_COMPRESSION - 1)
    return torch.view_as_real(spectrum).contiguous().permute(0, 3, 1, 2)
