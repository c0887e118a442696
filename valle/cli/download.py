"""valle download"""

from pathlib import Path
from typing import Annotated, Literal

import typer


def download(
    name: Annotated[
        Literal["libritts", "librispeech", "ljspeech", "vctk"], typer.Argument(help="The corpus.")
    ],
    parts: Annotated[
        list[str] | None,
        typer.Option("--part", help="Such as dev-clean, or all. Default: train-clean-100."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A folder. Default: data/NAME.")
    ] = None,
    mirror: Annotated[
        str | None, typer.Option(help="The URL of another folder with the same archives.")
    ] = None,
    sha256: Annotated[
        str | None, typer.Option(help="The sum to expect, for an archive that was packed anew.")
    ] = None,
) -> None:
    """Download and unpack a public corpus. It resumes, and checks the sums."""
    from valle.corpus.downloads.fetching import download_corpus

    folder = output or Path("data", name)
    download_corpus(name, parts or [], folder, mirror, sha256)
    print(f"{name} is in {folder}. Set corpus.path to it.")
