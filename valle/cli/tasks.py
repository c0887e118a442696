"""The commands of a model's other tasks."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from valle.cli.options import (
    MODEL,
    Adapter,
    Language,
    Model,
    Seed,
    require_fresh_output,
    typed_text,
)
from valle.errors import ValleError
from valle.redaction import printable

if TYPE_CHECKING:
    from valle import Audio, Voice

Input = Annotated[Path, typer.Argument(metavar="AUDIO", help="A recording.")]
Output = Annotated[Path, typer.Option("--output", "-o", help="A .wav, .flac, .ogg or .mp3.")]
Prompt = Annotated[Path | None, typer.Option(help="A few seconds of the voice that is wanted.")]
Named = Annotated[
    str | None, typer.Option(help="In place of --prompt: one of `valle voices list`.")
]


def continuation(
    audio: Input,
    text: Annotated[
        str,
        typer.Argument(metavar="TEXT", callback=typed_text, help="All of it, the start included."),
    ],
    output: Output,
    language: Language = None,
    seed: Seed = None,
    model: Model = MODEL,
    adapter: Adapter = None,
) -> None:
    """Say the rest of an utterance, from its start and its text."""
    require_fresh_output(output, audio)
    _write(
        _voice(model, adapter).continue_speech(audio, text, language=language, seed=seed), output
    )


def denoise(audio: Input, output: Output, model: Model = MODEL, adapter: Adapter = None) -> None:
    """Keep the speech of a recording, without its noise."""
    require_fresh_output(output, audio)
    _write(_voice(model, adapter).denoise(audio), output)


def remove_speech(
    audio: Input, output: Output, model: Model = MODEL, adapter: Adapter = None
) -> None:
    """Keep the noise of a recording, without its speech."""
    require_fresh_output(output, audio)
    _write(_voice(model, adapter).remove_speech(audio), output)


def extract(
    audio: Input,
    output: Output,
    prompt: Prompt = None,
    voice: Named = None,
    model: Model = MODEL,
    adapter: Adapter = None,
) -> None:
    """Keep one of two voices."""
    require_fresh_output(output, audio, prompt)
    _write(_voice(model, adapter).extract(audio, prompt, voice=voice), output)


def convert(
    audio: Input,
    output: Output,
    prompt: Prompt = None,
    voice: Named = None,
    seed: Seed = None,
    model: Model = MODEL,
    adapter: Adapter = None,
) -> None:
    """Say a recording's words in another voice."""
    require_fresh_output(output, audio, prompt)
    _write(_voice(model, adapter).convert(audio, prompt, voice=voice, seed=seed), output)


def edit(
    audio: Input,
    text: Annotated[
        str, typer.Argument(metavar="TEXT", callback=typed_text, help="All that it should say.")
    ],
    output: Output,
    old_text: Annotated[
        str | None, typer.Option(callback=typed_text, help="Default: the model's transcript.")
    ] = None,
    start: Annotated[float | None, typer.Option(help="Of the span, in seconds.")] = None,
    end: Annotated[float | None, typer.Option(help="Default: both are found.")] = None,
    language: Language = None,
    seed: Seed = None,
    model: Model = MODEL,
    adapter: Adapter = None,
) -> None:
    """Replace the words that a changed text changes, and keep the rest."""
    if (start is None) != (end is None):
        raise ValleError("Give both --start and --end, or neither.")
    require_fresh_output(output, audio)
    from valle.api import load_synthesizer
    from valle.tasks.edit import edit

    span = None if start is None or end is None else (start, end)
    done = edit(
        load_synthesizer(model, False, adapter), audio, text, old_text, span, language, seed
    )
    _write(done.audio, output)
    rate = done.audio.sample_rate
    print(f"Replaced {done.start / rate:.2f} to {done.end / rate:.2f} s.")


def transcribe(audio: Input, model: Model = MODEL, adapter: Adapter = None) -> None:
    """Print what a recording says."""
    print(printable(_voice(model, adapter).transcribe(audio)))


def _voice(model: str, adapter: str | None) -> "Voice":
    from valle.api import load

    return load(model, adapter=adapter)


def _write(audio: "Audio", output: Path) -> None:
    audio.save(output)
    print(printable(f"{output} ({audio.duration:.1f} s)"))


COMMANDS: dict[str, Callable[..., None]] = {
    "continue": continuation,
    "denoise": denoise,
    "remove-speech": remove_speech,
    "extract": extract,
    "edit": edit,
    "transcribe": transcribe,
    "convert": convert,
}
