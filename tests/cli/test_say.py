import shutil
from pathlib import Path

import pytest
import soundfile
from typer.testing import CliRunner

from tests.samples import record
from valle import ValleError
from valle.cli.main import app
from valle.pipeline import paths

TABLE = """\
text,output,prompt,voice,seed
"We found, my sister found.",a.wav,me.flac,,1.0

We found flowers. We found pictures.,deep/b.flac,,kept,2
We found,c,,,
"""


def run(*arguments, **options):
    return CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False, **options).output


@pytest.fixture(autouse=True)
def model_and_prompt(in_scratch_folder, trained, corpus):
    shutil.copytree(trained / paths.MODEL, paths.MODEL)
    shutil.copy(corpus / "m1/0000.flac", "me.flac")


def test_the_text_comes_from_an_argument_a_file_or_standard_input():
    text, options = "We found flowers.\nWe found.", ("--prompt", "me.flac", "--seed", 0, "-o")
    Path("text.txt").write_text(text, encoding="utf-16")
    run("say", text, *options, "0.wav")
    run("say", "--file", "text.txt", *options, "1.wav")
    run("say", "-", *options, "2.wav", input=text)
    run("say", *options, "3.wav", input=text.encode("utf-16"))
    run("say", text, "-S", "top-k=2", *options, "4.wav")
    outputs = [Path(f"{number}.wav").read_bytes() for number in range(5)]
    assert [content == outputs[0] for content in outputs] == [True] * 4 + [False]


def test_a_text_that_names_a_file_gets_a_hint(caplog):
    run("say", "we", "-o", "a.wav")
    assert "use --file" not in caplog.text
    Path("we").touch()
    run("say", "we", "-o", "a.wav")
    assert "use --file" in caplog.text


def test_voices_are_added_listed_and_removed():
    run("voices", "add", "Zoë <1>", "me.flac", "--text", "we\x1b[2J")
    assert run("voices", "list").split()[::4] == ["Zoë", r"we\x1b[2J"]
    with pytest.raises(ValleError, match="exists"):
        run("voices", "add", "Zoë <1>", "me.flac")
    run("voices", "add", "Zoë <1>", "me.flac", "--replace")
    assert "out.wav" in run("say", "we", "--voice", "Zoë <1>", "-o", "out.wav")
    run("voices", "remove", "Zoë <1>")
    assert "No voices" in run("voices", "list")


def test_a_batch_writes_what_single_calls_would_and_then_only_what_changed(corpus):
    def rerun():
        before = {path: path.stat().st_ino for path in Path("out").rglob("*.*")}
        run("say", "--batch", "table.csv", "-o", "out")
        return sorted(p.name for p in Path("out").rglob("*.*") if p.stat().st_ino != before.get(p))

    run("voices", "add", "kept", "me.flac")
    Path("table.csv").write_text(TABLE)
    assert rerun() == ["a.wav", "b.flac", "c.wav"]
    run("say", "We found, my sister found.", "--prompt", "me.flac", "--seed", 1, "-o", "a.wav")
    assert soundfile.read("a.wav")[0].tolist() == soundfile.read("out/a.wav")[0].tolist()
    assert rerun() == []
    Path("out/a.wav").unlink()
    Path("table.csv").write_text(TABLE.replace("We found,c", "My sister,c"))
    assert rerun() == ["a.wav", "c.wav"]
    shutil.copy(corpus / "f2/0003.flac", "me.flac")
    run("voices", "add", "kept", "me.flac", "--replace")
    assert rerun() == ["a.wav", "b.flac"]


def test_a_row_that_fails_is_named_and_stops_no_other():
    real = record("0003.wav").read_bytes()
    Path("t.tsv").write_text("text\tprompt\n...\t\nwe\tgone.wav\nwe\t\nwe\t\n")
    with pytest.raises(ValleError, match="3 of 4 rows failed") as error:
        run("say", "--batch", "t.tsv")
    nothing, gone, taken = str(error.value).splitlines()[1:]
    assert nothing.startswith("t.tsv, line 2: '...' holds nothing")
    assert gone.startswith("t.tsv, line 3: gone.wav: no such file")
    assert taken.startswith("t.tsv, line 4: 0003.wav exists")
    assert (Path("0003.wav").read_bytes(), Path("0004.wav").is_file()) == (real, True)


def test_a_file_that_cannot_be_written_stops_no_other():
    Path("t.csv").write_text("id,text\nme.flac/a,we\nch1.intro,we\n")
    with pytest.raises(ValleError, match=r"line 2: me\.flac: File exists"):
        run("say", "--batch", "t.csv")
    assert Path("ch1.intro.wav").is_file()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("", "no rows"),
        ("output\na", "line 1: no column text"),
        ("text,seeed\nwe,1", "line 1: an unknown or second column 'seeed'"),
        ("text\nwe, too", "line 2: more cells"),
        ('text\nwe\n"we\nfound', "line 3: not CSV"),
        ("text,seed\nwe,x", "line 2: the seed is 'x'"),
        ("text,seed\nwe,1.000", "line 2: the seed is '1.000'"),
        ("text,output\nwe,../a.wav", "line 2: the output ../a.wav is not within"),
        ("text,output\nwe,a.txt", "line 2: a.txt: unknown audio format"),
        ("text,output\nwe,a\nwe,a.wav", "line 3: a.wav is named twice"),
    ],
)
def test_a_bad_table_is_refused_before_anything_is_said(table, message):
    Path("t.csv").write_text(table)
    with pytest.raises(ValleError, match=message):
        run("say", "--batch", "t.csv", "--model", "absent")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["say", "we"], "-o out.wav"),
        (["say", "we", "-o", "a.m4a"], r"End the name in \.m4b"),
        (["say", "we", "--file", "a", "-o", "a.wav"], "only one of"),
        (["say", "we", "--prompt", "me.flac", "-o", "artifacts/../me.flac"], "is the prompt"),
        (["say", "we", "-S", "top_k", "-o", "a.wav"], "has no value"),
        (["say", "we", "--recogniser", "x", "-o", "a.wav"], "without --best-of"),
        (["voices", "add", "random", "me.flac"], "cannot name a voice"),
        (["voices", "add", "a\nb", "me.flac"], "cannot name a voice"),
        (["voices", "remove", "nobody"], "no voice 'nobody'"),
        (["evaluate", "--model", "other"], "need --list"),
        (["serve", "--host", "0.0.0.0"], "Set VALLE_API_KEY"),
    ],
)
def test_bad_arguments_get_a_message(arguments, message):
    with pytest.raises(ValleError, match=message):
        run(*arguments)
