"""Write the files that a release stores, from synthetic speech, into the folder that is named.

Run it once for each release that changes a format, with that release installed, and commit the
folder. Never write a committed folder again.
"""

import json
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import valle
from tests.projects import REPOSITORY, output_of, run_stages, set_params, write_params
from tests.projects import valle as command
from valle.corpus.demo import synthesise_corpus
from valle.ops.registration import register_outputs
from valle.params import read_params
from valle.tracking.registry import Registry

TEXT = "We found."
SMALL = {"model.width": 16, "codec.embedded.width": 8, "codec.embedded.codebook_size": 8}


def write(target):
    synthesise_corpus(Path("corpus"), sentences=8)
    shutil.copyfile(REPOSITORY / "params.yaml", "params.yaml")
    write_params(SMALL | {"corpus.path": "corpus", "train.keep_checkpoints": 1})
    run_stages("metadata", "codec", "hdf5", "train")
    version = register_outputs(read_params(), {}, is_scored=False)
    for name in ("corpus", "artifacts/metadata", "artifacts/codec", "artifacts/dataset"):
        shutil.copytree(name, target / name)
    shutil.copytree("artifacts/model", target / "artifacts/model")
    shutil.copytree(max(Path(".valle/checkpoints").glob("*/step-*/")), target / "checkpoint")
    for file in ("params.yaml", REPOSITORY / "dvc.yaml"):
        shutil.copy(file, target)

    registered = Registry("valle").download(version, "", Path("registered"))
    # Without the release's own source, which git history holds.
    shutil.copytree(registered, target / "registered", ignore=shutil.ignore_patterns("code"))
    (target / "registered.json").write_text(json.dumps(version.tags, indent=2) + "\n")

    output_of(command("voices", "add", "ana", next(Path("corpus").rglob("*.flac"))))
    shutil.copytree(".valle/voices", target / "voices", ignore=shutil.ignore_patterns(".lock"))

    tuning = {"train.warm_start.from": version.uri, "codec.from": version.uri, "codec.refit": True}
    set_params(tuning | {"model.lora.rank": 2, "train.learning_rate": 0.05})
    run_stages("codec", "hdf5", "train")
    adapter = shutil.copy("artifacts/training/adapter.safetensors", target)
    for name, own in {"said.flac": None, "said_adapted.flac": adapter}.items():
        voice = valle.load(target / "artifacts/model", adapter=own)
        voice.synthesize(TEXT, voice="ana", temperature=0).save(target / name)


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        write(folder)
