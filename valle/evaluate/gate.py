"""Whether a challenger may replace the champion, by a paired bootstrap over sentences."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from valle.evaluate.config import GateConfig
from valle.evaluate.scores import Ratios, percentile_interval, resample_ratio

Scores = Mapping[str, Ratios]  # by score, for the same sentences in the same order

_LABELS = {"wer": "word error", "similarity": "similarity", "mos": "listening score"}
_RESAMPLES = 4000  # more than for a report, since a decision rests on the interval's ends


@dataclass(frozen=True)
class Decision:
    promotes: bool
    scored: bool  # False where there was too little to judge by
    reason: str
    figures: Mapping[str, float]


def decide(
    challenger: Scores,
    champion: Scores | None,
    config: GateConfig,
    seed: int,
    with_mos: bool = False,
    real: Scores | None = None,
) -> Decision:
    """`real` are the recordings' scores."""
    labels = {score: label for score, label in _LABELS.items() if with_mos or score != "mos"}
    count = max(map(len, challenger.values()))
    sides = [challenger] if champion is None else [challenger, champion]
    if missing := [labels[s] for s in labels if not all(_is_complete(side[s]) for side in sides)]:
        return Decision(False, False, f"No {' and no '.join(missing)} was measured.", {})
    figures = {"sentences": count, **{s: mean(challenger[s]) for s in labels}}
    if champion is None:
        passes = figures["wer"] <= config.first_max_wer
        reason = (
            f"There is no champion yet. Word error is {figures['wer']:.1%} on {count} sentences, "
            f"{'within' if passes else 'above'} the limit of {100 * config.first_max_wer:g}%."
        )
        if with_mos and real and real["mos"] and (most := config.first_max_mos_loss) is not None:
            loss = mean(real["mos"]) - figures["mos"]
            passes &= loss <= most
            reason += (
                f" Its listening score is {figures['mos']:.2f} and the recordings' "
                f"{figures['mos'] + loss:.2f}. It is allowed to be {most:g} lower."
            )
        return Decision(passes, True, reason, figures)

    changes = {s: paired_interval(challenger[s], champion[s], seed) for s in labels}
    for score, (low, high) in changes.items():
        figures[f"champion_{score}"] = mean(champion[score])
        figures |= {f"{score}_change_low": low, f"{score}_change_high": high}
    # What each score gains at the least favourable end of its interval.
    gains = {score: -high if score == "wer" else low for score, (low, high) in changes.items()}
    margins = {score: getattr(config, f"{score}_margin") for score in labels}
    better = [labels[s] for s in labels if gains[s] > 0]
    worse = [
        f"{labels[s]} may be worse by more than {_as_difference(s, margin, 'g')}"
        for s, margin in margins.items()
        if gains[s] < -margin
    ]
    finding = " and ".join([f"{label} is better" for label in better] + worse)
    details = " ".join(_comparison(score, figures) for score in labels)
    reason = f"On {count} sentences, {finding or 'no score is significantly better'}. {details}"
    return Decision(bool(better) and not worse, True, reason, figures)


def _comparison(score: str, figures: Mapping[str, float]) -> str:
    form, scale, digits = (".1%", 100, 1) if score == "wer" else (".3f", 1, 3)
    low, high = figures[f"{score}_change_low"], figures[f"{score}_change_high"]
    return (
        f"{_LABELS[score].capitalize()}: champion {figures[f'champion_{score}']:{form}}, "
        f"challenger {figures[score]:{form}} (95% interval of the change: "
        f"{scale * low:+.{digits}f} to {_as_difference(score, high, f'+.{digits}f')})."
    )


def _as_difference(score: str, value: float, form: str) -> str:
    return f"{100 * value:{form}} points" if score == "wer" else f"{value:{form}}"


def mean(ratios: Ratios) -> float:
    errors, size = np.sum(ratios, axis=0)
    return float(errors / size)


def paired_interval(first: Ratios, second: Ratios, seed: int) -> tuple[float, float]:
    """The 95% interval of first minus second. Each draw takes the same sentences from both."""
    a, b = (resample_ratio(side, seed, _RESAMPLES) for side in (first, second))
    return percentile_interval(a - b)


def _is_complete(ratios: Ratios) -> bool:
    return bool(ratios and np.isfinite(ratios).all() and sum(size for _, size in ratios))
