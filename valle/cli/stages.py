"""The commands that dvc.yaml calls."""

from collections.abc import Callable

from valle.errors import ValleError

SUMMARIES = {
    "fingerprint": "hash the corpus and the installed code.",
    "metadata": "check the corpus, read its texts and split it.",
    "align": "find how long each symbol lasts, if the model needs that.",
    "hdf5": "encode the recordings into HDF5 shards.",
    "augment": "encode the noisy and mixed speech that train.tasks needs.",
    "train": "train the model and write its bundle.",
}


def command_for(stage: str) -> Callable[[], None]:
    def command() -> None:
        from valle.job.orphans import stop_with_starter

        stop_with_starter()
        if stage == "train":
            _train()
        else:
            _run(stage)

    return command


def _train() -> None:
    """Launch the ranks, or be one."""
    from valle.job.launch import launch
    from valle.job.seat import given_seat
    from valle.job.supervisor import leave
    from valle.params import read_params

    if given_seat() is None:
        config = read_params().train
        launch(config.processes, config.nodes)
        from valle.operations.pruning import prune

        return prune()
    try:
        _run("train")
    except (ValleError, OSError) as error:
        leave(error)


def _run(stage: str) -> None:
    from valle.allocator import keep_freed_memory
    from valle.stages.running import run_stage

    keep_freed_memory()
    run_stage(stage)
