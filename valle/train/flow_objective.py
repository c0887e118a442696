"""The loss of the flow recipe: conditional flow matching (Lipman et al., 2023), and durations."""

import torch
from torch import Tensor

from valle.model.flow import FlowBatch, FlowModel
from valle.train.objective import BaseObjective, Tally

# The tally's rows, with their weights. Its columns are the summed loss and the count.
LOSSES = {"loss": 1.0, "loss_mean": 0.125, "loss_duration": 0.15}


class FlowObjective(BaseObjective):
    model: FlowModel

    def _losses(self, batch: FlowBatch) -> tuple[Tensor, Tensor]:
        model, text, frames = self.model, batch.text, batch.text.frames
        voices = model.voices(batch.prompts, batch.prompt_frames, len(batch.times))
        symbols = model.embed(text.symbols, text.texts, voices)
        conditions = model.phonemes(symbols, text)

        clean, times = model.basis.compress(batch.vectors), batch.times[frames.sequence, None]
        noisy = times * clean + (1 - times) * batch.noise
        seen = conditions * batch.has_text[frames.sequence, None]
        denoised = model.denoiser(noisy, batch.times, seen, voices, frames)

        sums = [
            (denoised - clean).square().mean(1).sum(),
            # Predicting the mean too teaches the encoder far sooner than the denoiser alone does.
            (model.mean(conditions).float() - clean).square().mean(1).sum(),
            model.durations.loss(symbols, text),
        ]
        counts = clean.new_tensor([len(clean), len(clean), len(symbols)])
        loss = sum(weight * part for weight, part in zip(LOSSES.values(), sums, strict=True))
        return torch.as_tensor(loss), torch.stack([torch.stack(sums).detach(), counts], dim=1)


def means(tally: Tally, prefix: str) -> dict[str, float]:
    rows = zip(LOSSES, tally, strict=True)
    return {f"{prefix}_{name}": float(total / count) for name, (total, count) in rows if count}
