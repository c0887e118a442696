"""The layout in which each recording has a .txt beside it, and its folder is its speaker."""

from collections.abc import Iterator
from pathlib import Path

from valle.corpus.files import is_audio, read_text
from valle.corpus.records import Claim, Fault, Reject
from valle.errors import ValleError

ONLY_SPEAKER = "speaker"


def speaker_of(audio: Path, root: Path) -> str:
    if not audio.is_relative_to(root):
        return audio.parent.name
    return "/".join(audio.parent.relative_to(root).parts) or ONLY_SPEAKER


def read_sidecars(root: Path, files: list[Path]) -> Iterator[Claim | Reject]:
    transcripts = {file.with_suffix(""): file for file in files if file.suffix.lower() == ".txt"}
    recordings = [file for file in files if is_audio(file)]
    for audio in recordings:
        transcript = transcripts.get(audio.with_suffix(""))
        if transcript is None:
            yield Reject(str(audio), Fault.NO_TEXT, f"no {audio.stem}.txt beside it")
            continue
        try:
            yield Claim(audio, read_text(transcript), speaker_of(audio, root))
        except (ValleError, OSError) as error:
            yield Reject(str(audio), Fault.UNREADABLE_TEXT, str(error))
    for stem in sorted(transcripts.keys() - {audio.with_suffix("") for audio in recordings}):
        if not stem.name.upper().startswith(("README", "LICENSE", "LICENCE", "COPYING")):
            yield Reject(str(transcripts[stem]), Fault.NO_AUDIO, "no recording of that name")
