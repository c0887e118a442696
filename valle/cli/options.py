"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

from valle.errors import ValleError

MODEL = "artifacts/model"

Model = Annotated[str, typer.Option(help="A folder, s3://bucket/model or models:/valle@champion.")]
AnyModel = Annotated[
    str | None,
    typer.Option(
        help="A folder, base-en, s3://bucket/model or models:/valle@champion. Default: the "
        "project's, or else base-en."
    ),
]
Adapter = Annotated[str | None, typer.Option(help="From `valle finetune`: a file or models:/ URI.")]
Seed = Annotated[int | None, typer.Option(help="The same seed gives the same speech.")]
Language = Annotated[str | None, typer.Option(help="Default: the model's commonest.")]
LexiconFile = Annotated[
    Path | None, typer.Option(help="A file with a word and its IPA on each line, for names.")
]
Int8 = Annotated[
    bool, typer.Option("--int8", help="Decode on the CPU, faster, from rounded weights.")
]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        "-S",
        metavar="NAME=VALUE",
        help="A setting of decoding, such as top_k=20, guidance=2 or speed=1.2. May be repeated.",
    ),
]


def typed_text(text: str | None) -> str | None:
    """Bytes that the locale cannot read arrive as surrogates, which would not be spoken."""
    try:
        return text and text.encode(errors="surrogateescape").decode()
    except UnicodeError:
        raise ValleError(
            f"The text {text!a:.60} is not UTF-8. Use UTF-8, or name its encoding in LANG."
        ) from None


def require_fresh_output(output: Path, *inputs: Path | None, role: str = "an input") -> None:
    from valle.audio.clip import file_format
    from valle.audio.io import require_replaceable

    file_format(output)
    if output.exists() and any(x is not None and x.exists() and x.samefile(output) for x in inputs):
        raise ValleError(f"{output} is {role}, and would be lost. Name another output.")
    require_replaceable(output)


def named_values(settings: list[str] | None, option: str = "--set") -> dict[str, object]:
    if malformed := [setting for setting in settings or [] if "=" not in setting]:
        raise ValleError(f"{option} {malformed[0]} has no value. Write it as NAME=VALUE.")
    parts = (setting.partition("=") for setting in settings or [])
    return {name.strip().replace("-", "_"): value for name, _, value in parts}
