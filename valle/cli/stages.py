"""The commands that dvc.yaml calls."""

from collections.abc import Callable
from importlib import import_module

SUMMARIES = {
    "fingerprint": "hash the corpus and the installed code.",
    "metadata": "check, phonemise and split the corpus.",
    "codec": "train or fetch the audio codec.",
    "hdf5": "encode the recordings into HDF5 shards.",
    "train": "train the model and write its bundle.",
    "evaluate": "speak held-out sentences and score them.",
}


def command_for(stage: str) -> Callable[[], None]:
    def command() -> None:
        from valle.allocator import keep_freed_memory
        from valle.params import read_params

        params = read_params()
        keep_freed_memory()
        import_module(f"valle.stages.{stage}").run(params)

    return command
