"""TensorBoard and Weights & Biases, which get the curves and the spoken samples."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from valle.audio.io import read_audio
from valle.errors import ValleError, first_line
from valle.extras import import_extra
from valle.redaction import redact
from valle.storage.state import state_folder

# It would send the uncommitted diff, the git remote's URL, the command line and conda's channels.
_ONLY_WHAT_IS_LOGGED = {
    "console": "off",
    "disable_code": True,
    "disable_git": True,
    "save_code": False,
    "x_disable_meta": True,
    "x_save_requirements": False,
}


class _BaseLogger:
    def __enter__(self) -> Self:
        return self

    def log_folder(self, folder: Path, name: str) -> None:
        """Checkpoints go to MLflow alone."""


class TensorBoardLogger(_BaseLogger):
    def __init__(self, name: str, first_step: int) -> None:
        import_extra("tensorboard")
        from torch.utils.tensorboard.writer import SummaryWriter

        # Steps that an earlier attempt logged after the checkpoint are about to be repeated.
        folder = state_folder() / "tensorboard" / name
        self._writer = SummaryWriter(str(folder), purge_step=first_step + 1, flush_secs=10)

    def log_metrics(self, values: Mapping[str, float], step: int) -> None:
        for name, value in values.items():
            self._writer.add_scalar(name, value, step)

    def log_samples(self, folder: Path, step: int) -> None:
        for file in folder.glob("*.wav"):
            audio = read_audio(file)
            self._writer.add_audio(f"sample_{file.stem}", audio.samples, step, audio.sample_rate)

    def __exit__(self, *_: object) -> None:
        self._writer.close()


class WandbLogger(_BaseLogger):
    def __init__(self, name: str, params: Mapping[str, object]) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        os.environ.setdefault("WANDB_SILENT", "true")
        self._wandb = import_extra("wandb")
        try:
            self._run = self._wandb.init(
                project=os.environ.get("WANDB_PROJECT", "valle"),
                dir=os.environ.get("WANDB_DIR", state_folder()),
                id=name,
                resume="allow",
                config={key: _masked(value) for key, value in params.items()},
                allow_val_change=True,
                settings=_ONLY_WHAT_IS_LOGGED,
            )
        except self._wandb.Error as error:
            raise ValleError(
                f"Weights & Biases cannot start ({first_line(error)}). Run `wandb login`, set "
                "WANDB_MODE=offline, or turn monitor.wandb off."
            ) from error
        self._run.define_metric("*", step_metric="step")  # its own step could not go back

    def log_metrics(self, values: Mapping[str, float], step: int) -> None:
        self._run.log({**values, "step": step})

    def log_samples(self, folder: Path, step: int) -> None:
        clips = {f"sample_{f.stem}": self._wandb.Audio(str(f)) for f in folder.glob("*.wav")}
        self._run.log(clips | {"step": step})

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._run.finish(exit_code=0 if kind is None else 1)


def _masked(value: object) -> object:
    return value if (text := redact(str(value))) == str(value) else text
