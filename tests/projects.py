"""Tiny projects, and ways to run them."""

import subprocess
import sys
from pathlib import Path

from valle import tasks
from valle.params import PARAMS_FILE, read_document
from valle.pipeline.runner import run_stage
from valle.pipeline.shell import command_environment
from valle.storage.text_files import as_yaml

REPOSITORY = Path(__file__).resolve().parent.parent
NO_RECOGNISER = "./no/such/whisper"  # not a valid hub name, so it fails without the network
TINY = {
    "corpus.language": "en-us",
    "text.symbols": "phonemes",
    "metadata.test_share": 0.15,
    "metadata.validation_share": 0.1,
    "codec.embedded.steps": 40,
    "codec.embedded.width": 32,
    "codec.embedded.levels": 3,
    "codec.embedded.codebook_size": 32,
    "codec.embedded.batch_seconds": 8,
    "align.max_misfit": 0.5,
    "dataset.shard_utterances": 12,
    "augment.versions": 2,
    "model.width": 32,
    "model.heads": 2,
    "model.layers": 1,
    "train.steps": 10,
    "train.pack_tokens": 600,
    "train.warmup_steps": 2,
    "train.validate_every": 4,
    "train.checkpoint_every": 4,
    "train.precision": "fp32",
    "monitor.samples": 0,
    "evaluate.sentences": 3,
    "evaluate.recogniser": NO_RECOGNISER,
    "evaluate.mos_judge": None,
}
FLOW = {"model.recipe": "flow", "model.heads": 4, "model.phonemes": {"width": 16, "layers": 1}}
ALIGNED = {"model.aligned": True, "model.codec_vectors": True, "model.phonemes.width": 16}
EVERY_TASK = dict.fromkeys(["speak", *tasks.PLUGINS["tasks"]], 1)


def nested(changes, document=None):
    document = {} if document is None else document
    for name, value in changes.items():
        *sections, key = name.split(".")
        place = document
        for section in sections:
            place = place.setdefault(section, {})
        place[key] = value
    return document


def set_params(changes):
    document = read_document(PARAMS_FILE) if PARAMS_FILE.exists() else {}
    PARAMS_FILE.write_text(as_yaml(nested(changes, document)))


def write_params(changes):
    set_params(TINY | changes)


def run_stages(*stages):
    for stage in stages:
        run_stage(stage)


def run_module(module, *arguments, python=sys.executable, env=None):
    return subprocess.run(
        [python, "-m", module, *map(str, arguments)],
        env=env or command_environment(),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )


def valle(*arguments):
    return run_module("valle", *arguments)


def output_of(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def error_of(result):
    assert result.returncode != 0
    assert "Traceback" not in result.stderr
    assert result.stderr.count("error: ") == 1
    return result.stderr
