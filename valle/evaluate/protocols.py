"""Evaluation on published test sets: Seed-TTS-eval, and LibriSpeech under VALL-E's protocols."""

import functools
import logging
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from valle.audio.io import Source, read_audio
from valle.bundle import Bundle
from valle.corpus.layouts.published import librispeech_lists, read_librispeech
from valle.corpus.recordings import content_hash
from valle.corpus.records import RawUtterance, Reject, Utterance
from valle.corpus.tree import FileTree
from valle.errors import ValleError
from valle.evaluate.cases import EvalCase, PromptUse, choose_enrolment
from valle.evaluate.choices import Protocol
from valle.evaluate.config import EvaluateConfig
from valle.evaluate.evaluation import Evaluation, evaluate_cases
from valle.infer.prompts import fit_prompt
from valle.storage.cache import Cache
from valle.storage.hashing import hash_fraction
from valle.storage.text_files import numbered_lines
from valle.text.chunks import known_symbols, replace_unseen_punctuation

log = logging.getLogger(__name__)


_SEED_ROW = "id|prompt's text|prompt's file|text, and perhaps |the real recording's file"

_SHORTEST, _LONGEST, _PROMPT_SECONDS = 4, 10, 3  # Wang et al., 2023
_LONGEST_RECORDING = 600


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
    tree = FileTree(folder)
    for entry in read_librispeech(tree, librispeech_lists(tree)):
        if isinstance(entry, Reject):
            raise ValleError(f"{entry.path}: {entry.fault}, {entry.detail}. Unpack it again.")
        if isinstance(entry, RawUtterance):
            audio = Path(entry.source.path)
            yield Sentence(audio.stem, entry.text or "", audio, entry.speaker, entry.place)


def evaluate_list(
    bundle: Bundle,
    path: Path,
    protocol: Protocol,
    language: str,
    config: EvaluateConfig,
    cache: Cache,
) -> Evaluation:
    if protocol is Protocol.CONTINUATION and bundle.description.model.is_aligned:
        bundle.require_task("continuation")  # an aligned text cannot begin with given speech
    builder = _CaseBuilder(bundle, language)
    pairs = _pairs(path, protocol, builder, config.seed)
    pairs.sort(key=lambda pair: hash_fraction("trial", config.seed, pair.target.id))
    pairs, notes = pairs[: config.sentences], []
    if 0 < (missing := sum(pair.target.audio is None for pair in pairs)) < len(pairs):
        notes.append(f"{missing} sentences have no real recording, so none is scored.")
        pairs = [replace(pair, target=replace(pair.target, audio=None)) for pair in pairs]
    cases, skipped = [], []
    for pair in pairs:
        try:
            symbols = builder.symbols(pair.target.text)
        except ValleError as error:
            skipped.append(f"{pair.target.place}: {error}")
        else:
            cases.append(builder.case(pair, symbols, protocol, config.seed))
    if not cases:
        raise ValleError(f"The model cannot synthesise any of the sentences. {skipped[0]}")
    if skipped:
        notes.append(
            f"{len(skipped)} of {len(pairs)} sentences are left out, so these are not the scores "
            f"of the whole list. {skipped[0]}"
        )
    if protocol is Protocol.CONTINUATION and "continuation" not in bundle.description.tasks:
        notes.append("The model was not trained for continuation, so it may score worse here.")
    for note in notes:
        log.warning("%s", note)
    recorded = dict.fromkeys(u for t in cases for u in (t.prompt, t.target) if u.audio)
    enrolment = choose_enrolment(list(recorded), cases, config.seed)
    evaluation = evaluate_cases(bundle, cases, enrolment, config, cache, notes, str(protocol))
    evaluation.metrics.update(left_out=skipped)
    return evaluation


def _pairs(path: Path, protocol: Protocol, builder: "_CaseBuilder", seed: int) -> list[Pair]:
    if protocol is Protocol.SEED:
        return read_seed_list(path)
    if pairs := list(_librispeech_pairs(path, protocol, builder, seed)):
        return pairs
    raise ValleError(f"{path}: no sentence of {_SHORTEST} to {_LONGEST} s. Name test-clean.")


def _librispeech_pairs(
    folder: Path, protocol: Protocol, builder: "_CaseBuilder", seed: int
) -> Iterator[Pair]:
    for sentences in read_librispeech_speakers(folder).values():
        for target in sentences:
            if not _SHORTEST <= builder.utterance(target).duration <= _LONGEST:
                continue
            if protocol is Protocol.CONTINUATION:
                yield Pair(target, target)
            elif others := [other for other in sentences if other != target]:
                draw = hash_fraction("prompt", seed, target.id)
                yield Pair(target, others[int(draw * len(others))])
            else:
                log.warning("%s is left out: no other recording can prompt it.", target.id)


class _CaseBuilder:
    """Turns the sentences of a test set into test cases, with the model's text frontend."""

    def __init__(self, bundle: Bundle, language: str) -> None:
        self._bundle, self._language = bundle, language
        self.utterance = functools.cache(self._utterance)

    def symbols(self, text: str) -> str:
        inventory = self._bundle.description.text
        symbols = known_symbols(text, self._language, self._bundle.frontend, inventory)
        return " ".join(replace_unseen_punctuation(symbols, inventory))

    def case(self, pair: Pair, symbols: str, protocol: Protocol, seed: int) -> EvalCase:
        target, prompt = self.utterance(pair.target), self.utterance(pair.prompt)
        if protocol is Protocol.SEED:
            prompt = replace(prompt, phonemes=self._transcript(prompt, pair.prompt.place))
        else:
            prompt = replace(prompt, end=min(_PROMPT_SECONDS, prompt.duration))
        own_seed = int(hash_fraction("seed", seed, target.id) * 2**48)
        use: PromptUse = "opening" if protocol is Protocol.CONTINUATION else "with text"
        return EvalCase(replace(target, phonemes=symbols), prompt, None, own_seed, use)

    def _transcript(self, prompt: Utterance, place: str) -> str:
        """The prompt's symbols, or an empty string if the model cannot use them."""
        description = self._bundle.description
        audio = read_audio(prompt.source)
        _, is_whole = fit_prompt(audio, description.max_prompt_seconds, f"{place}: {prompt.audio}")
        try:
            return self.symbols(prompt.text) if is_whole and description.knows_prompt_text else ""
        except ValleError:
            return ""

    def _utterance(self, sentence: Sentence) -> Utterance:
        audio, duration, digest = str(sentence.audio or ""), 0.0, ""
        if audio:
            try:
                duration = read_audio(Source(audio), _LONGEST_RECORDING).duration
            except ValleError as error:
                raise ValleError(f"{sentence.place}: {error}") from error
            if duration > _LONGEST_RECORDING:
                raise ValleError(f"{sentence.place}: {audio} lasts over 10 minutes. Cut it.")
            digest = content_hash(Source(audio))
        who = (sentence.speaker, self._language)
        return Utterance(sentence.id, audio, sentence.text, *who, duration, "", digest, "test")
