"""Praat's TextGrids, in the long and the short text format.

Both are the same sequence of numbers and quoted strings, and all else in them is a comment.
"""

import heapq
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from valle.corpus.layouts.cues import Cue, are_phones, as_phrases
from valle.errors import ValleError
from valle.storage.text_files import LONGEST_LINE, numbered_lines

MOST_TIERS = 32
_INTERVALS_SAMPLED = 20

_TOKEN = re.compile(r'"((?:[^"]|"")*+)"|!.*|(?<![^\s=])(-?\d+(?:[.,]\d*)?(?:[eE][-+]?\d+)?)(?!\S)')
_SILENCE = frozenset({"", "sil", "sp", "pau", "silent", "<sil>", "<eps>", "<p:>", "#", "_"})
# A tier's name says what it holds, who speaks, or both, as in "ann - words".
_WORDS = r"words?|wrd|ort(?:-mau)?"
_SENTENCES = (
    r"sentences?|utterances?|utts?|phrases?|texts?|transcripts?|transcriptions?|trn"
    r"|seg(?:ment)?s?|ortho\w*|speech|ipus?|default|labels?|tier ?\d*"
)
_NOT_WORDS = (
    r"phon\w*|phn|mau|kan(?:-mau)?|ipa|syll\w*|tones?|breaks?|pos|gloss\w*|translations?|notes?"
    r"|comments?|misc|events?|noises?|silences?|emotions?|language|vowels?"
)
_TIER_NAME = re.compile(rf"(?i)(?:(.*?)[ _@-]+)??(?:({_SENTENCES})|({_WORDS})|({_NOT_WORDS}))")


def textgrid_cues(path: Path, has_speaker: bool) -> Iterator[Cue]:
    """With `has_speaker`, the folder names the speaker, and a lone tier's name does not."""
    names = _tiers_without_phones(path)
    turns = next((t for t, name in names.items() if name.lower() in ("speaker", "speakers")), None)
    turns = turns if len(names) > 1 else None
    by_speaker: dict[str, tuple[bool, int]] = {}
    for tier, name in names.items():
        match = _TIER_NAME.fullmatch(name)
        if tier != turns and not (match and match[4]):
            speaker, rank = (match[1] or "" if match else name), (bool(match and match[3]), tier)
            by_speaker[speaker] = min(rank, by_speaker.get(speaker, rank))
    if len(by_speaker) > 1 and by_speaker.get("", (False,))[0]:
        del by_speaker[""]  # the words of the speakers' sentences
    if names and not by_speaker:
        raise ValleError(
            f"{path}: no tier holds words (it has {', '.join(names.values())}). "
            "Name the tier of the transcript `text`."
        )
    is_named = len(by_speaker) > 1 or not has_speaker
    tiers = (
        as_phrases(_tier(path, tier, speaker if is_named and speaker else None))
        for speaker, (_, tier) in by_speaker.items()
    )
    cues = heapq.merge(*tiers, key=lambda cue: cue.start)
    return cues if turns is None else _with_turns(cues, _tier(path, turns, None))


def _tiers_without_phones(path: Path) -> dict[int, str]:
    """The names of the tiers with text. One named like `segments` may hold sentences or phones."""
    names, samples = dict[int, str](), defaultdict[int, list[Cue]](list)
    for tier, name, cue in _intervals(path):
        if cue.text and len(samples[tier]) < _INTERVALS_SAMPLED:
            names[tier] = name
            samples[tier].append(cue)
    kinds = {tier: m for tier, name in names.items() if (m := _TIER_NAME.fullmatch(name))}

    def divides_words(tier: int) -> bool:
        own = samples[tier]
        words = (w for t, m in kinds.items() if m[3] and m[1] == kinds[tier][1] for w in samples[t])
        inside = (sum(w.start <= c.start and c.end <= w.end for c in own) for w in words)
        return 2 * sum(count for count in inside if count > 1) > len(own)

    phones = {t for t, m in kinds.items() if m[2] and (are_phones(samples[t]) or divides_words(t))}
    return {tier: name for tier, name in names.items() if tier not in phones} or names


def _with_turns(cues: Iterator[Cue], turns: Iterator[Cue]) -> Iterator[Cue]:
    turn = next(turns, None)
    for cue in cues:
        middle = (cue.start + cue.end) / 2
        while turn and turn.end < middle:
            turn = next(turns, None)
        yield cue._replace(speaker=turn.text) if turn and turn.start <= middle else cue


def _tier(path: Path, wanted: int, speaker: str | None) -> Iterator[Cue]:
    intervals = itertools.takewhile(lambda each: each[0] <= wanted, _intervals(path))
    return (c._replace(speaker=speaker) for tier, _, c in intervals if tier == wanted and c.text)


def _intervals(path: Path) -> Iterator[tuple[int, str, Cue]]:
    """Each interval, with the number and the name of its tier."""
    tokens, line = _tokens(path), 1

    def take(is_text: bool) -> str:
        nonlocal line
        line, text, number = next(tokens, (line, None, None))
        if (value := text if is_text else number) is None:
            raise ValleError(
                f"{path}, line {line}: the TextGrid is damaged or cut off. "
                "Save it again from Praat, as a text file."
            )
        return value

    def number() -> float:
        return max(min(float(take(False).replace(",", ".")), 1e7), 0.0)

    if not take(True).startswith("ooTextFile") or take(True) != "TextGrid":
        raise ValleError(f"{path}: this is no TextGrid. Save it from Praat, as a text file.")
    *_, tiers = number(), number(), int(number())
    if tiers > MOST_TIERS:
        raise ValleError(f"{path}: it has over {MOST_TIERS} tiers. Remove those without speech.")
    for tier in range(tiers):
        has_intervals, name = take(True) == "IntervalTier", take(True).strip()
        *_, size = number(), number(), int(number())
        for _ in range(size):
            start, end = number(), number() if has_intervals else None
            text = take(True).strip()
            if end is not None:
                text = "" if text in _SILENCE else "<unk>" if text == "spn" else text
                yield tier, name, Cue(f"{path}, line {line}", start, end, text)
    if extra := next(tokens, None):
        raise ValleError(
            f"{path}, line {extra[0]}: the TextGrid has more intervals than it declares. "
            "Save it again from Praat."
        )


def _tokens(path: Path) -> Iterator[tuple[int, str | None, str | None]]:
    """Each with its line, as a string or a number. A string may take several lines."""
    pending, is_open = "", False
    for number, line in numbered_lines(path):
        pending, is_open = f"{pending}{line}\n", is_open != bool(line.count('"') % 2)
        if len(pending) > LONGEST_LINE:
            raise ValleError(f"{path}, line {number}: a quote is never closed. Close it.")
        if not is_open:
            for token in _TOKEN.finditer(pending):
                if token.lastindex:
                    yield number, token[1] and token[1].replace('""', '"'), token[2]
            pending = ""
