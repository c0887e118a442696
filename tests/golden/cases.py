"""Fixed-seed losses and outputs of every recipe, variant and task.

Checkpoints resume across upgrades, so a training version must keep its losses. If a change is meant
to alter them, raise TRAINING_VERSION. `python -m tests.golden.cases` writes both files again.
Adding a case needs no new version.
"""

import json
import shutil
import tempfile
import zlib
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

import valle
from tests.projects import ALIGNED, EVERY_TASK, FLOW, run_stages, set_params
from tests.training import train, training_with
from valle.align.store import write_alignment
from valle.api import load_synthesizer
from valle.audio.io import read_audio
from valle.bundle import save_bundle
from valle.codec.embedded import EmbeddedCodec
from valle.corpus.manifest import read_manifest, write_manifest
from valle.environment import override_environment
from valle.pipeline import paths
from valle.train.checkpoints import TRAINING_VERSION
from valle.train.initial_weights import initial_model

LOSSES, OUTPUTS = (Path(__file__).with_name(f"{name}.json") for name in ("losses", "outputs"))
RELEASE = Path(__file__).parent.parent / "released/0.1.0"  # stored, so no processor changes it
SHORT = {"model.width": 16, "model.layers": 2, "steps": 4, "learning_rate": 0.02}
TUNED = {"model.layers": 1, "warm_start.from": str(paths.MODEL)}
TRANSLATION = {"tasks": {"speak": 1, "translate": 3}, "loss_weights.text": 2}
TRANSLATION |= {"text.symbols": "characters"}
CORE = {
    "default": {},
    "muon": {"optimizer": "muon", "dropout": 0.1, "label_smoothing": 0.1, "packs_per_step": 2},
    "joined": {"join.share": 0.5, "prompt.pieces": 2, "loss_weights": {"text": 1, "prompt": 1}},
    "aligned": ALIGNED,
    "flow": FLOW | {"model.flow.components": 4, "optimizer": "muon"},
    "tasks": {"tasks": EVERY_TASK, "prompt.noisy_share": 0.3, "packs_per_step": 3},
    "lora": TUNED | {"model.lora.rank": 2},
    "token_dropout": {"token_dropout": 0.2},
    "distilled": {"distil.teacher": str(paths.MODEL), "distil.weight": 0.1},
}
VARIANTS = {
    "masked": {"model.generation": "masked"},
    "delayed": {"model.generation": "delayed"},
    "interleaved": {"model.generation": "interleaved"},
    "experts": {"model.experts.count": 4},
    "retention": {"model.mixer": "retention"},
    "layer_skip": {"model.layer_skip.dropout": 0.2, "model.layer_skip.exit_loss": 1},
    "ternary": {"model.linear": "ternary"},
    "separate_nar": {"model.separate_nar": True},
    "tied": {"model.output_heads": "tied"},
    "single": {"model.audio_embedding": "single"},
    "segment": {"model.positions": "segment"},
    "running": {"model.positions": "running"},
}
VARIANTS["many"] = {
    key: value
    for name in ("delayed", "experts", "retention", "layer_skip", "tied", "running")
    for key, value in VARIANTS[name].items()
} | {"model.kv_heads": 1, "activation_checkpointing": True}
EXPERIMENTS = VARIANTS | {
    "hypernet": TUNED | {"model.hypernet.rank": 2, "prompt_dropout": 0},
    "translation": TRANSLATION,
}
CASES = CORE | EXPERIMENTS
PROMPT, TEXT = "corpus/f2/0003.flac", "We delivered animals."
LONGER = "You delivered different animals."


def make_project(folder, translates=False):
    """The release's project with noise and even durations. Each recording translates the first."""
    shutil.copytree(RELEASE, folder, dirs_exist_ok=True)
    with chdir(folder):
        first, *_ = rows = read_manifest(paths.MANIFEST)
        rows = [replace(r, original={"path": first.audio, "sha256": first.sha256}) for r in rows]
        write_manifest(paths.MANIFEST, [*rows, replace(first, id="noise", split="noise")])
        counts = [1 + len(row.phonemes.split()) for row in rows]
        even = (np.full(n, int(100 * r.duration / n)) for r, n in zip(rows, counts, strict=True))
        write_alignment(paths.ALIGNMENT, paths.MANIFEST, zip(rows, even, strict=True))
        run_stages("hdf5")
        shutil.copy("params.yaml", "released.yaml")
        set_params({"train.tasks": TRANSLATION["tasks"] if translates else EVERY_TASK})
        if translates:
            set_params({"train.loss_weights.text": 2, "text.symbols": "characters"})
        run_stages("augment")
        shutil.move("released.yaml", "params.yaml")
    return folder


def signed_eigh(matrix, eigh=torch.linalg.eigh):
    """The signs of eigenvectors differ between processors."""
    values, vectors = eigh(matrix)
    return values, vectors * vectors.gather(0, vectors.abs().argmax(0, keepdim=True)).sign()


def losses(name):
    with mock.patch("torch.linalg.eigh", signed_eigh):
        record = train(**SHORT | CASES[name])
    assert record.first_step == 0
    return {name: record.curve(name) for name in ("train_loss", "gradient_norm", "validation_loss")}


def untrained_bundle(name):
    """With seeded noise for weights, since the rounding of a training could tip a code."""
    description = training_with(**SHORT | CASES[name]).description
    model, random = initial_model(description, {}, seed=0), np.random.default_rng(0)
    for key, tensor in sorted(model.state_dict().items()):
        if key == "own_voice":  # which only a warm start or a default speaker sets
            continue
        tensor += 0.1 * torch.as_tensor(random.standard_normal(tensor.shape, np.float32))
        if key in ("embedding.weight", "embedding.lora_up"):
            tensor[0] = 0  # the padding, which training never changes
    save_bundle(Path(name), description, model, paths.CODEC, "")
    return name


def calls(name, voice):
    def say(text=TEXT, **settings):
        settings |= {"passes": 16} if name == "flow" else {}
        return lambda: voice.synthesize(text, PROMPT, seed=1, **settings)

    found = {"greedy": say(temperature=0), "sampled": say(f"{TEXT} {LONGER}", guidance=2)}
    if name in ("default", "aligned", "retention", "running"):
        found["beams"] = say(beams=3, guidance=1.5)
    if name in ("default", "layer_skip", "experts"):
        found["speculative"] = say(draft_layers=1, guidance=1.5)
    if name == "default":
        found["penalties"] = say(mirostat=3, dry=1, repetition_penalty=1.3, length_penalty=1)
        found["truncation"] = say(top_k=5, min_p=0.05, entropy_cutoff=0.01, min_temperature=0.2)
        found["unprompted"] = lambda: voice.synthesize(f"{TEXT} {TEXT}", seed=1, context=True)
    if name in ("delayed", "interleaved"):
        found["streamed"] = lambda: list(voice.stream(TEXT, PROMPT, seed=1, chunk_seconds=0.3))
    if name == "tasks":
        found |= {
            "continuation": lambda: voice.continue_speech(PROMPT, f"{TEXT} {TEXT}", seed=1),
            "denoise": lambda: voice.denoise(PROMPT),
            "remove_speech": lambda: voice.remove_speech(PROMPT),
            "extract": lambda: voice.extract(PROMPT, PROMPT),
            "convert": lambda: voice.convert(PROMPT, PROMPT, seed=1),
            "edit": lambda: voice.edit(PROMPT, TEXT, old_text="we delivered special", seed=1),
            "transcribe": lambda: voice.transcribe(PROMPT),
        }
    if name == "translation":
        found["translate"] = lambda: voice.run("translate", PROMPT, "en-us", 1).text
    if name == "hypernet":
        from valle.experiments.hypernet.adapters import with_generated_adapter

        bundle = load_synthesizer(name, False).bundle
        adapted = valle.Voice(with_generated_adapter(bundle, read_audio(Path(PROMPT)), ""))
        found["adapted"] = lambda: adapted.synthesize(TEXT, seed=1, temperature=0)
    return found


@override_environment({"VALLE_PLAIN": "1"})  # bf16 would depend on the processor
def outputs(name):
    """Of each call: a checksum of the codes that reach the codec, and any text."""
    voice, seen, found = valle.load(untrained_bundle(name)), [], {}

    def decode(codec, frames):
        is_codes = isinstance(frames, np.ndarray)
        seen.append(zlib.crc32(frames.tobytes()) if is_codes else float(frames.abs().sum()))
        return np.ones(len(frames) * round(codec.sample_rate / codec.frame_rate), np.float32) / 9

    with mock.patch.multiple(EmbeddedCodec, decode=decode, decode_vectors=decode):
        for call, run in calls(name, voice).items():
            result = run()
            found[call] = [*seen, *[result] * isinstance(result, str)]
            seen.clear()
    return found


def check_losses(name):
    golden = json.loads(LOSSES.read_text())
    assert golden["training_version"] == TRAINING_VERSION
    for curve, values in losses(name).items():
        assert values == pytest.approx(golden[name][curve], rel=5e-4), __doc__


def check_outputs(name):
    golden = json.loads(OUTPUTS.read_text())[name]
    if name == "flow":  # it makes vectors
        golden = {call: pytest.approx(sums, rel=1e-4) for call, sums in golden.items()}
    assert outputs(name) == golden


if __name__ == "__main__":
    found = {LOSSES: {"training_version": TRAINING_VERSION}, OUTPUTS: {}}
    with tempfile.TemporaryDirectory() as scratch:
        projects = [make_project(Path(scratch, str(n)), translates=n) for n in (0, 1)]
        for name in CASES:
            with chdir(projects[name == "translation"]):
                found[LOSSES][name], found[OUTPUTS][name] = losses(name), outputs(name)
    for file, cases in found.items():
        lines = (f"  {json.dumps(name)}: {json.dumps(case)}" for name, case in cases.items())
        file.write_text("{\n" + ",\n".join(lines) + "\n}\n")
