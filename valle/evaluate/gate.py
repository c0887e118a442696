"""Whether a challenger may replace the champion, by a paired bootstrap over sentences."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from valle.evaluate.config import GateConfig
from valle.evaluate.scores import Ratios

Scores = Mapping[str, Ratios]  # by score, for the same sentences in the same order

_LABELS = {"wer": "word error", "similarity": "similarity", "mos": "listening score"}
_RESAMPLES = 4000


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
    if missing := [labels[s] for s in labels if not all(_is_whole(side[s]) for side in sides)]:
        return Decision(False, False, f"No {' and no '.join(missing)} was measured.", {})
    figures = {"sentences": count, **{s: mean(challenger[s]) for s in labels}}
    if champion is None:
        passes = figures["wer"] <= config.first_max_wer
        reason = (
            f"No champion yet. Word error is {figures['wer']:.3f} on {count} sentences, "
            f"{'within' if passes else 'above'} the limit of {config.first_max_wer:g}."
        )
        if with_mos and real and real["mos"] and (most := config.first_max_mos_loss) is not None:
            loss = mean(real["mos"]) - figures["mos"]
            passes &= loss <= most
            reason += (
                f" Its listening score is {figures['mos']:.2f} and the recordings' "
                f"{figures['mos'] + loss:.2f}; it may be {most:g} lower."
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
    worse = [f"{labels[s]} may be over {m:g} worse" for s, m in margins.items() if gains[s] < -m]
    finding = " and ".join([f"{label} is better" for label in better] + worse)
    details = "; ".join(
        f"{label} {figures[f'champion_{s}']:.3f} to {figures[s]:.3f} "
        f"({changes[s][0]:+.3f} to {changes[s][1]:+.3f})"
        for s, label in labels.items()
    )
    reason = f"On {count} sentences, {finding or 'no score is surely better'}: {details}."
    return Decision(bool(better) and not worse, True, reason, figures)


def mean(ratios: Ratios) -> float:
    errors, size = np.sum(ratios, axis=0)
    return float(errors / size)


def paired_interval(first: Ratios, second: Ratios, seed: int) -> tuple[float, float]:
    """The 95% interval of first minus second. Each draw takes the same sentences from both."""
    pairs = np.array([first, second], float)  # (2, sentences, 2)
    even = np.full(len(first), 1 / len(first))
    sums = np.random.default_rng(seed).multinomial(len(first), even, _RESAMPLES) @ pairs
    means = sums[..., 0] / sums[..., 1].clip(min=1)
    low, high = np.percentile(means[0] - means[1], [2.5, 97.5])
    return float(low), float(high)


def _is_whole(ratios: Ratios) -> bool:
    return bool(ratios and np.isfinite(ratios).all() and sum(size for _, size in ratios))
