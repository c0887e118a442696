import numpy as np
import pytest

from valle.evaluate.config import GateConfig
from valle.evaluate.gate import decide, paired_interval

COUNT = 200
HARDNESS = np.random.default_rng(0).integers(1, 6, COUNT)  # errors in ten words, for any model


def scores(fewer_errors=0, similarity=0.8):
    """With one error fewer (or more, if negative) in that many sentences."""
    errors = HARDNESS - np.sign(fewer_errors) * (np.arange(COUNT) < abs(fewer_errors))
    return {"wer": [(int(e), 10) for e in errors], "similarity": [(similarity, 1)] * COUNT}


@pytest.mark.parametrize(
    ("challenger", "promotes", "words"),
    [
        (scores(), False, "no score is significantly better"),
        (scores(1), False, "no score is significantly better"),
        (scores(20), True, "word error is better. Word error: champion 3"),
        (scores(20, similarity=0.78), True, "word error is better"),
        (scores(20, similarity=0.76), False, "similarity may be worse by more than 0.03"),
        (scores(-20, similarity=0.81), True, "similarity is better"),
        (scores(-58, similarity=0.99), False, "word error may be worse by more than 3 points"),
    ],
)
def test_one_score_must_improve_while_the_other_stays_within_its_margin(
    challenger, promotes, words
):
    decision = decide(challenger, scores(), GateConfig(), seed=0)
    assert (decision.promotes, decision.scored) == (promotes, True)
    assert words in decision.reason


def test_equal_models_are_seldom_promoted():
    random = np.random.default_rng(1)

    def noisy():
        errors = zip(random.binomial(10, HARDNESS / 10), [10] * COUNT, strict=True)
        return scores() | {"wer": list(errors)}

    promoted = sum(decide(noisy(), noisy(), GateConfig(), seed=0).promotes for _ in range(30))
    assert promoted <= 3


def test_the_reason_gives_both_scores_and_the_interval_of_the_change():
    reason = decide(scores(200, similarity=0.9), scores(), GateConfig(), seed=0).reason
    before, words = HARDNESS.mean() / 10, "(95% interval of the change: -10.0 to -10.0 points)."
    assert f"Word error: champion {before:.1%}, challenger {before - 0.1:.1%} {words}" in reason
    assert "champion 0.800, challenger 0.900 (95% interval of the change: +0.100 to +0" in reason


def test_the_interval_is_that_of_the_differences():
    low, high = paired_interval(scores(20)["wer"], scores()["wer"], seed=0)
    spread = 1.96 * np.sqrt(0.1 * 0.9 / COUNT) / 10
    assert (low, high) == pytest.approx((-0.01 - spread, -0.01 + spread), abs=6e-4)


@pytest.mark.parametrize(("limit", "promotes"), [(0.25, False), (0.35, True)])
def test_the_first_champion_must_pass_the_limit(limit, promotes):
    decision = decide(scores(), None, GateConfig(first_max_wer=limit), seed=0)
    assert decision.promotes == promotes
    assert f"the limit of {limit:.0%}" in decision.reason


@pytest.mark.parametrize("score", ["wer", "similarity"])
@pytest.mark.parametrize("missing", [[], [(float("nan"), 1)] * COUNT, [(0, 0)] * COUNT])
def test_a_missing_score_never_promotes(score, missing):
    best, lax = scores(200, similarity=1), GateConfig(first_max_wer=9, wer_margin=9)
    for challenger, champion in [
        (best | {score: missing}, None),
        (best | {score: missing}, scores()),
        (best, scores() | {score: missing}),
    ]:
        decision = decide(challenger, champion, lax, seed=0)
        assert (decision.promotes, decision.scored) == (False, False)


@pytest.mark.parametrize(
    ("fewer_errors", "mos", "promotes", "words"),
    [
        (20, 3.9, True, "word error is better"),
        (200, 3.5, False, "listening score may be worse by more than 0.2"),
        (0, 4.1, True, "listening score is better"),
        (20, None, False, "No listening score was measured"),
    ],
)
def test_the_listening_score_counts_like_the_others(fewer_errors, mos, promotes, words):
    challenger = scores(fewer_errors) | {"mos": [(mos, 1)] * COUNT if mos else []}
    champion = scores() | {"mos": [(4.0, 1)] * COUNT}
    decision = decide(challenger, champion, GateConfig(), seed=0, with_mos=True)
    assert decision.promotes == promotes
    assert words in decision.reason


@pytest.mark.parametrize(("mos", "promotes"), [(4.0, True), (2.2, False)])
def test_the_first_champion_must_sound_nearly_as_good_as_the_recordings(mos, promotes):
    config, real = GateConfig(first_max_wer=1, first_max_mos_loss=0.6), {"mos": [(4.4, 1)] * COUNT}
    decision = decide(scores() | {"mos": [(mos, 1)] * COUNT}, None, config, 0, True, real)
    assert (decision.promotes, decision.scored) == (promotes, True)
