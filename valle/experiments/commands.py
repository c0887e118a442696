"""The commands `valle translate` and `valle adapt`."""

import hashlib
import logging
from pathlib import Path
from typing import Annotated

import typer

from valle.cli.options import MODEL, Model, Seed, require_fresh_output
from valle.cli.tasks import Input
from valle.errors import ValleError
from valle.redaction import printable

log = logging.getLogger(__name__)


def translate(
    audio: Input,
    to: Annotated[str, typer.Option(help="A language that the model was trained to say.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The speech. Default: NAME.TO.wav, in this folder."),
    ] = None,
    seed: Seed = None,
    model: Model = MODEL,
) -> None:
    """Translate speech: write the text, in a .txt beside the output, and say it."""
    from valle.audio.clip import file_content, file_format
    from valle.audio.io import read_album_tag
    from valle.text.languages import canonical_language, language_from_tag

    canonical_language(language := language_from_tag(to))  # before it becomes part of a name
    require_fresh_output(output := output or Path(f"{audio.stem}.{to}.wav"), audio)
    if (text := output.with_suffix(".txt")).exists() and read_album_tag(output) != _mark(
        text.read_bytes()
    ):
        raise ValleError(f"{text} exists, and would be lost. Move it, or name another output.")
    from valle.api import load
    from valle.storage.files import write_bytes

    done = load(model).run("translate", audio, language, seed)
    if done.fault:
        log.warning("The model %s.", done.fault)
    written = f"{done.text}\n".encode()
    write_bytes(output, file_content(done.audio, file_format(output), _mark(written)))
    write_bytes(text, written)
    print(printable(done.text))
    log.info("Wrote %s (%.1f s) and %s.", output, done.audio.duration, text)


def _mark(text: bytes) -> str:
    """The speech carries it, which shows that the text beside it is valle's too."""
    return hashlib.sha256(text).hexdigest()[:24]


def adapt(
    audio: Input,
    output: Annotated[Path, typer.Option("--output", "-o", help="A .safetensors file.")],
    model: Model = MODEL,
) -> None:
    """Generate an adapter from a few seconds of a voice, which then needs no prompt."""
    if output.suffix != ".safetensors" or output.with_name("bundle.json").exists():
        raise ValleError(f"{output}: name a .safetensors file, outside the folder of any model.")
    from valle.adapter import read_adapter, write_adapter
    from valle.addresses import fetch
    from valle.bundle import load_bundle
    from valle.codec.config import FOLDER_IN_BUNDLE
    from valle.experiments.hypernet.adapters import with_generated_adapter
    from valle.hardware import best_device
    from valle.infer.prompts import read_prompt

    if output.exists():
        try:
            read_adapter(output)
        except ValleError as error:
            raise ValleError(f"{output} exists, and is no adapter. Name another output.") from error
    reference, folder = read_prompt(audio), fetch(model)
    own = with_generated_adapter(load_bundle(folder, best_device()), reference, str(audio))
    codec = folder / FOLDER_IN_BUNDLE
    write_adapter(output, own.description, own.model, codec, own.fingerprint, own.card)
    print(printable(str(output)))
