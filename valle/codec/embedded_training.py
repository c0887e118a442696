"""Training the embedded codec, so that its first level alone carries the words.

Two things put them there. The decoder often gets level 1 alone. And an auxiliary CTC head,
which is discarded afterwards, must predict the phonemes from level 1.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from valle.audio import mel
from valle.audio.clip import Samples
from valle.audio.mel import HOP, SAMPLE_RATE
from valle.codec.config import EmbeddedConfig
from valle.codec.embedded import (
    LATENT,
    MELS_PER_FRAME,
    CodecNetwork,
    ConvolutionStack,
    EmbeddedCodec,
    stacked_frames,
)
from valle.errors import ValleError
from valle.hardware import best_device, has_native_bf16
from valle.kernels import padding_rows
from valle.muon import Muon

_FIRST_LEVEL_ONLY = 0.35  # the share of utterances that are decoded without the upper levels
_MAX_CORRUPTED = 0.5  # the most of an utterance's upper codes that are wrong, as a NAR model's are
_CTC_WEIGHT = 0.1
_SQUARED_SHARE = 0.7  # squared error looks after bursts and onsets, which are rare and large
_CTC_WIDTH = 64
_SPEED_RANGE, _GAIN_RANGE = 0.13, 0.4
_WARMUP_STEPS = 30

_RIDGE = 100.0  # the refit's penalty for leaving the old layer, in frames


@dataclass(frozen=True)
class CodecExample:
    mel: Tensor  # (frames, bands)
    sounds: Sequence[str]


def train_codec(
    examples: Sequence[CodecExample], config: EmbeddedConfig, on_step: Callable[[float], None]
) -> CodecNetwork:
    """`on_step` receives each step's loss."""
    alphabet = {
        s: i for i, s in enumerate(sorted({s for x in examples for s in x.sounds}), start=1)
    }
    labels = [torch.tensor([alphabet[s] for s in x.sounds], dtype=torch.long) for x in examples]
    bf16 = has_native_bf16(device := best_device())
    with torch.random.fork_rng():
        torch.manual_seed(config.seed)
        network = CodecNetwork(config)
        ctc_head = ConvolutionStack(LATENT, _CTC_WIDTH, len(alphabet) + 1, dilations=(1,))
        both = nn.ModuleList([network, ctc_head]).to(device)
        optimisers = _optimisers(both, config.learning_rate, bf16)
        for step in range(config.steps):
            chosen = _sample_batch(examples, config.batch_seconds)
            mels = _pad_to_bucket([_augmented(examples[i].mel) for i in chosen])
            with torch.autocast(device.type, torch.bfloat16 if bf16 else None, enabled=bf16):
                loss = _loss(network, ctc_head, mels, [labels[i] for i in chosen])
            if not loss.isfinite():
                raise ValleError("The codec diverged. Lower codec.embedded.learning_rate.")
            both.zero_grad()
            loss.backward()
            share = min((step + 1) / _WARMUP_STEPS, 1, 1.5 * (1 - step / config.steps))
            for optimiser in optimisers:
                optimiser.param_groups[0]["lr"] = share * config.learning_rate
                optimiser.step()
            on_step(loss.item())
    return network.eval()


def _optimisers(module: nn.Module, rate: float, bf16: bool) -> list[torch.optim.Optimizer]:
    named = dict(module.named_parameters())
    hidden = {name: p for name, p in named.items() if ".blocks." in name and p.ndim == 2}
    others = [p for name, p in named.items() if name not in hidden]
    muon = Muon(hidden.values(), rate, weight_decay=0.05, momentum=0.9)
    muon.dtype = torch.bfloat16 if bf16 else torch.float32
    return [muon, torch.optim.AdamW(others, rate, betas=(0.9, 0.98), weight_decay=0, fused=True)]


def _sample_batch(examples: Sequence[CodecExample], seconds: int) -> list[int]:
    chosen, frames = [], 0
    while frames < seconds * SAMPLE_RATE / HOP:
        chosen.append(int(torch.randint(len(examples), ())))
        frames += len(examples[chosen[-1]].mel)
    return chosen


def _augmented(mel: Tensor) -> Tensor:
    """The utterance at another speed, gain and frame phase, in whole codec frames."""
    speed, gain, phase = (2 * torch.rand(3) - 1).tolist()
    speed = 1 + _SPEED_RANGE * speed
    count = max(1, int(len(mel) / speed) // MELS_PER_FRAME) * MELS_PER_FRAME
    frames = (torch.arange(count) * speed + abs(phase) * MELS_PER_FRAME).long()
    return torch.log1p(
        torch.expm1(mel[frames.clamp(max=len(mel) - 1)]) * math.exp(_GAIN_RANGE * gain)
    )


def _pad_to_bucket(mels: list[Tensor]) -> list[Tensor]:
    """Pad the last one with silence, so that the batch has one of a few total lengths."""
    spare = padding_rows(sum(map(len, mels)) // MELS_PER_FRAME) * MELS_PER_FRAME
    return [*mels[:-1], F.pad(mels[-1], (0, 0, 0, spare))]


def _loss(
    network: CodecNetwork, ctc_head: nn.Module, mels: list[Tensor], labels: list[Tensor]
) -> Tensor:
    lengths = torch.tensor([len(mel) // MELS_PER_FRAME for mel in mels])
    mel = torch.cat(mels)[None].to(network.codebooks.device)  # end to end, so nothing is padding
    latents = network.latents(mel)
    with torch.autocast(mel.device.type, enabled=False):  # near codes need all their digits
        vectors = network.vectors(network.quantise(latents))
    # Straight-through: the decoder sees codes, and the encoder gets their gradient.
    straight_through = latents - latents.detach()
    first = vectors[:, :, 0] + straight_through
    detail, given = _corrupted_upper_levels(vectors[0, :, 1:], straight_through[0], lengths)
    decoded = network.mel(first, detail[None], given[None])

    error = decoded - mel
    loudness = (torch.maximum(mel, decoded.detach()) / 4).clamp(0.25, 2)  # formants before hiss
    distortion = (loudness * error.abs().lerp(error.square(), _SQUARED_SHARE)).mean()
    log_probs = pad_sequence(list(ctc_head(first)[0].log_softmax(-1).split(lengths.tolist())))
    counts = torch.tensor([len(label) for label in labels])
    ctc = F.ctc_loss(
        log_probs, torch.cat(labels).to(mel.device), lengths, counts, zero_infinity=True
    )
    return distortion + _CTC_WEIGHT * ctc


def _corrupted_upper_levels(
    upper: Tensor, straight_through: Tensor, lengths: Tensor
) -> tuple[Tensor, Tensor]:
    """Sum the upper levels, some left out and some wrong. upper: (frames, levels - 1, latent).

    Also returns the number of levels that each frame was given.
    """
    levels, utterances = upper.shape[1] + 1, len(lengths)
    given = torch.randint(2, levels + 2, (utterances,)).clamp(max=levels)
    given[torch.rand(utterances) < _FIRST_LEVEL_ONLY] = 1
    given = given.repeat_interleave(lengths).to(upper.device)
    wrong_share = ((2 * torch.rand(utterances) - 1) * _MAX_CORRUPTED).repeat_interleave(lengths)
    wrong = (torch.rand(len(upper)) < wrong_share).to(upper.device)

    kept = torch.arange(1, levels, device=upper.device) < given[:, None]
    detail = (upper * kept[..., None]).sum(1)
    detail = torch.where(
        wrong[:, None], detail[torch.randperm(len(detail))], detail + straight_through
    )
    return detail * (given > 1)[:, None], given


@torch.no_grad()
def refit_decoder(codec: EmbeddedCodec, clips: Iterable[Samples]) -> EmbeddedCodec:
    """Adapt the decoder to new voices without changing a code, so that models still fit it.

    The codec has learnt only its corpus's voices, and turns any other into one of them. A ridge
    regression fits the decoder's last layer to the new recordings.
    """
    layer, random = codec.output_layer(), torch.Generator().manual_seed(0)
    old = torch.cat([layer["weight"], layer["bias"][:, None]], 1).T.double()
    gram, cross = _RIDGE * torch.eye(len(old)).double(), _RIDGE * old
    for clip in clips:
        spectrum, (codes,) = mel.log_mel(clip), codec.encode([clip])
        spectrum = F.pad(spectrum, (0, 0, 0, -len(spectrum) % MELS_PER_FRAME))
        # Also with half of the upper codes wrong, as a NAR model's are.
        wrong, order = codes.copy(), torch.randperm(len(codes), generator=random).numpy()
        wrong[order[::2], 1:] = codes[order[::-2], 1:]
        for version in (codes, wrong):
            states = F.pad(codec.output_states(version), (0, 1), value=1).double()
            gram += states.T @ states
            cross += states.T @ stacked_frames(spectrum[None])[0].double()
    new = torch.linalg.solve(gram, cross).T.float()
    return codec.with_output_layer({"weight": new[:, :-1], "bias": new[:, -1]})
