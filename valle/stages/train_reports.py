"""Where a training is tracked, and what is recorded of its origin."""

import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from valle import __version__
from valle.params import MODEL_ADDRESSES, Params, read_params
from valle.storage.atomic import write_text
from valle.tracking.boards import TensorBoard, WeightsAndBiases
from valle.tracking.environment import git_commit, git_diff, package_versions
from valle.tracking.run import Run
from valle.tracking.tags import DATASET, TRAINING_TAG
from valle.train.monitor import Reporter
from valle.train.state import RunState
from valle.train.training import Training


@contextmanager
def reporters(
    params: Params, training: Training, state: RunState, resumed: bool
) -> Iterator[tuple[Run, list[Reporter]]]:
    """The MLflow run, and all reporters with it. For the leader alone."""
    name = _run_name(training)
    # The evaluation logs its own params, so that judging anew continues the same run.
    resolved = params.model_copy(update={"train": training.config}).flat()
    resolved = {
        key: value
        for key, value in resolved.items()
        if not key.startswith(("evaluate.", "registry."))
    }
    written = read_params().flat()  # with addresses, and not the folders that they were fetched to
    resolved |= {key: written[key] for key in MODEL_ADDRESSES}
    with ExitStack() as stack:
        run = Run(TRAINING_TAG, name, reuse=resumed, last_step=training.config.steps)
        everyone: list[Reporter] = [stack.enter_context(run)]
        run.log_params(resolved)
        _log_origin(run, training)
        if resumed:
            _log_past(run, training, state)
        if params.monitor.tensorboard:
            everyone.append(stack.enter_context(TensorBoard(name, state.step if resumed else -1)))
        if params.monitor.wandb:
            everyone.append(stack.enter_context(WeightsAndBiases(name, resolved)))
        yield run, everyone


def _run_name(training: Training) -> str:
    """It lies with the checkpoints: whoever resumes them continues their run, and nobody else."""
    file = training.checkpoints.folder / "run"
    if not file.is_file():
        write_text(file, f"{training.key}-{uuid.uuid4().hex[:8]}")
    return file.read_text()


def _log_origin(run: Run, training: Training) -> None:
    commit, diff = git_commit(), git_diff(Params.model_json_schema())
    run.set_tags({DATASET: training.ingredients["the dataset"], "valle.version": __version__})
    if commit:
        run.set_tags(
            {"mlflow.source.git.commit": commit, "valle.git_dirty": str(bool(diff)).lower()}
        )
        run.log_text(diff, "source/dirty.diff")
    run.log_text(package_versions(), "source/packages.txt")


def _log_past(run: Run, training: Training, resumed: RunState) -> None:
    """Send what a killed run, or one whose server was down, did not deliver."""
    for row in resumed.history:
        values = {name: value for name, value in row.items() if name != "step"}
        run.log_metrics(values, int(row["step"]))
    for name, step in (("last", resumed.step), ("best", resumed.best_step())):
        if step is not None and (folder := training.checkpoints.folder_of(step)).is_dir():
            run.log_folder(folder, f"checkpoints/{name}")
