"""A flow model and Mimi's decoder as ONNX graphs, with one voice and the default sampling.

    durations.onnx  ids (symbols), speed ()                 -> durations (symbols)
    speech.onnx     ids, durations, noise (frames, size)    -> vectors (frames, size)
    decoder.onnx    vectors                                 -> samples

The graphs are traced from the code that valle itself speaks with.
"""

import logging
import shutil
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from valle.codec.mimi import Mimi
from valle.errors import ValleError
from valle.extras import import_extra
from valle.infer.flow import FlowGenerator
from valle.infer.synthesizer import SynthesisOptions, Synthesizer
from valle.infer.timeline import LONGEST_LEAD, LONGEST_TAIL
from valle.model.alignment import AlignedBatch
from valle.model.convolution import Packing
from valle.model.sequence import Ids
from valle.storage.files import atomic_folder, write_json, write_text

_EXAMPLE = Path(__file__).with_name("onnx_example.py")
_SYMBOLS, _FRAMES = 11, 13  # of the inputs that are traced; the graphs take any number


def export_onnx(synthesizer: Synthesizer, options: SynthesisOptions, target: Path) -> None:
    """The `options` give the voice and the sampling."""
    bundle, generator = synthesizer.bundle, synthesizer.generator
    if not (isinstance(generator, FlowGenerator) and isinstance(codec := bundle.codec, Mimi)):
        raise ValleError("--onnx needs a flow model on Mimi, as base-en is. Leave it out.")
    if target.exists():
        raise ValleError(f"{target} exists, and would be lost. Choose another target.")
    description = bundle.description
    prompt, _ = synthesizer.reference(options, description.text.language_for(None))
    if len(prompt) and not description.takes_prompts:
        raise ValleError("The model has one voice and takes no prompt. Leave out --prompt.")
    if not (len(prompt) or description.has_own_voice):
        raise ValleError("The model has no voice of its own. Give one with --prompt.")
    import_extra("onnxscript")
    with atomic_folder(target) as folder, torch.no_grad():
        _export_model(generator, prompt, options, codec.frame_rate, folder)
        vectors = {"vectors": torch.zeros(_FRAMES, len(codec.projection))}
        _export(codec.whole_decoder(), vectors, "samples", folder / "decoder.onnx")
        settings = {
            "sample_rate": codec.sample_rate,
            "steps_per_frame": description.vocabulary.steps_per_frame,
            "noise_size": generator.noise_size,
            "symbols": description.symbols,
            "text": description.text.model_dump(mode="json"),
        }
        write_json(folder / "voice.json", settings)
        write_text(folder / "README.md", bundle.card)
        shutil.copyfile(_EXAMPLE, folder / "speak.py")


def _export_model(
    generator: FlowGenerator,
    prompt: Ids,
    options: SynthesisOptions,
    frame_rate: float,
    folder: Path,
) -> None:
    model, voice = generator.model, generator.voices([prompt])
    steps = model.vocabulary.steps_per_frame

    def durations_of(ids: Tensor, speed: Tensor) -> Tensor:
        texts = _one_sequence(ids)
        most = torch.where(texts.before == 0, LONGEST_LEAD, torch.inf)
        most = torch.where(texts.after == 0, LONGEST_TAIL, most) * frame_rate * steps
        limits = (torch.zeros_like(most).double(), most.double())
        return model.durations.rounded(model.embed(ids, texts, voice), texts, speed, limits, steps)

    def vectors_of(ids: Tensor, durations: Tensor, noise: Tensor) -> Tensor:
        texts, times, ends = (
            _one_sequence(ids),
            torch.arange(noise.shape[0] * steps),
            durations.cumsum(0),
        )
        owners = (times[:, None] >= ends).sum(1)
        before, after = times - (ends - durations)[owners], ends[owners] - 1 - times
        spread = Packing(owners, before, after, times.shape[0])
        text = AlignedBatch(ids, durations, texts, spread, _one_sequence(noise))
        return generator.sample(
            model.embed(ids, texts, voice), text, voice, noise, options.sampling
        )

    ids, noise = torch.zeros(_SYMBOLS, dtype=torch.long), torch.zeros(_FRAMES, generator.noise_size)
    inputs = {"ids": ids, "speed": torch.tensor(1.0)}
    _export(durations_of, inputs, "durations", folder / "durations.onnx", model)
    durations = ids.index_fill(0, ids[:1], _FRAMES * steps)
    inputs = {"ids": ids, "durations": durations, "noise": noise}
    _export(vectors_of, inputs, "vectors", folder / "speech.onnx", model)


def _one_sequence(rows: Tensor) -> Packing:
    """`Packing.of` would fix the length."""
    before = torch.arange(count := rows.shape[0])
    return Packing(torch.zeros_like(before), before, count - 1 - before, count)


class _Graph(nn.Module):
    def __init__(self, function: Callable[..., Tensor], model: nn.Module | None) -> None:
        super().__init__()
        self._function, self.model = function, model

    def forward(self, *inputs: Tensor) -> Tensor:
        return self._function(*inputs)


def _export(
    function: Callable[..., Tensor],
    inputs: Mapping[str, Tensor],
    output: str,
    file: Path,
    model: nn.Module | None = None,
) -> None:
    """The first dimension of each input may have any size."""
    shapes = tuple({0: torch.export.Dim.DYNAMIC} if x.ndim else None for x in inputs.values())
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):  # they report what a user cannot mend
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _Graph(function, model).eval(),
            tuple(inputs.values()),
            file,
            input_names=list(inputs),
            output_names=[output],
            dynamic_shapes=(shapes,),
            dynamo=True,
            external_data=False,
            verbose=False,
        )
