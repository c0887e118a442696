"""`valle say --file`, with the base model."""

from pathlib import Path

import av
import numpy as np
import pytest
import tones
from typer.testing import CliRunner

from valle import ValleError
from valle.audio.io import is_synthetic, read_audio
from valle.audio.levels import window_levels
from valle.cli.main import app
from valle.infer.narration import Narrator

BOOK = "# One\n\nWe found flowers. Then we ran home.\n\n# Two/2\n\nIt rained all day.\n"


@pytest.fixture(autouse=True)
def book(in_scratch_folder, base, monkeypatch):
    monkeypatch.setattr("valle.api.load_synthesizer", lambda *_: base._synthesizer)
    Path("book.md").write_text(BOOK)


def say(*arguments):
    words = ["say", "--file", "book.md", *arguments]
    return CliRunner().invoke(app, words, catch_exceptions=False).output


def test_only_what_changed_or_is_retaken_is_spoken_again():
    def chapters():
        return {path.name: path.read_bytes() for path in sorted(Path("out").glob("*.wav"))}

    arguments = ("-o", "out", "--format", "wav", "--subtitles", "out/text.srt")
    assert "5 spoken, 0 reused" in say(*arguments)
    assert list(first := chapters()) == ["01-One.wav", "02-Two-2.wav"]
    assert "It rained all day." in Path("out/text-02.srt").read_text()
    assert ("0 spoken, 5 reused" in say(*arguments), chapters()) == (True, first)

    Path("book.md").write_text(BOOK.replace("We found", "So we sat down. We found"))
    assert "1 spoken, 5 reused" in say(*arguments)
    assert [chapters()[name] == first[name] for name in first] == [False, True]
    assert "1 spoken, 5 reused" in say(*arguments, "--retake", "rained ALL")
    assert (retaken := chapters())["02-Two-2.wav"] != first["02-Two-2.wav"]
    assert ("0 spoken" in say(*arguments), chapters()) == (True, retaken)
    with pytest.raises(ValleError, match="no sentence holds 'snow'"):
        say(*arguments, "--retake", "snow")

    Path("out/text-01.srt").write_text("My corrections.")
    with pytest.raises(ValleError, match="not as valle wrote it"):
        say(*arguments)


def test_a_sound_that_the_model_lacks_is_reported_once(caplog):
    Path("book.md").write_text("We met [[ʁɛm]].\n\nThen [[ʁɛm]] left.\n")
    say("-o", "book.wav")
    assert caplog.text.count("never learnt") == 1


def test_one_file_has_what_python_gives_and_a_mistake_has_its_place(base):
    say("-o", "book.wav", "--seed", "0")
    wanted = base.synthesize(BOOK, seed=0).samples
    np.testing.assert_allclose(read_audio(Path("book.wav")).samples, wanted, atol=1e-3)
    Path("book.md").write_text(f"{BOOK}\n[A [note]] and \u03bb\u03cc\u03b3\u03bf\u03c2.")
    with pytest.raises(ValleError, match=r"book\.md, 'Two/2': en-us cannot read .* --lexicon"):
        say("-o", "book.wav")


def test_an_interrupted_book_resumes(monkeypatch):
    takes = Narrator._takes

    def until_the_second_chapter(self, chunks, groups):
        if chunks[0].text == "Two/2":
            raise KeyboardInterrupt
        return takes(self, chunks, groups)

    with monkeypatch.context() as interrupting:
        interrupting.setattr(Narrator, "_takes", until_the_second_chapter)
        say("-o", "book.flac")
    assert not list(Path().glob("*book.flac*"))
    assert "2 spoken, 3 reused" in say("-o", "book.flac")


def test_an_m4b_has_chapter_marks_and_acx_files_meet_its_limits():
    say("-o", "book.m4b", "--subtitles", "book.vtt")
    with av.open("book.m4b") as file:
        one, two = file.chapters()
    assert [one["metadata"]["title"], two["metadata"]["title"]] == ["One", "Two/2"]
    seconds = read_audio(Path("book.m4b")).duration
    assert two["end"] * two["time_base"] == pytest.approx(seconds, abs=0.1)
    cue = Path("book.vtt").read_text().partition("\nTwo/2")[0].splitlines()[-1]
    assert 0.5 < float(cue[6:12]) - two["start"] * two["time_base"] < 0.8
    assert is_synthetic(Path("book.m4b"))

    assert "0 spoken" in say("-o", "acx", "--preset", "acx")
    for path in Path("acx").iterdir():
        with av.open(path) as file:
            stream = file.streams.audio[0]
            assert (stream.bit_rate, stream.rate, stream.channels) == (192_000, 44_100, 1)
        audio = read_audio(path)
        assert -23 < 20 * np.log10(audio.samples.std()) < -18
        assert 20 * np.log10(np.abs(audio.samples).max()) < -3
        levels = 20 * np.log10(window_levels(audio)[3:-3])
        assert -90 < levels[:22].min() <= max(levels[:22].max(), levels[-50:].max()) < -60


def test_check_retakes_bad_sentences_and_lists_those_in_doubt(monkeypatch):
    Path("book.md").write_text("We found flowers. Then we ran home. It rained all day.")
    heard = iter(["we found flours", "nothing", "it", "Then we ran home.", "it rained", "it"])
    monkeypatch.setattr(tones, "transcribe", lambda clips, _: [next(heard) for _ in clips])
    for counts in ("3 spoken, 0 reused, 3 further takes.", "0 spoken, 3 reused."):
        printed = say("-o", "out.wav", "--check", "--recogniser", "plugin:tones").splitlines()
        assert (printed[1], len(printed)) == (f"Sentences: {counts}", 4)
        _, time, rest = printed[3].split(" ", 2)
        assert rest == "'It rained all day.': heard as 'it rained'"
        assert 2 < float(time[6:]) < read_audio(Path("out.wav")).duration - 0.6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "a.wav", "--preset", "acx"], "a file for each chapter"),
        (["-o", "out", "--preset", "acx", "--loudness", "-16"], "sets the loudness"),
        (["-o", "a.wav", "--format", "mp3"], "is for a folder"),
        (["-o", "a.wav", "--subtitles", "a.txt"], "unknown subtitle format"),
        (["-o", "a.mp3", "--sample-rate", "50000"], "MP3 has no rate"),
        (["-o", "a.wav", "--loudness", "16"], "loudness is 16"),
        (["-o", "a.wav", "--lexicon", "none.txt"], "none.txt: no such file"),
    ],
)
def test_options_that_cannot_work_are_refused(arguments, message):
    with pytest.raises(ValleError, match=message):
        say(*arguments)
