"""Published test sets: Seed-TTS-eval's lists, and LibriSpeech under VALL-E's two protocols."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from valle.corpus.layouts.published import librispeech_lists, read_librispeech
from valle.corpus.records import Claim, Reject
from valle.corpus.tree import Tree
from valle.errors import ValleError
from valle.storage.lines import numbered_lines

_SEED_ROW = "id|prompt's text|prompt's file|text, and perhaps |the real recording's file"


@dataclass(frozen=True)
class Sentence:
    id: str
    text: str
    audio: Path | None
    speaker: str
    place: str


@dataclass(frozen=True)
class Pair:
    target: Sentence
    prompt: Sentence


def read_seed_list(path: Path) -> list[Pair]:
    """The lists name no speakers, so each prompt is taken for one."""
    pairs: dict[str, Pair] = {}
    for number, line in numbered_lines(path):
        place, cells = f"{path}, line {number}", [cell.strip() for cell in line.split("|")]
        if cells == [""]:
            continue
        if len(cells) not in (4, 5) or not all(cells[index] for index in (0, 2, 3)):
            raise ValleError(f"{place}: not a row of Seed-TTS-eval. Write {_SEED_ROW}.")
        name, prompt_text, prompt, text, named = [*cells, ""][:5]
        name = name.removesuffix(".wav")
        if name in pairs:
            raise ValleError(f"{place}: {name} is listed twice. Give each row its own id.")
        real = path.parent / (named or f"wavs/{name}.wav")
        has_real = bool(named) or os.path.isfile(real)  # noqa: PTH113 - a name may be too long
        pairs[name] = Pair(
            Sentence(name, text, real if has_real else None, prompt, place),
            Sentence(prompt, prompt_text, path.parent / prompt, prompt, place),
        )
    if not pairs:
        raise ValleError(f"{path}: the list is empty. Write rows of {_SEED_ROW}.")
    return list(pairs.values())


def read_librispeech_speakers(folder: Path) -> dict[str, list[Sentence]]:
    speakers = defaultdict(list)
    for sentence in sorted(_librispeech_sentences(folder), key=lambda sentence: sentence.id):
        speakers[sentence.speaker].append(sentence)
    if not speakers:
        raise ValleError(f"{folder}: no .trans.txt in it. Name a part of LibriSpeech, or a list.")
    return speakers


def _librispeech_sentences(folder: Path) -> Iterator[Sentence]:
    tree = Tree(folder)
    for entry in read_librispeech(tree, librispeech_lists(tree)):
        if isinstance(entry, Reject):
            raise ValleError(f"{entry.path}: {entry.fault}, {entry.detail}. Unpack it again.")
        if isinstance(entry, Claim):
            audio = Path(entry.source.path)
            yield Sentence(audio.stem, entry.text or "", audio, entry.speaker, entry.place)
