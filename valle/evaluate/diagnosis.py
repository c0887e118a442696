"""What the scores mean: whether the model is usable, which part is at fault, and what to do."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from valle.bundle import ModelDescription
from valle.corpus.overview import HOURS_FOR_CODES, LITTLE_HOURS
from valle.evaluate.scores import metric_name
from valle.evaluate.synthesis import CONDITIONS
from valle.progress import format_count, format_hours

Metrics = Mapping[str, Any]

GIBBERISH = 0.6  # from this word error on, a further rise says nothing
_WORD_LOSS, _DOUBTFUL_JUDGE = 0.10, 0.30
_MOS_LOSS, _POOR_MOS = 0.6, 3.0
_SIMILARITY_LOSS, _SPEAKER_LOSS = 0.12, 0.25
_LENGTH_FAULTS = 0.15
_FEW_SENTENCES = 10
_OVERFITTED_RISE, _OVERFITTED_GAP = 1.05, 1.5
_FOR_OVERFITTING = "Add recordings, or raise train.dropout. More steps will not help."


@dataclass(frozen=True)
class Finding:
    part: str  # codec, model, NAR, or voice for a model that misses its speaker
    sentence: str


def verdict(metrics: Metrics, description: ModelDescription) -> str:
    findings = find_faults(metrics)
    if "protocol" in metrics and not description.takes_prompts:  # a list has other speakers
        findings = [finding for finding in findings if finding.part != "voice"]
    if findings:
        opening = "Not usable."
    elif metrics["wer"] is None:
        opening = "Not judged: word error could not be measured."
    elif (_reference(metrics) or 0) > _DOUBTFUL_JUDGE:
        opening = "Not judged: the recogniser fails on real speech too."
    else:
        opening = f"Usable. {_summary(metrics)}"
    parts = dict.fromkeys(finding.part for finding in findings)
    if "model" in parts:  # its voice cannot be right before its speech is
        parts.pop("voice", None)
    remedies = [_remedy(part, metrics, description) for part in parts]
    return " ".join([opening, *(f.sentence for f in findings), *remedies, *_caveats(metrics)])


def find_faults(metrics: Metrics) -> list[Finding]:
    findings = [*_word_faults(metrics)]
    for score, limit, what in (
        ("mos", _MOS_LOSS, "sounds worse than {}: its predicted listening score is {:.2f}"),
        ("similarity", _SIMILARITY_LOSS, "sounds less like the speaker than {}: similarity {:.2f}"),
        ("speaker_accuracy", _SPEAKER_LOSS, "gives the right speaker less often than {}: {:.0%}"),
    ):
        real, codec, generated = (metrics.get(f"{score}{x}") for x in ("_real", "_codec", ""))
        steps = [("codec", "the recordings", real, codec), ("model", "the codec", codec, generated)]
        losses = {part: a - b for part, _, a, b in steps if a is not None and b is not None}
        if (metrics["wer_codec"] or 0) >= GIBBERISH:
            losses.pop("model", None)
        for part, before, was, now in steps:
            if part in _blamed(losses, limit):
                against = f"{was:.0%}" if score == "speaker_accuracy" else f"{was:.2f}"
                findings.append(
                    Finding(
                        "voice" if part == "model" and score != "mos" else part,
                        f"The {part} {what.format(before, now)}, against {against}.",
                    )
                )
    if not metrics.get("mos_codec") and (metrics.get("mos") or _POOR_MOS) < _POOR_MOS:
        findings.append(Finding("model", f"The predicted listening score is {metrics['mos']:.2f}."))
    if (share := metrics["runaway_rate"] + metrics["cut_off_rate"]) > _LENGTH_FAULTS:
        findings.append(Finding("model", f"The model ends {share:.0%} of its sentences wrongly."))
    return findings


def word_losses(rates: Mapping[str, float | None]) -> dict[str, float]:
    """Each part's share of the word error. Each condition adds one part to the one before."""
    found, before = {}, 0.0
    parts = {"judge": "real", "codec": "codec", "NAR": "nar", "model": "generated"}
    for part, condition in parts.items():
        if (rate := rates.get(condition)) is not None:
            found[part], before = (min(rate, 1) - before) * (before < GIBBERISH), min(rate, 1)
    return found


def _word_faults(metrics: Metrics) -> Iterator[Finding]:
    rates = {condition: metrics[metric_name("wer", condition)] for condition in CONDITIONS}
    losses = word_losses(rates)
    losses.pop("judge" if "judge" in losses else "codec", None)  # a corpus may have only codes
    # On generated codes, the NAR levels can do harm that they do not do on true ones.
    if "NAR" in losses and max(rates["ar"], rates["codec"]) < GIBBERISH:
        harm = max(min(rates["generated"], 1) - rates["ar"], 0)
        losses |= {"NAR": max(losses["NAR"], harm), "model": losses["model"] - harm}
    reference = _reference(metrics)
    beside = "" if reference is None else f", against {reference:.0%} for real speech"
    for part in _blamed(losses, _WORD_LOSS if reference is not None else 2 * _WORD_LOSS):
        subject, rate = {
            "codec": ("The codec gets", rates["codec"]),
            "NAR": ("The NAR levels get", rates["generated"]),
            "model": ("The model gets", rates["generated"]),
        }[part]
        yield Finding(part, f"{subject} words wrong: word error is {rate:.0%}{beside}.")


def _blamed(losses: Mapping[str, float], limit: float) -> Sequence[str]:
    """The parts that exceed the limit; or the worst, if they only do so together."""
    if over := [part for part, loss in losses.items() if loss > limit]:
        return over
    return [max(losses, key=losses.__getitem__)] if sum(losses.values()) > limit else []


def _reference(metrics: Metrics) -> float | None:
    return metrics["wer_codec"] if metrics["wer_real"] is None else metrics["wer_real"]  # type: ignore[no-any-return]


def _summary(metrics: Metrics) -> str:
    scores = []
    for score, label, form in (
        ("wer", "Word error", ".1%"),
        ("mos", "The predicted listening score", ".2f"),
        ("similarity", "Similarity", ".2f"),
    ):
        if (value := metrics.get(score)) is not None:
            real = metrics.get(f"{score}_real")
            beside = "" if real is None else f" (the recordings: {real:{form}})"
            scores.append(f"{label} is {value:{form}}{beside}.")
    return " ".join(scores)


def _remedy(part: str, metrics: Metrics, description: ModelDescription) -> str:
    if part == "NAR":
        return "Raise train.nar_share."
    if part == "voice":
        return "Add recordings of that speaker, or give each voice a model with `valle finetune`."
    has_recordings = metrics["wer_real"] is not None or metrics["wer_codec"] is None
    if part == "codec":
        return "No training of the model can make up for its codec: " + (
            "raise codec.mimi.levels if it is under 32, or use cleaner recordings."
            if metrics.get("codec") == "mimi"
            else "set codec.name to mimi, as the voice preset does."
        )
    fit = description.provenance.get("fit")
    if fit is None:
        return "Compare its training and validation losses, to see whether it needs steps or data."
    diagnosis = _fit_diagnosis(fit)
    if description.provenance.get("initial_weights"):  # which have had other speech
        return " ".join(diagnosis)
    if description.model.recipe != "flow" and has_recordings and fit["hours"] < HOURS_FOR_CODES:
        return (
            f"{diagnosis[0]} With {format_hours(fit['hours'])} of speech, this recipe cannot "
            "learn to read any sentence. Use the voice preset, which needs about an hour."
        )
    if fit["hours"] < LITTLE_HOURS:
        return (
            f"{diagnosis[0]} Record about an hour: it had {format_hours(fit['hours'])} of speech."
        )
    return " ".join(diagnosis)


def _fit_diagnosis(fit: Mapping[str, float]) -> tuple[str, str]:
    """What the losses show, and what to do about it."""
    train, validation = fit["train_loss"], fit["validation_loss"]
    best, last = fit["best_loss"], fit["last_loss"]
    if fit["has_stopped"] or last > _OVERFITTED_RISE * best:
        return (
            f"It overfits: its validation loss rose from {best:.2f}, at step "
            f"{fit['best_step']:.0f}, to {last:.2f}.",
            _FOR_OVERFITTING,
        )
    losses = f"its loss is {train:.2f} in training and {validation:.2f} on validation data."
    if validation > _OVERFITTED_GAP * train:
        return f"It overfits: {losses}", _FOR_OVERFITTING
    return (
        f"It is undertrained: {losses}",
        "Raise train.steps, and train.epochs if it is set, or use a larger model.",
    )


def _caveats(metrics: Metrics) -> Iterator[str]:
    if (reference := _reference(metrics) or 0) > _DOUBTFUL_JUDGE:
        yield (
            f"Real speech has {reference:.0%} word error: check the transcripts, or name a larger "
            "Whisper in evaluate.recogniser."
        )
    if (real := metrics.get("mos_real") or _POOR_MOS) < _POOR_MOS:
        yield (
            f"The recordings' own predicted listening score is only {real:.2f}, and a model "
            "sounds like its recordings."
        )
    labels = {"mos": "The listening score", "similarity": "Similarity"}
    yield from (f"{labels[s]} was not measured." for s in labels if metrics.get(s) is None)
    if metrics["sentences"] < _FEW_SENTENCES:
        yield (
            f"This rests on only {format_count(metrics['sentences'], 'sentence')}, so it may be "
            "wrong. For more, raise evaluate.sentences, and make the test split large enough."
        )
