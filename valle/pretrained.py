"""Loading published models from the Hugging Face hub, or from a folder."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from valle.errors import ValleError, first_line

_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin", "model.safetensors.index.json")


class UnavailableModelError(ValleError):
    """A pretrained model that cannot be downloaded or read."""

    def __init__(self, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.cause = cause


def load_pretrained(class_name: str, name: str, **options: Any) -> Any:
    """Call `transformers.<class_name>.from_pretrained` for a hub name or a folder."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        return getattr(transformers, class_name).from_pretrained(name, **options)
    except Exception as error:  # the hub, its HTTP client and each file reader raise their own
        raise _unavailable(name, first_line(error)) from error


def load_pretrained_model(class_name: str, name: str, **options: Any) -> Any:
    """Load weights, and refuse a model that transformers would fill with random ones."""
    model, report = load_pretrained(class_name, name, output_loading_info=True, **options)
    if report["missing_keys"]:
        raise UnavailableModelError(
            f"{name} lacks {len(report['missing_keys'])} of the weights of a {class_name}. "
            "Name a model of that kind."
        )
    return model.eval()


def load_pretrained_tensors(name: str) -> dict[str, Any]:
    """The weights of a model for which transformers has no class."""
    import torch
    from safetensors.torch import load_file
    from transformers.utils import cached_file

    try:
        for file in _WEIGHT_FILES[:2]:
            if path := cached_file(name, file, _raise_exceptions_for_missing_entries=False):
                is_safe = file.endswith(".safetensors")
                return dict(
                    load_file(path) if is_safe else torch.load(path, "cpu", weights_only=True)
                )
    except Exception as error:  # as above
        raise _unavailable(name, first_line(error)) from error
    raise _unavailable(name, "it holds no weights")


def locate_files(name: str, revision: str | None, files: Iterable[str]) -> Path:
    """The folder that holds those files: `name` itself, or the hub's cache of that revision."""
    import huggingface_hub as hub  # transformers would take seconds to import

    if Path(name).is_dir():
        if missing := [file for file in files if not Path(name, file).is_file()]:
            raise _unavailable(name, f"it has no {missing[0]}")
        return Path(name)
    try:
        paths = [hub.hf_hub_download(name, file, revision=revision) for file in files]
        return Path(paths[0]).parent
    except Exception as error:  # as above
        raise _unavailable(name, first_line(error)) from error


def locate_weights(name: str) -> str:
    """Describe where the model's weights are, without downloading them."""
    import huggingface_hub as hub

    if any(Path(name, file).is_file() for file in _WEIGHT_FILES):
        return f"{name}: a local folder"
    cause = "the folder holds no weights"
    for file in () if Path(name).is_dir() else _WEIGHT_FILES:
        try:
            if isinstance(hub.try_to_load_from_cache(name, file), str):
                return f"{name}: downloaded"
            hub.get_hf_file_metadata(hub.hf_hub_url(name, file), timeout=10)
        except Exception as error:  # as above
            cause = first_line(error)
            if not isinstance(error, hub.errors.EntryNotFoundError):
                break
        else:
            return f"{name}: can be downloaded"
    raise _unavailable(name, cause)


def _unavailable(name: str, cause: str) -> UnavailableModelError:
    return UnavailableModelError(
        f"{name} cannot be loaded ({cause}). "
        "Check the name and the connection to huggingface.co, or name a local folder.",
        cause,
    )
