"""`valle doctor`: find in seconds what would otherwise fail hours into a run."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from importlib import metadata

from valle.addresses import is_folder, pin
from valle.corpus.config import AUTO, CorpusConfig
from valle.errors import ValleError, explain, first_line
from valle.evaluate.config import RESEMBLYZER, SPECTRAL
from valle.extras import import_extra
from valle.judge.asr import PLUGIN, find_plugin
from valle.params import MODEL_ADDRESSES, PARAMS_FILE, Params, read_params
from valle.pretrained import locate_weights
from valle.redaction import redact
from valle.storage.checkpoint_store import STORE
from valle.storage.s3 import S3Prefix, is_s3
from valle.storage.state import state_folder
from valle.task import tasks_named
from valle.tracking.store import configure_mlflow, probe

_MIN_FREE_GB = 2


class CheckStatus(StrEnum):
    OK = "ok"
    WARNING = "warning"  # `dvc repro` runs, with less
    FAULT = "FAULT"


@dataclass(frozen=True)
class CheckResult:
    status: CheckStatus
    subject: str
    detail: str


def run_checks() -> Iterator[CheckResult]:
    configure_mlflow()
    params = Params()
    if PARAMS_FILE.exists():
        try:
            params = read_params()
            yield CheckResult(CheckStatus.OK, "params", str(PARAMS_FILE))
        except ValleError as error:
            yield CheckResult(
                CheckStatus.FAULT, "params", f"{error} The rest is checked for the defaults."
            )
    yield from (
        CheckResult(CheckStatus.WARNING, "params", message) for message in params.train.warnings()
    )
    for subject, check, severity in _checks(params):
        try:
            yield CheckResult(CheckStatus.OK, subject, check())
        except (ValleError, OSError) as error:
            yield CheckResult(severity, subject, explain(error))
        except Exception as error:  # a broken installation can raise anything
            yield CheckResult(severity, subject, f"{first_line(error)}. Install it again.")


def _checks(params: Params) -> Iterator[tuple[str, Callable[[], str], CheckStatus]]:
    """Each check returns a description of what it found, or raises."""
    train, monitor, fault, warning = (
        params.train,
        params.monitor,
        CheckStatus.FAULT,
        CheckStatus.WARNING,
    )
    for command in ("valle", "dvc", "git"):
        yield command, partial(_command, command), fault
    yield "eSpeak NG", partial(_espeak, params.corpus), fault
    yield "devices", partial(_devices, train.processes), fault
    yield "DeepSpeed", _deepspeed, fault if train.engine == "deepspeed" else warning
    yield "compiler", _compiler, warning
    extras = {
        "prodigyopt": train.optimizer == "prodigy",
        "schedulefree": train.optimizer == "schedule_free",
        "bitsandbytes": train.optimizer == "adamw_8bit",
        **{
            name: True
            for task in tasks_named(train.tasks.trained()).values()
            for name in task.requires
        },
        "sentencepiece": params.text.symbols == "tokenizer" and params.text.can_be_written,
        "tensorboard": monitor.tensorboard,
        "wandb": monitor.wandb,
    }
    yield from ((name, partial(_extra, name), fault) for name, used in extras.items() if used)
    yield from (("codec", partial(locate_weights, name), fault) for name in params.codec.models())
    judges = [params.evaluate.recogniser, params.evaluate.speaker_judge]
    for judge in dict.fromkeys(judges + [monitor.recogniser] * bool(monitor.samples)):
        if judge.startswith(PLUGIN):
            yield "judge", partial(_plugin, judge), warning
        elif judge not in (SPECTRAL, RESEMBLYZER):
            yield "judge", partial(locate_weights, judge), warning
    if params.evaluate.speaker_judge == RESEMBLYZER:
        yield "judge", partial(_packaged_judge, RESEMBLYZER), warning
    if params.evaluate.mos_judge:
        yield "judge", partial(_packaged_judge, params.evaluate.mos_judge), warning
    yield "state folder", _state_folder, fault
    yield "MLflow", probe, warning
    for url in (*(corpus.path for corpus in params.corpus.each()), os.environ.get(STORE, "")):
        if is_s3(url):
            yield "S3", partial(_bucket, url), fault
    given = params.flat()
    yield from (
        ("model", partial(pin, given[n]), fault)
        for n in MODEL_ADDRESSES
        if not is_folder(given[n] or "")
    )
    if os.environ.get("PREFECT_API_URL"):
        yield "Prefect", _prefect, warning


def _command(name: str) -> str:
    if (found := shutil.which(name)) is None:
        raise ValleError("Not on the PATH. Install it, or activate valle's environment.")
    return found


def _espeak(corpora: CorpusConfig) -> str:
    from valle.text.frontend import TextFrontend
    from valle.text.languages import canonical_language

    given = (corpus.language for corpus in corpora.each())
    languages = dict.fromkeys(canonical_language("en" if name == AUTO else name) for name in given)
    for language in languages:
        TextFrontend().symbols("1", language)  # which needs an extra in some
    return f"reads {', '.join(languages)}"


def _devices(processes: int | str) -> str:
    import torch

    from valle.hardware import OR_THE_CPU, are_gpus_hidden, best_device, gpu_count, has_native_bf16

    gpus = [torch.cuda.get_device_properties(i) for i in range(gpu_count())]
    if not gpus and shutil.which("nvidia-smi") and not are_gpus_hidden():
        raise ValleError(
            f"There is an NVIDIA driver, and torch {torch.__version__} finds no GPU. Install a "
            f"CUDA build that suits the driver. {OR_THE_CPU}"
        )
    if isinstance(processes, int) and processes > len(gpus) > 0:
        raise ValleError(f"train.processes is {processes}, with {len(gpus)} GPUs. Set it to auto.")
    for number, gpu in enumerate(gpus):  # a build for other cards fails only when it computes
        try:
            torch.ones(2, device=f"cuda:{number}").sum().item()
        except RuntimeError as error:
            raise ValleError(
                f"torch {torch.__version__} cannot compute on {gpu.name} ({first_line(error)}). "
                f"Free it if it is in use, or install a build of torch for it. {OR_THE_CPU}"
            ) from error
    found = ", ".join(f"{gpu.name} ({gpu.total_memory / 1e9:.0f} GB)" for gpu in gpus)
    half = "bf16" if has_native_bf16(best_device()) else "no bf16"
    return f"{found or 'no GPU, so the CPU'}; {half}; torch {torch.__version__}"


def _deepspeed() -> str:
    from valle.train.deepspeed_engine import import_deepspeed

    return str(import_deepspeed().__version__)


def _compiler() -> str:
    import torch

    tools = [os.environ.get("CXX", "c++"), "ninja", *["nvcc"] * torch.cuda.is_available()]
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        raise ValleError(
            f"Missing: {', '.join(missing)}. Training needs none; only DeepSpeed extensions "
            "that train.deepspeed turns on would."
        )
    return ", ".join(tools)


def _extra(package: str) -> str:
    import_extra(package)
    return metadata.version(package)


def _plugin(name: str) -> str:
    return f"{name}: {find_plugin(name).value}"


def _packaged_judge(name: str) -> str:
    """Download the judge now, since it is small."""
    from valle.judge import mos, speaker

    (speaker.GE2E_WEIGHTS if name == RESEMBLYZER else mos.WEIGHTS).load()
    return f"{name}: downloaded"


def _bucket(url: str) -> str:
    (prefix := S3Prefix(url)).is_object()
    return f"{prefix.url} can be listed"


def _prefect() -> str:
    with import_extra("prefect").get_client(sync_client=True) as client:
        if client.api_healthcheck():
            raise ValleError("It does not answer. Check PREFECT_API_URL, or run `valle up`.")
        return redact(str(client.api_url))


def _state_folder() -> str:
    folder = state_folder()
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    with tempfile.TemporaryFile(dir=nearest):
        free = shutil.disk_usage(nearest).free / 1e9
    if free < _MIN_FREE_GB:
        raise ValleError(f"{folder}: {free:.1f} GB free. Make room, or set VALLE_STATE_DIR.")
    return f"{folder}, {free:.0f} GB free"
