"""Training examples as files to listen to."""

import itertools
from pathlib import Path

from valle.audio.io import require_replaceable
from valle.codec.base import Codec, decode_audio
from valle.corpus.manifest import manifest_rows
from valle.data.loader import Loader
from valle.errors import ValleError
from valle.model.sequence import SegmentType
from valle.storage.files import write_json_lines
from valle.task import SPEAK

_INDEX = "examples.jsonl"
_NAMES: dict[int, str] = {SegmentType.PROMPT: "prompt", SegmentType.AUDIO: "target"}


def write_examples(
    loader: Loader, manifest: Path, codec: Codec, step: int, count: int, folder: Path
) -> list[str]:
    """The first `count` that follow `step` finished steps. Returns a line about each."""
    stream = (sampled for at in itertools.count(step) for sampled in loader.examples_at(at))
    examples, dataset = list(itertools.islice(stream, count)), loader.dataset
    ids = {
        i: dataset.label(i, "id")
        for sampled in examples
        for i in (*sampled.spoken, *sampled.prompting)
    }
    wanted = set(ids.values())
    texts = {u.id: u.text for u in manifest_rows(manifest) if u.id in wanted}
    _clear(folder)
    rows, lines = [], []
    for number, sampled in enumerate(examples):
        clips = {
            _NAMES.get(s.type, "source"): s.values
            for s in sampled.example.segments
            if s.values.ndim == 2 and s.values.shape[1]
        }
        files = {name: f"{number:03d}-{name}.wav" for name in clips}
        for name, codes in clips.items():
            decode_audio(codec, codes).save(folder / files[name])
        level, has_transcript = (
            sampled.example.level + 1,
            sampled.example.values_of(SegmentType.PROMPT_TEXT) is not None,
        )
        text = " ".join(texts.get(ids[i], "?") for i in sampled.spoken)
        facts = {
            "task": sampled.task,
            "text": text,
            "symbols": " ".join(symbol for i in sampled.spoken for symbol in dataset.phonemes(i)),
            "language": dataset.label(sampled.spoken[0], "language"),
            "level": level,
            "target_ids": [ids[i] for i in sampled.spoken],
            "prompt_ids": [ids[i] for i in sampled.prompting if "prompt" in clips],
            "prompt_text": texts.get(ids[sampled.prompting[0]]) if has_transcript else None,
        }
        rows.append(files | facts)
        task = "" if sampled.task == SPEAK else f"{sampled.task}: "
        lines.append(f"{number:03d}  level {level}  {task}{text}")
    write_json_lines(folder / _INDEX, rows)
    return lines


def _clear(folder: Path) -> None:
    """Delete an earlier call's files, unless one of those names is the user's."""
    names = ("prompt", "source", "target")
    clips = [file for name in names for file in folder.glob(f"[0-9][0-9][0-9]-{name}.wav")]
    for clip in clips:
        require_replaceable(clip)
    if (index := folder / _INDEX).exists() and b'"target_ids":' not in index.read_bytes():
        raise ValleError(f"{index} exists, and would be lost. Name another folder.")
    for clip in clips:
        clip.unlink()
