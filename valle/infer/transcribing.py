"""What a recording says, and where each word of a known text lies in it."""

from itertools import groupby
from typing import cast

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from valle.bundle import Bundle
from valle.data import tasks
from valle.errors import ValleError
from valle.infer.sources import Recording, recording_of
from valle.infer.synthesizer import Prompt
from valle.model.hearing import BLANK, letter_chances
from valle.model.language_model import LanguageModel
from valle.model.sequence import Ids, collate
from valle.model.variants.arranging import arrange
from valle.recipe import model_at
from valle.text.orthography import letter_of

Chances = NDArray[np.float32]  # (frames, classes), as logarithms

_SLACK_SECONDS = 0.08  # a letter may be written that long before or after it is heard


def transcribe(bundle: Bundle, audio: Prompt) -> str:
    bundle.require_task("transcribe")
    return " ".join(words_in(bundle, recording_of(audio, bundle)))


def words_in(bundle: Bundle, recording: Recording) -> list[str]:
    pieces = recording.pieces(bundle.description.longest_frames)
    return [word for piece in pieces for word in words_of(bundle, piece)]


def words_of(bundle: Bundle, codes: Ids) -> list[str]:
    letters = {BLANK: "", **_letters(bundle)}
    classes = np.array(list(letters))
    likeliest = classes[_chances(bundle, codes)[:, classes].argmax(1)]
    return "".join(letters[each] for each, _ in groupby(likeliest.tolist())).split()


def misfit(bundle: Bundle, codes: Ids, words: list[str]) -> float:
    """How unlikely it is that `codes` say `words`, of which only the known letters count."""
    classes = _classes(bundle)
    letters = torch.tensor([classes[c] for c in " ".join(words) if c in classes], dtype=torch.long)
    chances, lengths = torch.from_numpy(_chances(bundle, codes)), ([len(codes)], [len(letters)])
    return float(F.ctc_loss(chances[:, None], letters[None], *lengths, BLANK, "sum"))  # type: ignore[arg-type]


def word_edges(bundle: Bundle, recording: Recording, words: list[str]) -> list[int]:
    """The frame at which each word begins, and then that at which the last one ends."""
    classes, text = _classes(bundle), " ".join(words)
    if unknown := next((letter for letter in text if letter not in classes), None):
        raise ValleError(f"The model never wrote {unknown!r}. Give the span's start and end.")
    frames = best_path(_chances(bundle, recording.codes), np.array([classes[c] for c in text]))
    if frames is None:
        raise ValleError(f"{recording.name}: too short to say {text!r}. Check the old text.")
    lasts = np.cumsum([len(word) + 1 for word in words]) - 2
    firsts = lasts - [len(word) - 1 for word in words]
    total, slack = len(recording.codes), round(_SLACK_SECONDS * recording.frame_rate)
    pauses = zip([0, *frames[lasts] + 1], [*frames[firsts], total], strict=True)
    edges = [recording.quietest(max(a - slack, 0), min(b + slack, total)) for a, b in pauses]
    return list(map(int, np.maximum.accumulate(edges)))


def best_path(chances: Chances, letters: Ids) -> Ids | None:
    """Each letter's first frame on the likeliest CTC path that spells them, if there is a path."""
    states = np.full(2 * len(letters) + 1, BLANK)
    states[1::2] = letters
    can_skip = np.append([False, False], states[2:] != states[:-2])  # the blank between
    totals, moves = np.append(0, np.full(len(states) - 1, -np.inf)), []
    for frame in chances:
        before = np.append([-np.inf, -np.inf], totals)
        ways = np.stack([totals, before[1:-1], np.where(can_skip, before[:-2], -np.inf)])
        moves.append(ways.argmax(0))
        totals = ways.max(0) + frame[states]
    path = [len(states) - 2 + int(totals[-2:].argmax())]
    if totals[path[0]] == -np.inf:
        return None
    for move in moves[:0:-1]:
        path.append(path[-1] - move[path[-1]])
    return np.searchsorted(path[::-1], np.arange(1, len(states), 2))


def _letters(bundle: Bundle) -> dict[int, str]:
    """By class."""
    each = enumerate(map(letter_of, bundle.description.symbols), start=1)
    return {number: letter for number, letter in each if letter is not None}


def _classes(bundle: Bundle) -> dict[str, int]:
    return {letter: each for each, letter in _letters(bundle).items()}


@torch.inference_mode()
def _chances(bundle: Bundle, codes: Ids) -> Chances:
    model = model_at(cast(LanguageModel, bundle.model), tasks.HEARING_LEVEL, fold=False)
    layout = arrange(tasks.transcribe(codes, np.zeros(0, np.int64)), model.config, model.vocabulary)
    states = model.states(collate([layout], model.vocabulary.levels, model.device))
    return letter_chances(model, states).cpu().numpy()
