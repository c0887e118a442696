"""A corpus's statistics, and the preset that fits its size."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from valle.corpus.records import Utterance
from valle.progress import format_hours
from valle.storage.hashing import hash_values
from valle.text.languages import base_language
from valle.text.phonemes import sound_symbols

LITTLE_HOURS, ENOUGH_HOURS, HOURS_FOR_CODES = 0.3, 0.9, 100.0
_ENOUGH_FROM_THE_BASE = 0.07  # hours


def recommend_preset(
    hours: float, speakers: int, has_recordings: bool = True, is_english: bool = False
) -> tuple[str, str]:
    """A preset's name, and the reason."""
    if hours < HOURS_FOR_CODES and not has_recordings:
        return "quarter", (
            f"These codes suit only VALL-E's AR and NAR models, for which {hours:.1f} hours are "
            "little: set model.aligned to true. The voice preset needs the recordings."
        )
    if hours >= HOURS_FOR_CODES:
        preset = "quarter" if hours < 300 else "half" if hours < 1000 else "full"
        return preset, (
            f"{hours:,.0f} hours are enough for VALL-E's AR and NAR models, which need GPUs. The "
            f"{preset} preset is sized for that, and has never been trained. The voice preset "
            "needs no GPU, but is too small to use all of this speech."
        )
    amount = format_hours(hours)
    if is_english:  # so it starts from the base model
        outcome = "can give a voice that reads any sentence"
        outcome += "; five minutes give a clearer one" * (hours < _ENOUGH_FROM_THE_BASE)
    elif hours < LITTLE_HOURS:
        outcome = (
            "is too little to learn a clear voice from scratch: expect wrong words and a rough "
            "sound. Record about an hour, or, if you have a trained model, use `valle finetune`"
        )
    elif hours < ENOUGH_HOURS:
        outcome = "can give a voice that reads any sentence; an hour gives a clearer one"
    else:
        outcome = "can give a natural voice that reads any sentence"
    voices = (
        "It will speak in this one voice, with no prompt."
        if speakers == 1
        else f"A prompt will choose among the {speakers:,} voices; expect other voices to sound "
        "like one of them."
    )
    return (
        "voice",
        f"With the voice preset, which needs no GPU, {amount} of speech {outcome}. {voices}",
    )


RARE = 5  # a symbol in fewer utterances can hardly be learned
_MOST_BINS = 15


def overview(utterances: Iterable[Utterance]) -> dict[str, Any]:
    speakers, languages = defaultdict[str, float](float), defaultdict[str, float](float)
    lengths, symbols = Counter[int](), Counter[str]()
    first_with: dict[str, str] = {}
    same_audio, same_text = _Duplicates(), _Duplicates()
    machine, noise, has_codes = 0, 0.0, False
    for u in utterances:
        if u.split == "noise":
            noise += u.duration / 3600
            continue
        speakers[u.speaker] += u.duration / 3600
        languages[u.language] += u.duration / 3600
        lengths[int(u.duration)] += 1
        machine += u.machine_transcript
        has_codes |= u.codec is not None
        symbols.update(sounds := set(sound_symbols(u.phonemes.split())))
        first_with |= dict.fromkeys(sounds - first_with.keys(), u.id)
        same_audio.add(u.content, u.id)
        same_text.add(hash_values(u.speaker, u.spoken_form), u.id)
    rare = sorted((count, symbol) for symbol, count in symbols.items() if count < RARE)
    hours = sum(speakers.values())
    is_english = set(map(base_language, languages)) == {"en"}
    preset, advice = (
        recommend_preset(hours, len(speakers), not has_codes, is_english)
        if speakers
        else (None, None)
    )
    return {
        "utterances": lengths.total(),
        "speakers": len(speakers),
        "hours": hours,
        "preset": preset,
        "advice": advice,
        "noise_hours": noise,
        "machine_transcripts": machine,
        "hours_by_speaker": _largest_first(speakers),
        "hours_by_language": _largest_first(languages),
        "durations": _histogram(lengths),
        "rare_symbols": [{"symbol": s, "utterances": n, "example": first_with[s]} for n, s in rare],
        "duplicates": {"audio": same_audio.groups(), "text": same_text.groups()},
    }


class _Duplicates:
    def __init__(self) -> None:
        self._first: dict[int, str] = {}
        self._groups: dict[str, list[str]] = {}

    def add(self, digest: str, name: str) -> None:
        if (first := self._first.setdefault(int(digest[:15], 16), name)) != name:
            self._groups.setdefault(first, [first]).append(name)

    def groups(self) -> list[list[str]]:
        return list(self._groups.values())


def _largest_first(hours: dict[str, float]) -> dict[str, float]:
    return dict(sorted(hours.items(), key=lambda item: -item[1]))


def _histogram(by_second: Counter[int]) -> list[dict[str, int]]:
    if not by_second:
        return []
    low, high = min(by_second), max(by_second) + 1
    step = math.ceil((high - low) / _MOST_BINS)
    return [
        {"from": at, "to": at + step, "utterances": sum(by_second[at + n] for n in range(step))}
        for at in range(low, high, step)
    ]
