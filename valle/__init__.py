"""Voice-cloning text to speech. What `__all__` lists is public; the rest is internal."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from valle.errors import ValleError

if TYPE_CHECKING:
    from valle.api import load
    from valle.audio.clip import Audio
    from valle.infer.voice import Voice

__version__ = "0.2.0.dev0"
__all__ = ["Audio", "ValleError", "Voice", "__version__", "load"]

# Imported on first use, so that the command line starts without torch.
_HOMES = {"Audio": "valle.audio.clip", "Voice": "valle.infer.voice", "load": "valle.api"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'valle' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
