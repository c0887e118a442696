"""Speech-to-speech translation: the model writes the text in another language, and then says it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, cast

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from valle.audio import mel
from valle.audio.clip import Audio
from valle.bundle import Bundle, ModelDescription
from valle.codec.base import decode_audio, encode_audio
from valle.codec.config import CodecConfig
from valle.codec.embedded import MELS_PER_FRAME, ConvolutionStack, stacked_frames
from valle.config import Variant
from valle.corpus.layouts.pairs import COLUMNS
from valle.corpus.recordings import read_recording, read_translation_source
from valle.corpus.records import Utterance
from valle.data.augmented import Augmented, CorpusContents, View
from valle.data.config import BatchConfig
from valle.errors import ValleError
from valle.evaluate.cases import EvalCase
from valle.evaluate.scores import Ratios
from valle.evaluate.tasks import TaskContext, TaskResult, audio_outputs, text_errors, wer
from valle.extras import import_extra
from valle.infer.config import Sampling
from valle.infer.generate import ArNarGenerator
from valle.infer.request import Request
from valle.infer.sampling import to_logits
from valle.infer.synthesizer import Prompt, Synthesizer, seeded
from valle.infer.timeline import faded
from valle.judge.wer import is_unspaced, normalised_words
from valle.kernels import padding_rows
from valle.model.config import ModelConfig, Vocabulary
from valle.model.language_model import LanguageModel
from valle.model.sequence import Batch, Example, Ids, Segment, SegmentType, TokenizedExample
from valle.model.transformer import Transformer
from valle.recipes.ar_nar import ArNarRecipe
from valle.task import Task, TaskInputs, TaskLengths
from valle.tasks.recording import recording_of
from valle.text.config import TextConfig
from valle.text.orthography import detokenise
from valle.text.symbols import END, SymbolTable, language_symbol
from valle.train.config import TrainConfig
from valle.train.initial_weights import InitSource

FOREIGN = 12  # a segment type
SPECTRUM_RATE, SPECTRUM_SIZE = 25, 320  # four mel frames in one
_DILATIONS = (1, 2, 4)
_BEYOND_TRAINING = 1.25  # times the longest source, and the longest text


class TranslateFrom(Variant):
    translate_from: Literal["mel", "codes"] = "mel"
    """The input of a translation: `mel` frames, or `codes`, which suit only a pretrained codec."""


class SpeechFeatures(Variant):
    features: int = Field(default=0, ge=0)
    """The numbers in a frame of speech to translate, if that is a spectrogram."""

    def recipe(self) -> type[ArNarRecipe]:
        return SpeechEncoderRecipe


def translate_example(
    source: NDArray[Any], text: Ids, speech: Ids, level: int, frame_rate: float
) -> Example:
    """`source` is codes or a `spectrum_of`. `text` has its end. `frame_rate` is the codec's."""
    numbers, extras = np.arange(len(source), dtype=np.float64), {}
    if source.dtype.kind == "f":  # the speech encoder fills its positions
        numbers, extras = numbers * (frame_rate / SPECTRUM_RATE), {"features": source}
        source = np.zeros((len(source), 0), np.int64)
    # It comes before the pace is known, and the NAR levels follow from level 1.
    foreign = Segment(FOREIGN, source, frame_numbers=numbers, is_paced=False, is_for_nar=False)
    segments = (foreign, Segment(SegmentType.TEXT, text), Segment(SegmentType.AUDIO, speech))
    return Example(segments, level, extras=extras)


def spectrum_of(audio: Audio) -> NDArray[np.float16]:
    """(frames, features), as precise as the augment stage stores them."""
    spectrum = mel.of(audio)
    whole = F.pad(spectrum, (0, 0, 0, -len(spectrum) % MELS_PER_FRAME))
    return stacked_frames(whole[None])[0].half().numpy()


class SpeechEncoder(ConvolutionStack):
    """Embeds a spectrogram. It looks a little ahead, which causal attention cannot."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__(features, width, width, _DILATIONS)

    def added_to(self, x: Tensor, batch: Batch) -> Tensor:
        """x: (positions, width). In training it runs even without features, for ZeRO."""
        gap = np.zeros((max(_DILATIONS), self.enter.in_features), np.float16)
        frames, indices = [gap], [np.full(len(gap), -1)]
        for example, start in zip(batch.examples, batch.starts, strict=True):
            if example.level == 0 and (features := example.extras.get("features")) is not None:
                frames += [features, gap]  # so that no example sees another
                indices += [start + np.arange(len(features)), indices[0]]
        if len(frames) == 1 and not self.training:
            return x
        padding = padding_rows(sum(map(len, frames)))
        index = torch.as_tensor(np.concatenate([*indices, np.full(padding, -1)]), device=x.device)
        joined = x.new_tensor(np.pad(np.concatenate(frames), ((0, padding), (0, 0))))
        encoded = self(joined[None], (index >= 0)[None, :, None])[0]
        return x.index_add(0, index.clamp(min=0), encoded * (index >= 0)[:, None])


class SpeechEncoderModel(LanguageModel):
    def __init__(
        self,
        config: ModelConfig,
        vocabulary: Vocabulary,
        build_transformer: Callable[[ModelConfig], Transformer],
    ) -> None:
        super().__init__(config, vocabulary, build_transformer)
        self.ear = SpeechEncoder(SpeechFeatures.of(vocabulary).features, config.width)  # as stored

    def embed_batch(self, batch: Batch) -> Tensor:
        return self.ear.added_to(super().embed_batch(batch), batch)


class SpeechEncoderRecipe(ArNarRecipe):
    model_type = SpeechEncoderModel


class SourceCodes(View):
    """The speech that an utterance translates. It is empty for one that is no translation."""

    name, is_varied = "original", False

    @classmethod
    def lack(cls, corpus: CorpusContents) -> str | None:
        if corpus.has_pairs:
            return None
        return f"train.tasks.translate needs pairs. Give a TSV of {', '.join(COLUMNS)}."

    def make(self, index: int, utterance: Utterance) -> Sequence[NDArray[Any]]:
        return [
            self.encode(read_translation_source(utterance)) if utterance.original else np.zeros(0)
        ]

    def encode(self, audio: Audio) -> NDArray[Any]:
        return self.context.encode([audio])[0]


class SourceSpectrum(SourceCodes):
    name, dtype, width = "spectrum", "<f2", SPECTRUM_SIZE

    def encode(self, audio: Audio) -> NDArray[Any]:
        return spectrum_of(audio)


def _stored(augmented: Augmented | None) -> tuple[Augmented, type[View]]:
    assert augmented is not None  # `open_augmented` gives one wherever it is needed
    return augmented, SourceSpectrum if augmented.has(SourceSpectrum) else SourceCodes


def bleu(texts: Sequence[str], references: Sequence[str], languages: Sequence[str]) -> float:
    """By characters if any language is written without spaces."""
    tokens = "char" if any(map(is_unspaced, languages)) else "13a"
    return float(
        import_extra("sacrebleu").corpus_bleu(texts, [references], tokenize=tokens).score / 100
    )


def chrf(texts: Sequence[str], references: Sequence[str]) -> float:
    return float(import_extra("sacrebleu").corpus_chrf(texts, [references]).score / 100)


def text_wer(context: TaskContext, results: Sequence[TaskResult]) -> Ratios:
    return text_errors(results, [result.written for result in results])


def text_bleu(context: TaskContext, results: Sequence[TaskResult]) -> Ratios:
    written, wanted = [x.written for x in results], [x.text for x in results]
    return [(bleu(written, wanted, [x.language for x in results]), 1)]


def text_chrf(context: TaskContext, results: Sequence[TaskResult]) -> Ratios:
    return [(chrf([x.written for x in results], [x.text for x in results]), 1)]


def wer_codec(context: TaskContext, results: Sequence[TaskResult]) -> Ratios:
    return context.speech_errors(results, [x.reference for x in results if x.reference])


def speech_bleu(context: TaskContext, results: Sequence[TaskResult]) -> Ratios:
    return [(bleu(*_spoken_and_wanted(context, results), [x.language for x in results]), 1)]


def speech_chrf(context: TaskContext, results: Sequence[TaskResult]) -> Ratios:
    return [(chrf(*_spoken_and_wanted(context, results)), 1)]


def _spoken_and_wanted(
    context: TaskContext, results: Sequence[TaskResult]
) -> tuple[list[str], list[str]]:
    """Without case and punctuation, which cannot be heard."""

    def plain(texts: Sequence[str]) -> list[str]:
        return list(map(" ".join, map(normalised_words, texts, (x.language for x in results))))

    return plain(context.transcribe(results, audio_outputs(results))), plain(
        [x.text for x in results]
    )


@dataclass(frozen=True)
class Translation:
    text: str
    audio: Audio
    fault: str | None


class Translate(Task):
    """From speech to a text in another language, and on to its speech. Needs a corpus of pairs."""

    metrics = (text_wer, text_bleu, text_chrf, wer, wer_codec, speech_bleu, speech_chrf)
    requires = ("sacrebleu",)

    def check(
        self, train: TrainConfig, model: ModelConfig, codec: CodecConfig, text: TextConfig
    ) -> None:
        if not train.loss_weights.text:
            raise ValueError(
                "train.tasks.translate must learn its text. Raise train.loss_weights.text"
            )
        if not text.can_be_written:
            raise ValueError("translate writes text. Use text.symbols characters, or SentencePiece")

    def views(self, config: BatchConfig) -> Sequence[type[View]]:
        return [SourceSpectrum if TranslateFrom.of(config).translate_from == "mel" else SourceCodes]

    def symbols(self, augmented: Augmented | None) -> Sequence[str]:
        return [END]

    def vocabulary(self, vocabulary: Vocabulary, config: BatchConfig) -> Vocabulary:
        is_mel = SourceSpectrum in self.views(config)
        return vocabulary.with_variant(SpeechFeatures(features=SPECTRUM_SIZE * is_mel))

    def describe(
        self,
        description: ModelDescription,
        source: InitSource,
        augmented: Augmented | None,
        frame_rate: float,
    ) -> ModelDescription:
        before = source.parent.vocabulary if source.checkpoint and source.parent else None
        if before and before.variants != description.vocabulary.variants:
            raise ValleError(
                "train.resume_from: the checkpoint differs in train.translate_from, so its state "
                "does not fit. Take weights alone from a bundle with train.warm_start."
            )
        augmented, view = _stored(augmented)
        seconds = augmented.longest(view) / (
            SPECTRUM_RATE if view is SourceSpectrum else frame_rate
        )
        return description.changed({"longest_source": max(description.longest_source, seconds)})

    def is_possible(self, utterances: Ids, augmented: Augmented | None) -> NDArray[np.bool_]:
        augmented, view = _stored(augmented)
        return augmented.lengths(utterances, 0, view) > 0

    def longest_source(self, longest_target: int, augmented: Augmented | None) -> int:
        augmented, view = _stored(augmented)
        return max(longest_target, augmented.longest(view) + 1)

    def example(self, inputs: TaskInputs) -> Example:
        source, text = (
            inputs.view(_stored(inputs.augmented)[1]),
            np.append(inputs.text, inputs.symbols.ids([END])),
        )
        return translate_example(source, text, inputs.speech, inputs.level, inputs.frame_rate)

    def size(self, lengths: TaskLengths) -> tuple[Ids, Ids]:
        source = lengths.is_ar * (lengths.view(_stored(lengths.augmented)[1]) + 1)
        return source + lengths.text + 1 + lengths.frames, lengths.frames + 2 * lengths.is_ar

    def run(
        self, synthesizer: Synthesizer, audio: Prompt, to: str, seed: int | None = None
    ) -> Translation:
        bundle, source = synthesizer.bundle, _source_of(audio, synthesizer.bundle)
        ids, has_ended = _write_text(synthesizer, source, to)
        request = Request.of_task(_example(bundle, source, ids), seeded(seed), Sampling())
        (generation,) = synthesizer.generator.generate([request])
        speech = faded(Audio(bundle.codec.decode(generation.codes), bundle.codec.sample_rate))
        text = detokenise(bundle.description.symbols[each] for each in ids[1:-1])
        return Translation(text, speech, generation.fault if has_ended else "did not end its text")

    def evaluate(self, context: TaskContext, case: EvalCase) -> TaskResult:
        target, codec, source = (
            case.target,
            context.bundle.codec,
            read_translation_source(case.target),
        )
        round_trip = decode_audio(codec, encode_audio(codec, read_recording(target)))
        done = self.run(context.synthesizer, source, target.language, case.seed)
        return TaskResult(case, source, done.audio, target.text, round_trip, written=done.text)


def _example(bundle: Bundle, source: NDArray[Any], text: Ids) -> Example:
    nothing = np.zeros((0, bundle.codec.levels), np.int64)
    return replace(translate_example(source, text, nothing, 0, bundle.codec.frame_rate), pace=0)


def _source_of(audio: Prompt, bundle: Bundle) -> NDArray[Any]:
    description, recording = bundle.description, recording_of(audio, bundle)
    if recording.audio.duration > (most := _BEYOND_TRAINING * description.longest_source):
        raise ValleError(
            f"{recording.name}: it lasts over {most:.1f} s, and the model was trained on shorter "
            "speech. Translate a sentence at a time."
        )
    return (
        spectrum_of(recording.audio)
        if SpeechFeatures.of(description.vocabulary).features
        else recording.codes
    )


@torch.inference_mode()
def _write_text(synthesizer: Synthesizer, source: NDArray[Any], language: str) -> tuple[Ids, bool]:
    """The language, each likeliest symbol and the end; and whether the model chose that end."""
    generator = cast(ArNarGenerator, synthesizer.generator)  # a flow model cannot translate
    description, model = synthesizer.bundle.description, generator.model
    table, known = SymbolTable(description.symbols), description.text
    first, end = table.ids([language_symbol(known.language_for(language)), END])
    writable = table.ids(sorted({*known.trained} - {*map(language_symbol, known.languages)}))
    ids, most = [first], round(_BEYOND_TRAINING * known.longest) + 1

    def so_far() -> TokenizedExample:
        return generator.tokenize(_example(synthesizer.bundle, source, np.array(ids)))[:-1]

    cache = generator.prefill([so_far()[:-1]])[1](most)
    while len(ids) <= most and ids[-1] != end:
        last = so_far()[-1:]
        x = model.embed(torch.as_tensor(last.input_ids, device=model.device))
        cache.extend(1)
        hidden = model.transformer.norm(
            generator.decode(x, x.new_tensor(last.positions[None]), cache)
        )
        choices = writable if len(ids) == 1 else np.append(writable, end)
        ids.append(choices[to_logits(model.symbol_logits(hidden))[0, choices].argmax()])
    return np.array([*ids[:-1], end]), bool(ids[-1] == end)
