"""Commands for synthesis: say, phonemes and voices."""

import logging
import os
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from valle.cli.options import (
    MODEL,
    Adapter,
    AnyModel,
    Int8,
    Language,
    LexiconFile,
    Seed,
    Settings,
    named_values,
    require_fresh_output,
    typed_text,
)
from valle.errors import ValleError
from valle.redaction import printable

if TYPE_CHECKING:
    from valle.infer.audiobook import Destination
    from valle.infer.synthesizer import SynthesisOptions, Synthesizer
    from valle.text.config import FrontendSpec
    from valle.text.symbols import Inventory

log = logging.getLogger(__name__)


_LONGEST_TEXT = 1 << 20  # characters: about 20 hours of speech

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Keep prompts under names.")

Name = Annotated[str, typer.Argument(metavar="NAME")]


def say(
    text: Annotated[
        str | None,
        typer.Argument(
            metavar="[TEXT]",
            callback=typed_text,
            help="Text, Markdown or SSML; - reads standard input.",
        ),
    ] = None,
    file: Annotated[
        Path | None, typer.Option(help="Narrate a text, Markdown or EPUB file.")
    ] = None,
    batch: Annotated[Path | None, typer.Option(help="Say each row of this CSV table.")] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            help="A .wav, .flac, .ogg, .mp3 or .m4b; or a folder for chapters or for --batch.",
        ),
    ] = None,
    prompt: Annotated[Path | None, typer.Option(help="A few seconds of the voice to use.")] = None,
    prompt_text: Annotated[
        str | None, typer.Option(callback=typed_text, help="What the prompt says.")
    ] = None,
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
        str | None, typer.Option(help="For --best-of and --check. Default: openai/whisper-base.")
    ] = None,
    int8: Int8 = False,
    lexicon: LexiconFile = None,
    pauses: Annotated[
        list[str] | None,
        typer.Option(
            "--pause",
            metavar="KIND=SECONDS",
            help="After a sentence, item, paragraph, heading or scene. May be repeated.",
        ),
    ] = None,
    loudness: Annotated[float | None, typer.Option(metavar="LUFS", help="Such as -16.")] = None,
    sample_rate: Annotated[
        int | None, typer.Option(metavar="HZ", help="Default: the codec's.")
    ] = None,
    subtitles: Annotated[Path | None, typer.Option(help="Also write a .srt or .vtt file.")] = None,
    chapter_format: Annotated[
        Literal["mp3", "wav", "flac", "ogg"] | None,
        typer.Option("--format", help="Of the chapters in a folder. Default: mp3."),
    ] = None,
    preset: Annotated[
        Literal["acx"] | None,
        typer.Option(help="acx: the loudness, peaks and MP3s that ACX takes."),
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Transcribe each sentence, and retake the bad ones.")
    ] = False,
    retakes: Annotated[
        list[str] | None,
        typer.Option(
            "--retake", metavar="WORDS", help="Speak the sentences with these words again."
        ),
    ] = None,
) -> None:
    """Say a text, or narrate a book, in the voice of a prompt, a named voice or the model's own."""
    from valle.infer.config import sampling_of

    # Check the arguments before the model is loaded.
    if sum(source is not None for source in (text, file, batch)) > 1:
        raise ValleError("Give only one of TEXT, --file and --batch.")
    if recogniser is not None and best_of == 1 and not check:
        raise ValleError("--recogniser does nothing without --best-of or --check. Leave it out.")
    if batch is not None and (subtitles or chapter_format or preset or check or retakes):
        raise ValleError("--batch takes no --subtitles, --format, --preset, --check or --retake.")
    if retakes and not (file or check):
        raise ValleError("--retake is for the kept takes of --file or --check. Try another --seed.")
    given = {} if temperature is None else {"temperature": temperature}
    sampling = sampling_of(given | named_values(settings))
    if batch is None:
        if output is None:
            raise ValleError("Name the file to write, as in -o out.wav.")
        chapter_format = _chapter_format(output, prompt, file, chapter_format, preset)
        text = _text_of(text) if file is None else None
    if preset and (loudness, sample_rate) != (None, None):
        raise ValleError("--preset acx sets the loudness and the sample rate. Leave those out.")

    from valle.api import load_synthesizer
    from valle.infer.audiobook import ACX_LOUDNESS, ACX_RATE, Destination
    from valle.infer.subtitles import require_replaceable_subtitles, subtitle_format
    from valle.infer.synthesizer import SynthesisOptions, control_options
    from valle.infer.table import read_table, speak_table

    levels = (ACX_LOUDNESS, ACX_RATE) if preset else (loudness, sample_rate)
    options = SynthesisOptions(
        *(prompt, prompt_text, voice, language, seed, context, best_of),
        *(recogniser or SynthesisOptions.recogniser, sampling, tone),
        *control_options(lexicon, named_values(pauses, "--pause"), *levels),
    )
    if batch is not None:
        rows = read_table(batch, output or batch.parent, options)
        written = speak_table(load_synthesizer(model, int8, adapter), rows)
        return print(f"Wrote {written} files; {len(rows) - written} were done before.")
    assert output is not None
    if subtitles:
        (subtitle_format if chapter_format else require_replaceable_subtitles)(subtitles)
    destination = Destination(output, chapter_format, subtitles, preset is not None)
    synthesizer = load_synthesizer(model, int8, adapter)
    print(
        printable(
            "\n".join(_speak(synthesizer, options, text, file, destination, check, retakes or []))
        )
    )


def _chapter_format(
    output: Path, prompt: Path | None, file: Path | None, given: str | None, preset: str | None
) -> Any:
    """None unless the output is a folder for chapters."""
    from valle.audio.io import require_replaceable

    if output.is_dir() or (file and not output.suffix[1:2].isalpha()):
        if file is None or output.is_file():
            raise ValleError(f"{output}: name an audio file, or with --file a folder for chapters.")
        if preset and given not in (None, "mp3"):
            raise ValleError("--preset acx writes MP3. Leave out --format.")
        return given or "mp3"
    if given:
        raise ValleError("--format is for a folder of chapters. A file's name gives its format.")
    if preset and (file is None or output.suffix):
        raise ValleError(
            "--preset acx writes a file for each chapter. Give --file, and a folder as -o."
        )
    if output.suffix.lower() == ".m4a":
        raise ValleError(f"{output}: valle writes AAC as an audiobook. End the name in .m4b.")
    if output.suffix.lower() == ".m4b":
        require_replaceable(output)
    else:
        require_fresh_output(output, prompt, role="the prompt")
    return None


def _speak(
    synthesizer: "Synthesizer",
    options: "SynthesisOptions",
    text: str | None,
    file: Path | None,
    to: "Destination",
    check: bool,
    retakes: list[str],
) -> list[str]:
    """Return the lines to print. Only a file's takes, and checked ones, are kept."""
    from valle.audio.clip import NO_WORD_TIMES
    from valle.infer.audiobook import narrate
    from valle.infer.narration import Narrator
    from valle.storage.cache import Cache
    from valle.text.books import book_of, read_book

    description = synthesizer.bundle.description
    if to.subtitles and not description.model.is_aligned:
        raise ValleError(NO_WORD_TIMES)
    language = description.text.language_for(options.language)
    book = read_book(file, language) if file else book_of(text or "", language)
    rate = options.output.sample_rate or synthesizer.bundle.codec.sample_rate
    with Cache("takes") if file or check else nullcontext() as cache:
        narrator = Narrator(synthesizer, options, cache, check, retakes)
        return narrate(narrator, book, to, rate)


def phonemes(
    text: Annotated[
        str,
        typer.Argument(
            metavar="TEXT", callback=typed_text, help="The text; - reads standard input."
        ),
    ],
    language: Annotated[
        str | None, typer.Option(help="Default: the model's commonest, or else en-us.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help=f"A folder or a URI. Default: {MODEL}, if it exists.")
    ] = None,
    lexicon: LexiconFile = None,
) -> None:
    """Show how a text will be read: the normalised text, then its symbols on the last line."""
    from valle.text.chunks import known_symbols
    from valle.text.frontend import TextFrontend
    from valle.text.languages import canonical_language
    from valle.text.script import without_ssml

    text = _text_of(text) if text == "-" else text
    if model is not None or Path(MODEL).exists():
        inventory = _inventory_of(model or MODEL)
        frontend, language = TextFrontend(inventory.spelling), inventory.language_for(language)
        frontend = frontend.with_lexicon(lexicon, language) if lexicon else frontend
        symbols = known_symbols(text := without_ssml(text, language), language, frontend, inventory)
    else:
        spec, default_language = _project_text_settings()
        frontend, language = TextFrontend(spec), canonical_language(language or default_language)
        frontend = frontend.with_lexicon(lexicon, language) if lexicon else frontend
        if not (symbols := frontend.symbols(text := without_ssml(text, language), language)):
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


def _text_of(text: str | None) -> str:
    from valle.storage.text_files import decode_text

    if text is not None and text != "-":
        if os.path.isfile(text):  # noqa: PTH113 - a text may be too long for a name
            log.warning("The text is a file's name. To say what the file holds, use --file.")
        return text
    if text is None and sys.stdin.isatty():
        raise ValleError("Give a text, --file, --batch, or - for standard input.")
    content = sys.stdin.buffer.read(4 * _LONGEST_TEXT + 1)
    if len(content) > 4 * _LONGEST_TEXT:
        raise ValleError("Standard input: over 4 MiB of text. Split it.")
    return decode_text(content, "Standard input")


@app.command()
def add(
    name: Name,
    recording: Annotated[Path, typer.Argument(metavar="REF", help="A few seconds of the voice.")],
    text: Annotated[
        str | None, typer.Option(callback=typed_text, help="What the recording says.")
    ] = None,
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
