"""The presets. Each is a params.yaml: one of its own, or the GPU one at four sizes."""

from enum import StrEnum
from pathlib import Path

_HERE = Path(__file__).resolve().parent


class Preset(StrEnum):
    VOICE = "voice"
    DEMO = "demo"
    QUARTER = "quarter"
    HALF = "half"
    FULL = "full"
    DOUBLE = "double"
    TRANSLATION = "translation"
    ADAPTERS = "adapters"


# width, heads, layers, learning rate
SIZES = {
    Preset.QUARTER: (256, 4, 12, 1e-3),
    Preset.HALF: (512, 8, 12, 6e-4),
    Preset.FULL: (1024, 16, 12, 4e-4),
    Preset.DOUBLE: (1024, 16, 24, 3e-4),
}


def template(name: str) -> Path:
    """A wheel carries the repository's root files; an editable install finds them in place."""
    carried = _HERE / "template" / name
    return carried if carried.is_file() else _HERE.parent.parent / name


def params_file(preset: Preset) -> Path:
    return _HERE / f"{'gpu' if preset in SIZES else preset}_params.yaml"


def params_text(preset: Preset, corpus: str) -> str:
    from valle.storage.text_files import as_yaml, read_yaml  # not for `valle --help`

    document = read_yaml(params_file(preset))
    document["corpus"]["path"] = corpus
    if preset in SIZES:
        width, heads, layers, rate = SIZES[preset]
        document["model"].update(width=width, heads=heads, layers=layers)
        document["train"]["learning_rate"] = rate
    return as_yaml(document)
