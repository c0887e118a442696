"""Transcribing, and aligning a known text. Each frame has logits for a blank and the letters (CTC).

It has no weights of its own: rows of the embedding table are the head.
"""

import logging
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from valle.bundle import Bundle
from valle.codec.config import CodecConfig
from valle.corpus.recordings import read_recording
from valle.corpus.records import Utterance
from valle.data.augment import AugmentContext, Noisy
from valle.data.augmented import Augmented, View
from valle.data.config import BatchConfig
from valle.errors import ValleError
from valle.evaluate.cases import EvalCase
from valle.evaluate.tasks import TaskContext, TaskResult, wer, wer_input
from valle.infer.synthesizer import Prompt, Synthesizer
from valle.model.config import ModelConfig
from valle.model.language_model import LanguageModel
from valle.model.sequence import Batch, Example, Ids, Segment, collate
from valle.recipe import model_at, recipe_for
from valle.recipes.ar_nar import ArNarRecipe
from valle.task import Task, TaskInputs, TaskLengths
from valle.tasks.recording import Recording, recording_of
from valle.text.config import TextConfig
from valle.text.languages import UnreadableTextError
from valle.text.orthography import letter_of, letter_symbols, written_words
from valle.train.config import TrainConfig
from valle.train.losses import Losses

log = logging.getLogger(__name__)

LogProbs = NDArray[np.float32]  # (frames, classes)

TO_TRANSCRIBE = 10  # a segment type, whose embedding is also the head's row for the blank
BLANK = 0  # a symbol's class is its id plus one
LEVEL = 1  # any above 0 makes attention bidirectional
_NOISY_SHARE = 0.25
_SLACK_SECONDS = 0.08  # CTC may emit a letter that long before or after it is spoken


def transcribe_example(speech: Ids, letters: Ids) -> Example:
    return Example((Segment(TO_TRANSCRIBE, speech),), LEVEL, extras={"letters": letters})


class Letters(View):
    """An utterance's text, as indices into the alphabet. It is empty where CTC cannot align it."""

    name, is_varied, is_threaded, width = "letters", False, False, 1

    def __init__(self, context: AugmentContext) -> None:
        super().__init__(context)
        self._alphabet, self._unusable = dict[str, int](), 0

    def make(self, index: int, utterance: Utterance) -> list[Ids]:
        try:
            letters = " ".join(written_words(utterance.text, utterance.language))
        except UnreadableTextError:
            letters = ""
        doubled = sum(a == b for a, b in pairwise(letters))  # each needs a blank frame between
        if len(letters) + doubled > self.context.dataset.frames[index]:
            letters = ""
        self._unusable += not letters
        return [
            np.array([self._alphabet.setdefault(c, len(self._alphabet)) for c in letters], np.int64)
        ]

    def finish(self, header: dict[str, Any]) -> None:
        if not self._alphabet:
            raise ValleError("No transcript fits its frames. Set train.tasks.transcribe to 0.")
        header["alphabet"] = "".join(self._alphabet)
        if self._unusable:
            log.warning(
                "%d utterances will not be transcribed: they have more letters than frames, or "
                "inline phonemes.",
                self._unusable,
            )


class Transcribe(Task):
    """From audio to its text."""

    metrics = (wer, wer_input)

    def check(
        self, train: TrainConfig, model: ModelConfig, codec: CodecConfig, text: TextConfig
    ) -> None:
        if codec.name == "mimi" and not codec.source:
            raise ValueError(
                "tasks.transcribe needs a frame for each letter, and Mimi has fewer. Set "
                "codec.name to encodec, without model.codec_vectors"
            )
        if not model.lora.adapts(LEVEL):
            raise ValueError("tasks.transcribe runs as level 2. Add 2 to model.lora.levels")

    def views(self, config: BatchConfig) -> Sequence[type[View]]:
        return [Letters]

    def symbols(self, augmented: Augmented | None) -> Sequence[str]:
        return letter_symbols(augmented.alphabet if augmented else "")

    def is_possible(self, utterances: Ids, augmented: Augmented | None) -> NDArray[np.bool_]:
        assert augmented is not None
        return augmented.lengths(utterances, 0, Letters) > 0

    def noisy_share(self, augmented: Augmented | None) -> float:
        return _NOISY_SHARE if augmented and augmented.has(Noisy) else 0

    def example(self, inputs: TaskInputs) -> Example:
        alphabet = inputs.symbols.ids(self.symbols(inputs.augmented))
        return transcribe_example(inputs.noisy_speech, alphabet[inputs.view(Letters)[:, 0]])

    def size(self, lengths: TaskLengths) -> tuple[Ids, Ids]:
        return lengths.frames, lengths.view(Letters)

    def longest_source(self, longest_target: int, augmented: Augmented | None) -> int:
        return 0

    def add_loss(self, losses: Losses, model: LanguageModel, batch: Batch) -> None:
        assert losses.hidden is not None
        own = {
            i: x.extras["letters"] for i, x in enumerate(batch.examples) if "letters" in x.extras
        }
        if not own:  # ZeRO still needs the call of the embedding table
            return losses.add(
                "loss_transcript", letter_log_probs(model, losses.hidden[:0]).sum(), 0
            )
        frames, letters = np.array(batch.lengths)[list(own)], np.concatenate(list(own.values()))
        indices = batch.starts[list(own)] + np.minimum(np.arange(frames.max())[:, None], frames - 1)
        log_probs = letter_log_probs(model, losses.hidden[torch.as_tensor(indices)])
        targets, lengths = (
            torch.as_tensor(letters + 1, device=batch.device),
            list(map(len, own.values())),
        )
        loss = F.ctc_loss(log_probs, targets, frames.tolist(), lengths, BLANK, "sum")  # type: ignore[arg-type]
        losses.add("loss_transcript", loss, len(letters))

    def run(self, synthesizer: Synthesizer, audio: Prompt) -> str:
        bundle = synthesizer.bundle
        return " ".join(words_in(bundle, recording_of(audio, bundle)))

    def evaluate(self, context: TaskContext, case: EvalCase) -> TaskResult:
        speech = read_recording(case.target)
        return TaskResult(case, speech, self.run(context.synthesizer, speech), case.target.text)


def letter_log_probs(model: LanguageModel, hidden: Tensor) -> Tensor:
    """(..., width) -> (..., classes)."""
    end = model.embedding.num_embeddings
    ids = torch.arange(end - model.vocabulary.symbols - 1, end)
    ids[BLANK] = TO_TRANSCRIBE
    return F.linear(hidden, model.embedding(ids.to(hidden.device))).float().log_softmax(-1)


def words_in(bundle: Bundle, recording: Recording) -> list[str]:
    pieces = recording.pieces(bundle.description.longest_frames)
    return [word for piece in pieces for word in words_of(bundle, piece)]


def words_of(bundle: Bundle, codes: Ids) -> list[str]:
    letters = {BLANK: "", **_letters(bundle)}
    classes = np.array(list(letters))
    likeliest = classes[_log_probs(bundle, codes)[:, classes].argmax(1)]
    return "".join(letters[each] for each, _ in groupby(likeliest.tolist())).split()


def ctc_loss(bundle: Bundle, codes: Ids, words: list[str]) -> float:
    """The CTC loss of `words` given `codes`. Letters that the model lacks are left out."""
    classes = _classes(bundle)
    letters = torch.tensor([classes[c] for c in " ".join(words) if c in classes], dtype=torch.long)
    log_probs, lengths = torch.from_numpy(_log_probs(bundle, codes)), ([len(codes)], [len(letters)])
    return float(F.ctc_loss(log_probs[:, None], letters[None], *lengths, BLANK, "sum"))  # type: ignore[arg-type]


def word_edges(bundle: Bundle, recording: Recording, words: list[str]) -> list[int]:
    """The frame at which each word begins, and then that at which the last one ends."""
    classes, text = _classes(bundle), " ".join(words)
    if unknown := next((letter for letter in text if letter not in classes), None):
        raise ValleError(f"The model never wrote {unknown!r}. Give the span's start and end.")
    frames = best_path(_log_probs(bundle, recording.codes), np.array([classes[c] for c in text]))
    if frames is None:
        raise ValleError(f"{recording.name}: too short to say {text!r}. Check the old text.")
    lasts = np.cumsum([len(word) + 1 for word in words]) - 2
    firsts = lasts - [len(word) - 1 for word in words]
    total, slack = len(recording.codes), round(_SLACK_SECONDS * recording.frame_rate)
    pauses = zip([0, *frames[lasts] + 1], [*frames[firsts], total], strict=True)
    edges = [recording.quietest(max(a - slack, 0), min(b + slack, total)) for a, b in pauses]
    return list(map(int, np.maximum.accumulate(edges)))


def best_path(log_probs: LogProbs, letters: Ids) -> Ids | None:
    """Each letter's first frame on the likeliest CTC path that spells them, if there is a path."""
    states = np.full(2 * len(letters) + 1, BLANK)
    states[1::2] = letters
    can_skip = np.append([False, False], states[2:] != states[:-2])  # the blank between
    totals, moves = np.append(0, np.full(len(states) - 1, -np.inf)), []
    for frame in log_probs:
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
def _log_probs(bundle: Bundle, codes: Ids) -> LogProbs:
    model = model_at(cast(LanguageModel, bundle.model), LEVEL, merge=False)
    recipe = cast(ArNarRecipe, recipe_for(model.config, model.vocabulary))
    tokens = recipe.tokenize(transcribe_example(codes, np.zeros(0, np.int64)))
    hidden = model.hidden_states(collate([tokens], model.vocabulary.levels, model.device))
    return letter_log_probs(model, hidden).cpu().numpy()
