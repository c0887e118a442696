import itertools
import json
from dataclasses import replace

import numpy as np
import pytest
import tones

from benchmarks.recordings import utterances_of
from tests.projects import FLOW, run_stages, set_params
from tests.samples import utterance
from valle import Audio, ValleError
from valle.align import hmm
from valle.align.aligner import Aligner
from valle.align.config import AlignConfig
from valle.corpus.manifest import read_manifest, write_manifest
from valle.corpus.recordings import read_recording
from valle.corpus.records import Reject, RejectReason
from valle.data.dataset import DURATIONS, Dataset, Durations, steps_per_frame, write_durations
from valle.pipeline import paths
from valle.pipeline.stages.evaluate import aligned_rows
from valle.storage.checksums import checked_files, write_checksums


def test_viterbi_finds_the_best_path_of_each_utterance_in_a_batch():
    model, random = hmm.Hmm("ab", features=1), np.random.default_rng(0)
    chains = [model._chain(text.split()) for text in ("a _ b .", "ˈ b", "b , a _")]
    scores = [random.normal(0, 5, (steps, 10)).astype(np.float32) for steps in (11, 8, 9)]
    for own, chain, found in zip(scores, chains, hmm._viterbi(scores, chains), strict=True):
        paths = np.cumsum([(0, *m) for m in itertools.product((0, 1, 2), repeat=len(own) - 1)], 1)
        paths = paths[paths[:, -1] == len(chain.states) - 1]
        moves = np.diff(paths)
        allowed = ((moves < 2) | chain.is_optional[paths[:, 1:] - 1]).all(1)
        pauses = ((moves > 0) & chain.is_optional[paths[:, 1:]]).sum(1)
        totals = own[np.arange(len(own)), chain.states[paths]].sum(1) - hmm._PAUSE_COST * pauses
        assert found.tolist() == paths[np.where(allowed, totals, -np.inf).argmax()].tolist()


def whistled_corpus(count):
    """Utterances whose sounds and pauses have known lengths, in steps, and a reader of them."""
    random, corpus, clips, truths = np.random.default_rng(0), [], {}, []
    for number, text in enumerate(tones.SENTENCES[:count]):
        symbols = [part for word in text.split() for part in (word, "_")]
        lengths = random.integers(8, 30, 1 + len(symbols))
        lengths[2:-1:2] *= random.random(3) < 0.4
        pitches = np.repeat([tones.PITCHES.get(s, 0) for s in ["", *symbols]], 160 * lengths)
        tune = np.sin(2 * np.pi * np.cumsum(pitches) / tones.RATE) * (pitches > 0)
        clip = Audio((0.3 * tune + random.normal(0, 0.003, len(tune))).astype("f4"), tones.RATE)
        corpus.append(
            replace(utterance(number, duration=clip.duration), phonemes=" ".join(symbols))
        )
        clips[corpus[-1].id] = clip
        truths.append(lengths)
    return corpus, lambda u: clips[u.id], truths


def outcomes_of(corpus, read, **config):
    return [outcome for _, outcome in Aligner(corpus, read, AlignConfig(**config)).align(corpus)]


@pytest.mark.parametrize("minutes", [40, 0.4])
def test_each_sound_and_pause_gets_its_true_length(minutes):
    corpus, read, truths = whistled_corpus(40)
    found = np.array(outcomes_of(corpus, read, minutes=minutes))
    assert (found.sum(1) == np.sum(truths, 1)).all()
    assert np.abs(found.cumsum(1) - np.cumsum(truths, 1)).mean() < 3
    assert ((found > 0) == (np.array(truths) > 0)).mean() > 0.98


def test_five_minutes_of_real_speech_are_enough_to_catch_swapped_transcripts(speech):
    corpus = utterances_of(speech / "slt")
    texts, swapped = [u.phonemes for u in corpus], range(0, 100, 10)
    corpus = [
        replace(u, phonemes=texts[n - 10]) if n in swapped else u for n, u in enumerate(corpus)
    ]
    outcomes = outcomes_of(corpus, read_recording)
    rejected = {n: each for n, each in enumerate(outcomes) if isinstance(each, Reject)}
    assert rejected.keys() <= set(swapped)
    assert len(rejected) >= 9
    assert {reject.fault for reject in rejected.values()} == {RejectReason.MISFIT}


def test_a_table_whose_rows_are_all_shifted_is_refused(speech):
    corpus = utterances_of(speech / "slt")
    shifted = [replace(u, phonemes=corpus[n - 1].phonemes) for n, u in enumerate(corpus)]
    with pytest.raises(ValleError, match="Check that the rows are not shifted"):
        outcomes_of(shifted, read_recording)


def test_what_cannot_be_aligned_at_all_is_rejected_unread():
    corpus, read, _ = whistled_corpus(12)
    hurried, long = replace(utterance(98), phonemes="a " * 40), utterance(99, duration=121)
    *_, first, second = outcomes_of([*corpus, hurried, long], read, max_misfit=None)
    assert (first.fault, second.fault) == (RejectReason.MISFIT, RejectReason.TOO_LONG)


@pytest.mark.parametrize("frame_rate", [12.5, 25, 75, 86.13])
def test_durations_fill_the_frames_of_any_codec(tmp_path, frame_rate):
    toned = replace(utterance(0), phonemes="<tone:glad> a _ b .")
    write_durations(tmp_path, [toned], iter([[10, 30, 0, 41, 20]]))
    frames, steps = int(np.ceil(1.01 * frame_rate)), steps_per_frame(frame_rate)
    file = checked_files("dataset", tmp_path, write_checksums(tmp_path, [DURATIONS]))[DURATIONS]
    durations = Durations(file, np.array([5]), frame_rate).read(0, frames)
    assert durations.sum() == frames * steps
    seconds = durations[:-1] / steps / frame_rate
    assert seconds == pytest.approx([0.1, 0, 0.3, 0, 0.41], abs=0.014)


def test_a_misfit_is_listed_and_is_in_no_split(whistled_project, caplog):
    rows = read_manifest(paths.MANIFEST)
    bad = next(n for n, u in enumerate(rows) if u.split == "test")
    other = next(
        u for u in rows if not any(map(str.__eq__, u.text.split(), rows[bad].text.split()))
    )
    rows[bad] = replace(rows[bad], text=other.text, phonemes=other.phonemes)
    write_manifest(paths.MANIFEST, rows)
    with pytest.raises(ValleError, match="another manifest"):
        run_stages("hdf5")
    run_stages("align", "hdf5")
    (reject,) = map(json.loads, (paths.ALIGNMENT / "rejected.jsonl").read_text().splitlines())
    assert (reject["path"], reject["kind"]) == (rows[bad].audio, RejectReason.MISFIT)
    assert (
        f"Left out 1 utterance whose transcript does not fit, such as {rows[bad].id}" in caplog.text
    )
    dataset = Dataset(paths.DATASET)
    used = np.concatenate([dataset.indices(split) for split in ("train", "validation", "test")])
    assert set(range(len(rows))) - set(used.tolist()) == {bad}
    assert set(rows) - set(aligned_rows()) == {rows[bad]}


def test_a_project_without_the_stage_is_told_to_add_it(project):
    set_params(FLOW)
    with pytest.raises(ValleError, match="no align stage"):
        run_stages("train")
