"""Commands for synthesis: say, phonemes and voices."""

import logging
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from valle.cli.options import (
    MODEL,
    Adapter,
    AnyModel,
    Int8,
    Language,
    Seed,
    Settings,
    named_values,
    require_fresh_output,
)
from valle.errors import ValleError
from valle.redaction import printable

if TYPE_CHECKING:
    from valle.text.config import FrontendSpec
    from valle.text.symbols import Inventory

log = logging.getLogger(__name__)


_LONGEST_TEXT = 1 << 20  # characters: about 20 hours of speech

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Keep prompts under names.")

Name = Annotated[str, typer.Argument(metavar="NAME")]


def say(
    text: Annotated[
        str | None, typer.Argument(metavar="[TEXT]", help="What to say; - reads standard input.")
    ] = None,
    file: Annotated[Path | None, typer.Option(help="Say this text file.")] = None,
    batch: Annotated[Path | None, typer.Option(help="Say each row of this CSV table.")] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A .wav, .flac, .ogg or .mp3; for --batch, a folder."),
    ] = None,
    prompt: Annotated[Path | None, typer.Option(help="A few seconds of the voice to use.")] = None,
    prompt_text: Annotated[str | None, typer.Option(help="What the prompt says.")] = None,
    voice: Annotated[str | None, typer.Option(help="One of `valle voices list`.")] = None,
    language: Language = None,
    tone: Annotated[str | None, typer.Option(help="One of the corpus's tone labels.")] = None,
    model: AnyModel = None,
    adapter: Adapter = None,
    seed: Seed = None,
    temperature: Annotated[float | None, typer.Option(help="0 takes the likeliest code.")] = None,
    settings: Settings = None,
    context: Annotated[
        bool, typer.Option("--context", help="Let the end of each sentence prompt the next.")
    ] = False,
    best_of: Annotated[
        int, typer.Option(help="Generate this many, and keep the most accurate.")
    ] = 1,
    recogniser: Annotated[
        str | None, typer.Option(help="For --best-of. Default: openai/whisper-base.")
    ] = None,
    int8: Int8 = False,
) -> None:
    """Say a text in the voice of a prompt, a named voice, or the model's own."""
    from valle.infer.config import sampling_of

    # Check the arguments before the model is loaded.
    if sum(source is not None for source in (text, file, batch)) > 1:
        raise ValleError("Give only one of TEXT, --file and --batch.")
    if batch is None and output is None:
        raise ValleError("Name the file to write, as in -o out.wav.")
    if recogniser is not None and best_of == 1:
        raise ValleError("--recogniser does nothing without --best-of. Give both, or neither.")
    given = {} if temperature is None else {"temperature": temperature}
    sampling = sampling_of(given | named_values(settings))
    if batch is None and output is not None:
        require_fresh_output(output, prompt, role="the prompt")
        text = _text_of(text, file)

    from valle.api import load_synthesizer
    from valle.infer.long_text import joined
    from valle.infer.synthesizer import SynthesisOptions
    from valle.infer.table import read_table, speak_table

    options = SynthesisOptions(
        prompt,
        prompt_text,
        voice,
        language,
        seed,
        context,
        best_of,
        recogniser or SynthesisOptions.recogniser,
        sampling,
        tone,
    )
    rows = [] if batch is None else read_table(batch, output or batch.parent, options)
    synthesizer = load_synthesizer(model, int8, adapter)
    if batch is not None:
        written = speak_table(synthesizer, rows)
        print(f"Wrote {written} files; {len(rows) - written} were done before.")
    elif output is not None and text is not None:
        audio = joined(list(synthesizer.speak(synthesizer.begin([text], options))))
        audio.save(output)
        print(printable(f"{output} ({audio.duration:.1f} s)"))


def phonemes(
    text: Annotated[str, typer.Argument(metavar="TEXT", help="The text; - reads standard input.")],
    language: Annotated[
        str | None, typer.Option(help="Default: the model's commonest, or else en-us.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help=f"A folder or a URI. Default: {MODEL}, if it exists.")
    ] = None,
) -> None:
    """Show how a text will be read: the normalised text, then its symbols on the last line."""
    from valle.text.chunks import known_symbols
    from valle.text.frontend import TextFrontend
    from valle.text.languages import canonical_language

    text = _text_of(text, None) if text == "-" else text
    if model is not None or Path(MODEL).exists():
        inventory = _inventory_of(model or MODEL)
        frontend, language = TextFrontend(inventory.spelling), inventory.language_for(language)
        symbols = known_symbols(text, language, frontend, inventory)
    else:
        spec, default_language = _project_text_settings()
        frontend, language = TextFrontend(spec), canonical_language(language or default_language)
        if not (symbols := frontend.symbols(text, language)):
            raise ValleError(f"{text!r} holds nothing to say. Give at least one word.")
    print(printable(f"{frontend.normalised(text, language)}\n{' '.join(symbols)}"))


def _inventory_of(model: str) -> "Inventory":
    """Read it from the bundle's header, since `valle.bundle` imports torch."""
    from valle.addresses import fetch
    from valle.storage.checksums import open_checksummed
    from valle.text.symbols import Inventory

    if not ((folder := fetch(model)) / "bundle.json").is_file():
        raise ValleError(f"{folder}: no model there. Name a model's folder or URI with --model.")
    return Inventory(**open_checksummed("bundle", folder, check_files=False)["text"])


def _project_text_settings() -> "tuple[FrontendSpec, str]":
    """Return the settings and the language of params.yaml, or the defaults outside a project."""
    from valle.corpus.config import AUTO
    from valle.params import PARAMS_FILE, Params, read_params
    from valle.pipeline.text_settings import load_project_spelling

    params = read_params() if PARAMS_FILE.is_file() else Params()
    language = params.corpus.language
    return load_project_spelling(params.text), "en-us" if language == AUTO else language


def _text_of(text: str | None, file: Path | None) -> str:
    from valle.storage.text_files import read_text

    if file is not None:
        return read_text(file, _LONGEST_TEXT)
    if text is not None and text != "-":
        if os.path.isfile(text):  # noqa: PTH113 - a text may be too long for a name
            log.warning("The text is a file's name. To say what the file holds, use --file.")
        return text
    if text is None and sys.stdin.isatty():
        raise ValleError("Give a text, --file, --batch, or - for standard input.")
    content = sys.stdin.buffer.read(4 * _LONGEST_TEXT + 1)
    if len(content) > 4 * _LONGEST_TEXT:
        raise ValleError("Standard input: over 4 MiB of text. Split it.")
    try:
        return content.decode("utf-8-sig")
    except UnicodeError as error:
        raise ValleError("Standard input: not UTF-8. Convert it, as iconv does.") from error


@app.command()
def add(
    name: Name,
    recording: Annotated[Path, typer.Argument(metavar="REF", help="A few seconds of the voice.")],
    text: Annotated[str | None, typer.Option(help="What the recording says.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="If the name is taken.")] = False,
) -> None:
    """Keep a copy of a recording, for `valle say --voice` and the server."""
    from valle.infer.prompts import read_prompt
    from valle.infer.voices import add_voice

    voice = add_voice(name, read_prompt(recording), text, str(recording), replace)
    print(f"Added {name} ({voice.seconds:.1f} s).")


@app.command("list")
def list_all() -> None:
    """List the voices."""
    from valle.infer.voices import list_voices

    rows = [f"{v.name:24} {v.seconds:5.1f} s  {v.text or ''}".rstrip() for v in list_voices()]
    print(printable("\n".join(rows) or "No voices yet. `valle voices add NAME REF` adds one."))


@app.command()
def remove(name: Name) -> None:
    """Delete a voice, and valle's copy of its recording."""
    from valle.infer.voices import remove_voice

    remove_voice(name)
    print(f"Removed {name}.")
