"""valle say"""

from pathlib import Path
from typing import Annotated

import typer

from valle.infer.sampling import DEFAULT_TEMPERATURE


def say(
    text: Annotated[str, typer.Argument(metavar="TEXT", help="What to say.")],
    prompt: Annotated[Path, typer.Option(help="A few seconds of the voice to use.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A .wav, .flac, .ogg or .mp3 file.")
    ],
    prompt_text: Annotated[str | None, typer.Option(help="What the prompt says.")] = None,
    language: Annotated[str | None, typer.Option(help="Default: the model's commonest.")] = None,
    model: Annotated[
        str, typer.Option(help="A folder, s3://bucket/model or models:/valle@champion.")
    ] = "artifacts/model",
    seed: Annotated[int | None, typer.Option(help="The same seed gives the same speech.")] = None,
    temperature: Annotated[
        float, typer.Option(help="0 takes the likeliest code.")
    ] = DEFAULT_TEMPERATURE,
    int8: Annotated[
        bool, typer.Option("--int8", help="Decode on the CPU, faster, from rounded weights.")
    ] = False,
) -> None:
    """Say a text in the voice of a prompt."""
    from valle.audio.clip import file_format

    file_format(output)  # refuse a wrong name before the slow part
    from valle.api import load

    audio = load(model, device="cpu" if int8 else None, int8=int8).synthesize(
        text, prompt, prompt_text=prompt_text, language=language, seed=seed, temperature=temperature
    )
    audio.save(output)
    print(f"{output} ({audio.duration:.1f} s)")
