"""Loading published models through transformers."""

from typing import Any

from valle.errors import ValleError, first_line


class UnavailableModelError(ValleError):
    """A pretrained model that cannot be downloaded or read."""


def load_pretrained(class_name: str, name: str, **options: Any) -> Any:
    """Call `transformers.<class_name>.from_pretrained` for a hub name or a folder."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        return getattr(transformers, class_name).from_pretrained(name, **options)
    except Exception as error:  # the hub, its HTTP client and each file reader raise their own
        raise UnavailableModelError(
            f"{name} cannot be loaded ({first_line(error)}). "
            "Check the name and the connection to huggingface.co, or name a local folder."
        ) from error


def load_pretrained_model(class_name: str, name: str, **options: Any) -> Any:
    """Load weights, and refuse a model that transformers would fill with random ones."""
    model, report = load_pretrained(class_name, name, output_loading_info=True, **options)
    if report["missing_keys"]:
        raise UnavailableModelError(
            f"{name} lacks {len(report['missing_keys'])} of the weights of a {class_name}. "
            "Name a model of that kind."
        )
    return model.eval()
