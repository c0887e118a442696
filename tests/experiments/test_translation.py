import json
import shutil
import zipfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.model.examples import VOCABULARY
from tests.projects import error_of, output_of, run_stages, set_params, valle, write_params
from tests.tasks.test_every_task import check_early_refusal
from tests.train.ranks import on_ranks, run_case
from tests.training import training_with
from valle import Audio, ValleError
from valle.audio.clip import file_content
from valle.audio.io import read_audio
from valle.bundle import Bundle
from valle.codec.store import load_codec
from valle.corpus.config import CorpusConfig, MetadataConfig
from valle.corpus.manifest import read_manifest
from valle.corpus.preparation import prepare_corpus
from valle.corpus.recordings import read_translation_source
from valle.corpus.records import RejectReason
from valle.corpus.vocabulary import train_sentencepiece
from valle.data.loader import MicroBatch, RankBatch
from valle.experiments.translation import SpeechFeatures, Translate, bleu, chrf, translate_example
from valle.infer.synthesizer import Synthesizer
from valle.judge.wer import word_errors
from valle.model.config import ModelConfig
from valle.model.sequence import IGNORE_INDEX, collate, tokenize
from valle.pipeline import paths
from valle.recipe import new_model
from valle.text import espeak
from valle.text.config import TextConfig
from valle.text.frontend import TextFrontend, load_frontend_spec
from valle.text.orthography import detokenise

WORDS = {"de": ["eins", "zwei", "fünf", "acht"], "fr": ["un", "deux", "zéro", "huit"]}
TRANSLATING = {"tasks": {"speak": 1, "translate": 9}, "loss_weights.text": 4}
PIECES = {"text.symbols": "tokenizer", "text.pieces": 400}
HEADER = "src_audio\ttgt_text\ttgt_audio\ttgt_lang"


@pytest.fixture(scope="module")
def translator(tmp_path_factory, corpus, empty_state):
    """A barely trained project. Its targets are deflated in an archive."""
    shutil.copytree(empty_state, (folder := tmp_path_factory.mktemp("pairs")) / ".valle")
    (folder / "pairs").mkdir()
    random, rows = np.random.default_rng(0), [HEADER]
    with chdir(folder), zipfile.ZipFile("pairs/t.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for number, source in enumerate(sorted(corpus.rglob("*.flac"))[:14]):
            for language, words in WORDS.items():
                text = " ".join(random.choice(words, 4))
                speech = espeak.speak(text, language.replace("fr", "fr-fr"), "m3", 150, 45)
                archive.writestr(name := f"{language}/{number}.wav", file_content(speech, "WAV"))
                rows.append(f"{source}\t{text}\tt.zip/{name}\t{language}")
        Path("pairs/train.tsv").write_text("\n".join(rows))
    with chdir(folder):
        text = PIECES | {"corpus.language": "auto"}
        write_params(
            {f"train.{k}": v for k, v in TRANSLATING.items()} | text | {"corpus.path": "pairs"}
        )
        run_stages("fingerprint", "metadata", "codec", "hdf5", "augment", "train")
    return folder


@pytest.fixture
def pairs(translator, tmp_path):
    shutil.copytree(translator, tmp_path, dirs_exist_ok=True)
    return read_manifest(paths.MANIFEST)


def test_a_corpus_without_pairs_is_refused_before_anything_is_encoded(project, corpus):
    check_early_refusal(corpus, "translate", "needs pairs")


def test_a_source_is_held_out_in_all_its_languages(pairs):
    assert len(pairs) == 28
    assert len({(pair.original["sha256"], pair.split) for pair in pairs}) == 14


@pytest.mark.parametrize("source", ["mel", "codes"])
def test_one_source_is_learnt_in_both_languages_as_text_and_speech(pairs, source):
    set_params({"train.translate_from": source})
    run_stages("augment")
    settings = {"translate_from": source, "steps": 100, "learning_rate": 0.01, "model.layers": 2}
    training = training_with(**TRANSLATING | PIECES | settings)
    trainer, loader = training.start(None), training.loader
    for step in range(3):
        batch = loader.batch_at(step)
        assert batch.targets == sum(
            (x.targets != IGNORE_INDEX).sum() for x in batch.micro_batches[0].examples
        )
        assert sum(map(len, batch.micro_batches[0].examples)) <= 600
    sampled = (each for step in range(40) for each in loader.examples_at(step))
    own = {x.spoken[0]: x.example for x in sampled if x.task == "translate" and not x.example.level}
    first = pairs[min(own)].original
    both = [index for index in own if pairs[index].original == first]
    pack = [tokenize(own[index], training.description.vocabulary) for index in both]
    for step in range(100):
        trainer.step(step, RankBatch([MicroBatch(pack, step)], targets=100))
    codec = load_codec(paths.CODEC, torch.device("cpu"))
    synthesizer = Synthesizer(Bundle(training.description, trainer.eval_model(), codec, ""))
    assert len(both) == 2
    for pair in (pairs[index] for index in both):
        done = Translate().run(synthesizer, read_translation_source(pair), pair.language, seed=0)
        assert (done.text, done.fault) == (pair.text, None)
        assert done.audio.duration == pytest.approx(pair.duration, abs=0.2)


def test_no_example_sees_anothers_spectrum():
    torch.manual_seed(0)
    vocabulary, random = (
        VOCABULARY.with_variant(SpeechFeatures(features=6)),
        np.random.default_rng(0),
    )
    model, codes = new_model(ModelConfig(width=16, layers=1), vocabulary), np.ones((3, 3), int)
    sources = (random.normal(size=(frames, 6)).astype(np.float16) for frames in (5, 9))
    pack = [tokenize(translate_example(x, np.arange(2), codes, 0, 50), vocabulary) for x in sources]
    assert pack[0].positions[:5].tolist() == [0, 2, 4, 6, 8]
    alone = torch.cat([model(collate([tokens], 3))[0] for tokens in pack])
    torch.testing.assert_close(model(collate(pack, 3))[0], alone)


def test_the_command_writes_text_and_speech_and_the_evaluation_scores_both(pairs):
    source = pairs[0].original["path"]
    text = output_of(valle("translate", source, "--to", "de", "--seed", 0))
    assert Path(f"{Path(source).stem}.de.txt").read_text() == text
    assert read_audio(Path(f"{Path(source).stem}.de.wav")).duration > 0
    assert output_of(valle("translate", source, "--to", "deu", "--seed", 0)) == text
    assert "Use one of" in error_of(valle("translate", source, "--to", "es"))
    set_params({"evaluate.recogniser": "plugin:tones", "evaluate.task_sentences": 2})
    run_stages("evaluate")
    scores = json.loads(paths.METRICS.read_text())["tasks"]["translate"]
    assert None not in [scores[f"{of}_{n}"] for of in ("text", "speech") for n in ("bleu", "chrf")]
    assert "<h3>translate" in paths.REPORT.read_text()


def test_a_checkpoint_trained_on_spectra_is_not_continued_on_codes(pairs):
    checkpoint = next(Path(".valle/checkpoints").glob("*/*/checkpoint.json")).parent
    set_params({"train.translate_from": "codes", "train.resume_from": str(checkpoint)})
    with pytest.raises(ValleError, match=r"differs in train\.translate_from"):
        run_stages("augment", "train")


@pytest.mark.thorough
def test_it_trains_under_zero_from_another_bundles_blocks(pairs, trained):
    start = {"warm_start": {"from": str(trained / paths.MODEL), "blocks": ["transformer"]}}
    settings = TRANSLATING | PIECES | start | {"steps": 3, "packs_per_step": 2}
    ranks = on_ranks(2, {n: settings | {"engine": "deepspeed", "zero_stage": int(n)} for n in "23"})
    alone = run_case("alone", settings)["train_loss"]
    assert [ranks[n][0]["train_loss"] for n in "23"] == [pytest.approx(alone, rel=1e-4)] * 2


def test_each_bad_pair_has_its_reason_and_each_side_its_cap():
    Path("c").mkdir()
    hiss = np.random.default_rng(0).normal(0, 0.1, 48000).astype(np.float32)
    for name, seconds in (("short", 1), ("long", 3)):
        Audio(hiss[: seconds * 16000], 16000).save(f"c/{name}.wav")
    Path("c/bad.wav").write_text("no audio")
    Path("c/bad.zip").write_text("no archive")
    with zipfile.ZipFile("c/a.zip", "w") as archive:
        archive.write("c/short.wav", "s.wav")
    sliced = f"a.zip:35:{Path('c/short.wav').stat().st_size}"
    sides = {
        ("a.zip/s.wav", sliced): None,
        ("long.wav", "short.wav"): RejectReason.LONG_SOURCE,
        ("short.wav", "long.wav"): RejectReason.TOO_LONG,
        ("bad.wav", "short.wav"): RejectReason.CORRUPT,
        ("bad.zip/s.wav", "short.wav"): RejectReason.CORRUPT,
        ("a.zip/gone.wav", "short.wav"): RejectReason.NO_AUDIO,
        ("", "short.wav"): RejectReason.BAD_ROW,
    }
    rows = [f"{source}\tja gut\t{target}\tde" for source, target in sides]
    Path("c/p.tsv").write_text("\n".join([HEADER, *rows]))
    caps = MetadataConfig(max_duration=2, max_source_duration=2.5)
    found = prepare_corpus([CorpusConfig(path="c")], caps, TextFrontend())
    assert sorted(r.fault for r in found.rejects) == sorted(filter(None, sides.values()))
    assert [read_translation_source(pair).duration for pair in found.utterances] == [1]
    quoted = '"short.wav"\t"ja ""gut"""\t"a.zip/s.wav"\t"deu"'
    Path("c/p.tsv").write_text(
        "\n".join(["Of src_audio, tgt_text and tgt_lang", HEADER.upper(), quoted])
    )
    (pair,) = prepare_corpus([CorpusConfig(path="c")], caps, TextFrontend()).utterances
    assert (pair.text, pair.language) == ('ja "gut"', "de")
    Path("c/p.tsv").write_text("src_audio\ttgt_text\ttgt_audio\n")
    with pytest.raises(ValleError, match="line 1: 0 columns are called tgt_lang"):
        prepare_corpus([CorpusConfig(path="c")], caps, TextFrontend())
    for name in ("src_audio", "tgt_text", "tgt_audio", "tgt_lang"):
        Path("c/p.tsv").write_text("\n".join([HEADER.replace(name, name[:-1]), quoted]))
        with pytest.raises(ValleError, match=f"line 1: 0 columns are called {name}"):
            prepare_corpus([CorpusConfig(path="c")], caps, TextFrontend())
    Path("c/p.tsv").write_text("audio\ttgt_text\ttgt_lang\ttgt_audio\nshort.wav\tyes sir\ten\tx")
    (plain,) = prepare_corpus([CorpusConfig(path="c")], caps, TextFrontend()).utterances
    assert plain.original is None


def test_learnt_pieces_write_any_text_back(corpus):
    config = TextConfig(symbols="tokenizer", pieces=400)
    pieces = train_sentencepiece([CorpusConfig(path=str(corpus))], config)
    assert pieces == train_sentencepiece([CorpusConfig(path=str(corpus))], config)
    text = "We found fünf Bücher, n'est ce pas?"
    assert detokenise(TextFrontend(load_frontend_spec(config, pieces)).symbols(text, "de")) == text


def test_the_scores_of_texts():
    assert bleu(["a b c d e"], ["a b c d f"], ["de"]) == pytest.approx((4 * 3 * 2 / 120) ** 0.25)
    assert (chrf(["eins"], ["eins"]), chrf(["zwo"], ["eins"])) == (1, 0)
    assert word_errors("vier fünf einundzwanzig", "4, 5, 21", "de") == (0, 3)
