"""Distil the last stage of Mimi's decoder: python distil.py FOLDER [FOLDER ...]

The folders hold any speech. The result replaces valle/weights/mimi-output.safetensors.
"""

import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from valle.audio.clip import Audio, resample
from valle.audio.io import read_audio
from valle.codec.config import MimiConfig
from valle.codec.mimi import DISTILLED, Mimi
from valle.storage.tensors import write_tensors

CLIPS, HELD_OUT, CLIP_SAMPLES = 600, 20, 12 * 1920
STEPS, BATCH, ROWS, RATE = 16_000, 12, 260, 6e-3
CHANNELS, TAPS, HIDDEN, SAMPLES_PER_ROW = 128, 3, 64, 4
_OUTPUT_SCALE = 0.003  # about the size of what least squares leaves unexplained
_FFT, _WARM_SAMPLES = 256, 16

Example = tuple[Tensor, Tensor]  # the stage's input: (rows, channels); its output: (rows, samples)


def examples(folders: list[Path], random: np.random.Generator) -> list[Example]:
    """Other speeds fill the band above 8 kHz, and fewer levels resemble a model's smooth output."""
    codec, found = Mimi.from_pretrained(MimiConfig(), torch.device("cpu")), list[Example]()
    decoder = codec._plain_decoder
    teacher, parts = decoder.output, list[Example]()

    def recorded(x: Tensor, state: dict[object, object]) -> Tensor:
        parts.append((x.half(), (y := teacher(x, state)).view(-1, SAMPLES_PER_ROW)))
        return y

    decoder.output = recorded
    files = [
        sorted(f for f in x.rglob("*") if f.suffix in (".flac", ".opus", ".wav")) for x in folders
    ]
    for number in range(CLIPS):
        own = files[number % len(files)]
        audio, speed = (
            read_audio(own[random.integers(len(own))]),
            random.choice([0.9, 1, 1, 1.25, 1.5]),
        )
        samples = resample(
            Audio(audio.samples, round(audio.sample_rate * speed)), codec.sample_rate
        )
        start = random.integers(max(len(samples) - CLIP_SAMPLES, 1))
        gain = np.float32(random.uniform(0.1, 0.95) / np.abs(samples).max())
        (codes,) = codec.encode([gain * samples[start : start + CLIP_SAMPLES]])
        codec.decode(codes[:, : random.choice([8, 32, 32])])
        x, y = (torch.cat(side) for side in zip(*parts, strict=True))
        found.append((x, y))
        parts.clear()
    return found


def windows(x: Tensor, taps: int) -> Tensor:
    """(..., rows, channels) -> (..., rows, taps * channels), looking back."""
    flat = F.pad(x.float(), (0, 0, taps - 1, 0)).flatten(-2)
    return flat.unfold(-1, taps * x.shape[-1], x.shape[-1]).contiguous()


class Student(nn.Module):
    """It learns on whitened inputs, and starts from the least-squares solution."""

    def __init__(self, data: list[Example]) -> None:
        super().__init__()
        x = torch.cat([windows(own, TAPS)[::23] for own, _ in data])
        y = torch.cat([own[::23] for _, own in data])
        variances, directions = torch.linalg.eigh(x.T.cov().double())
        scales = (variances + 1e-4 * variances.mean()).rsqrt()
        self._mean, self._whitening = x.mean(0), (directions * scales @ directions.T).float()
        white = ((x - self._mean) @ self._whitening).double()
        self._start = torch.linalg.lstsq(white, y.double()).solution.float()
        self.direct = nn.Parameter(torch.zeros_like(self._start))
        self.hidden = nn.Parameter(
            torch.randn(len(self._mean), HIDDEN) / len(self._mean) ** 0.5 / 2
        )
        self.hidden_bias = nn.Parameter(torch.zeros(HIDDEN))
        self.out = nn.Parameter(torch.zeros(2 * HIDDEN, SAMPLES_PER_ROW))
        self.out_bias = nn.Parameter(torch.zeros(SAMPLES_PER_ROW))

    def layers(self) -> dict[str, tuple[Tensor, Tensor]]:
        """Each one's matrix, (taps * inputs, outputs), and its bias."""
        direct = self._whitening @ (self._start + _OUTPUT_SCALE * self.direct)
        hidden = self._whitening @ self.hidden
        return {
            "direct": (direct, -self._mean @ direct),
            "hidden": (hidden, self.hidden_bias - self._mean @ hidden),
            "out": (_OUTPUT_SCALE * self.out, _OUTPUT_SCALE * self.out_bias),
        }

    def forward(self, x: Tensor) -> Tensor:
        layers, x = self.layers(), windows(x, TAPS)

        def apply(name: str, inputs: Tensor) -> Tensor:
            return inputs @ layers[name][0] + layers[name][1]

        return apply("direct", x) + apply("out", windows(F.elu(apply("hidden", x)), 2))

    def convolutions(self) -> dict[str, Tensor]:
        weights = {}
        for name, (matrix, bias) in self.layers().items():
            inputs = HIDDEN if name == "out" else CHANNELS
            weights[f"{name}.conv.weight"] = matrix.T.unflatten(1, (-1, inputs)).mT
            weights[f"{name}.conv.bias"] = bias
        return weights


def loss(found: Tensor, wanted: Tensor) -> Tensor:
    """The error's power spectrum, weighted up where the speech is quiet and would not mask it."""

    def power(x: Tensor) -> Tensor:
        samples, window = x.flatten(1)[:, _WARM_SAMPLES:], torch.hann_window(_FFT)
        spectrum = torch.stft(
            samples, _FFT, _FFT // 2, window=window, center=False, return_complex=True
        )
        return torch.view_as_real(spectrum).square().sum(-1)

    return (power(found - wanted) / (F.avg_pool2d(power(wanted), 3, 1, 1) + 1e-5).sqrt()).mean()


def train(data: list[Example], random: np.random.Generator) -> Student:
    student = Student(data)
    optimiser = torch.optim.Adam(student.parameters(), betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, RATE, STEPS, pct_start=0.05, cycle_momentum=False
    )
    for _ in range(STEPS):
        chosen = [data[number] for number in random.integers(len(data), size=BATCH)]
        spans = [(x, y, random.integers(len(x) - ROWS)) for x, y in chosen]
        inputs = torch.stack([x[at : at + ROWS] for x, _, at in spans])
        loss(student(inputs), torch.stack([y[at : at + ROWS] for _, y, at in spans])).backward()
        nn.utils.clip_grad_norm_(student.parameters(), 1e-4)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    return student


def main() -> None:
    torch.manual_seed(0)
    data = examples(list(map(Path, sys.argv[1:])), random := np.random.default_rng(0))
    student = train(data[HELD_OUT:], random).requires_grad_(False)
    ratios = [y.square().sum() / (student(x) - y).square().sum() for x, y in data[:HELD_OUT]]
    print(f"Median signal-to-error ratio on other clips: {10 * np.log10(np.median(ratios)):.1f} dB")
    write_tensors(DISTILLED, student.convolutions())


if __name__ == "__main__":
    main()
