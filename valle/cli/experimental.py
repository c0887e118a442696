"""valle translate, and valle adapt"""

import logging
from pathlib import Path
from typing import Annotated

import typer

from valle.cli.options import MODEL, Model, Seed, require_fresh_output
from valle.cli.tasks import Input
from valle.cli.terminal import printable
from valle.errors import ValleError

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
    from valle.text.languages import canonical_language, of_translation_tag

    canonical_language(language := of_translation_tag(to))  # before it becomes part of a name
    require_fresh_output(output := output or Path(f"{audio.stem}.{to}.wav"), audio)
    if (text := output.with_suffix(".txt")).exists() and text.resolve() == audio.with_suffix(
        ".txt"
    ).resolve():
        raise ValleError(
            f"{text} is the input's transcript, and would be lost. Name another output."
        )
    from valle.api import load_narrator
    from valle.infer.translating import translate
    from valle.storage.atomic import write_text

    done = translate(load_narrator(model, int8=False), audio, language, seed)
    if done.fault:
        log.warning("The model %s.", done.fault)
    done.audio.save(output)
    write_text(text, f"{done.text}\n")
    print(printable(done.text))
    log.info("Wrote %s (%.1f s) and %s.", output, done.audio.duration, text)


def adapt(
    audio: Input,
    output: Annotated[Path, typer.Option("--output", "-o", help="A .safetensors file.")],
    model: Model = MODEL,
) -> None:
    """Generate an adapter from a few seconds of a voice, which then needs no prompt."""
    if output.suffix != ".safetensors" or output.with_name("bundle.json").exists():
        raise ValleError(f"{output}: name a .safetensors file, outside the folder of any model.")
    from valle.adapter import write_adapter
    from valle.addresses import fetch
    from valle.bundle import load_bundle
    from valle.codec.pinned import FOLDER_IN_BUNDLE
    from valle.hardware import best_device
    from valle.infer.adapting import with_generated_adapter
    from valle.infer.prompts import read_prompt

    reference, folder = read_prompt(audio), fetch(model)
    own = with_generated_adapter(load_bundle(folder, best_device()), reference, str(audio))
    codec = folder / FOLDER_IN_BUNDLE
    write_adapter(output, own.description, own.model, codec, own.fingerprint, own.card)
    print(printable(str(output)))
