"""The commands that dvc.yaml calls, and `valle signal` for a running training."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import typer

from valle.cli.options import MODEL, Language, Model, Settings, named_values, require_fresh_output
from valle.errors import ValleError
from valle.evaluate.choices import Protocol

SUMMARIES = {
    "fingerprint": "hash the corpus and the installed code.",
    "metadata": "check the corpus, read its texts and split it.",
    "align": "find how long each symbol lasts, if the model needs that.",
    "hdf5": "encode the recordings into HDF5 shards.",
    "augment": "encode the noisy and mixed speech that train.tasks needs.",
    "train": "train the model and write its bundle.",
}

_ROUND_TRIP = Path("artifacts/round_trip.wav")

_DONE = {
    "save": "Saved.",
    "evaluate": "Evaluated. The scores are in the job's log and in MLflow.",
    "stop": "The training has ended. `dvc repro` goes on from its last checkpoint.",
}


def command_for(stage: str) -> Callable[[], None]:
    def command() -> None:
        from valle.train.distributed.process import stop_with_parent

        stop_with_parent()
        if stage == "train":
            _train()
        else:
            _run(stage)

    return command


def _train() -> None:
    """Launch the ranks, or be one."""
    from valle.params import read_params
    from valle.train.distributed.launcher import exit_finished_rank, exit_rank, launch
    from valle.train.distributed.process import rank_from_env

    if rank_from_env() is None:
        config = read_params().train
        launch(config.processes, config.nodes)
        from valle.ops.cleanup import prune

        return prune()
    try:
        _run("train")
    except (ValleError, OSError) as error:
        exit_rank(error)
    import torch.distributed as dist

    if dist.is_initialized():
        exit_finished_rank()


def _run(stage: str) -> None:
    from valle.allocator import keep_freed_memory
    from valle.pipeline.runner import run_stage

    keep_freed_memory()
    run_stage(stage)


def codec(
    recording: Annotated[
        Path | None,
        typer.Option("--try", metavar="FILE", help="Only encode and decode this, to listen to."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help=f"For --try. Default: {_ROUND_TRIP}.")
    ] = None,
) -> None:
    """DVC stage: train or fetch the audio codec."""
    if recording is None:
        if output is not None:
            raise ValleError("--output is where --try writes. Give --try FILE too.")
        return command_for("codec")()
    require_fresh_output(output := output or _ROUND_TRIP, recording)
    from valle.pipeline.round_trip import write_round_trip

    print(write_round_trip(recording, output))


def evaluate(
    test_set: Annotated[
        Path | None,
        typer.Option("--list", help="A Seed-TTS-eval list, or a folder of LibriSpeech."),
    ] = None,
    protocol: Annotated[Protocol | None, typer.Option(help="Needed for LibriSpeech.")] = None,
    model: Model = MODEL,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Default: artifacts/protocols/NAME.")
    ] = None,
    language: Language = None,
    sentences: Annotated[int | None, typer.Option(min=1, help="Default: all.")] = None,
    recogniser: Annotated[str | None, typer.Option(help="As evaluate.recogniser.")] = None,
    speaker_judge: Annotated[str | None, typer.Option(help="As evaluate.speaker_judge.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="As evaluate.seed.")] = None,
    settings: Settings = None,
) -> None:
    """DVC stage: speak held-out sentences and score them. With --list, those of a test set."""
    given = {"sentences": sentences, "recogniser": recogniser, "speaker_judge": speaker_judge}
    if test_set is None:
        options = (protocol, output, language, seed, settings or None, *given.values())
        if model != MODEL or any(option is not None for option in options):
            raise ValleError("Options need --list. The DVC stage takes its own from params.yaml.")
        return command_for("evaluate")()
    from valle.allocator import keep_freed_memory
    from valle.evaluate.report import summary_lines
    from valle.pipeline.list_evaluation import list_evaluation_config, run_list_evaluation

    keep_freed_memory()
    config = list_evaluation_config(named_values(settings), seed=seed, **given)
    name = f"{test_set.absolute().parent.name}-{test_set.stem}-{protocol or Protocol.SEED}"
    output = output or Path("artifacts/protocols", name)
    metrics = run_list_evaluation(model, test_set, protocol, language, config, output).metrics
    print(*summary_lines(metrics), f"Report: {output / 'report.html'}", sep="\n")


def signal(
    request: Annotated[
        Literal["save", "evaluate", "stop"], typer.Argument(metavar="save|evaluate|stop")
    ],
    run: Annotated[str | None, typer.Option(help="The run's key, if several are training.")] = None,
) -> None:
    """Ask a running training to save, to evaluate, or to save and stop. Waits until it has."""
    from valle.train.distributed.control import ControlRequest, find_running_job

    find_running_job(run).ask(ControlRequest(request))
    print(_DONE[request])
