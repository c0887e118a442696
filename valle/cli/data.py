"""Commands for corpora and training data: download, sample and inspect."""

import json
import logging
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from valle.corpus.choices import Layout, Role
from valle.errors import ValleError
from valle.redaction import printable

log = logging.getLogger(__name__)

_ROWS_SHOWN, _REJECTS_SHOWN, _BAR = 10, 20, 40


def download(
    name: Annotated[
        Literal["libritts", "librispeech", "ljspeech", "vctk"], typer.Argument(help="The corpus.")
    ],
    parts: Annotated[
        list[str] | None,
        typer.Option("--part", help="Such as dev-clean, or all. Default: train-clean-100."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A folder. Default: data/NAME.")
    ] = None,
    mirror: Annotated[
        str | None, typer.Option(help="The URL of another folder with the same archives.")
    ] = None,
    sha256: Annotated[
        str | None, typer.Option(help="The sum to expect, for an archive that was packed anew.")
    ] = None,
) -> None:
    """Download and unpack a public corpus. It resumes, and checks the sums."""
    from valle.corpus.download import download_corpus

    folder = output or Path("data", name)
    download_corpus(name, parts or [], folder, mirror, sha256)
    print(f"{name} is in {folder}. Set corpus.path to it.")


def sample(
    count: Annotated[int, typer.Option(min=1, max=1000, help="How many examples.")] = 8,
    step: Annotated[int, typer.Option(min=1, max=10**7, help="The step to begin with.")] = 1,
    output: Annotated[Path, typer.Option("--output", "-o", help="A folder.")] = Path(
        "artifacts/samples"
    ),
) -> None:
    """Write what the model is fed in training: each text, with its prompt and target as audio."""
    from valle.bundle import require_codec
    from valle.codec.store import load_codec
    from valle.data.augmented import open_augmented
    from valle.data.dataset import Dataset
    from valle.data.loader import Loader, symbols_of, vocabulary_of
    from valle.data.preview import write_examples
    from valle.hardware import best_device
    from valle.params import read_params
    from valle.pipeline import paths

    params, dataset = read_params(), Dataset(paths.DATASET)
    require_codec(paths.CODEC, dataset.codec.fingerprint)
    augmented = open_augmented(paths.AUGMENTED, dataset, params.train)
    symbols = symbols_of(dataset, params.train, augmented)
    vocabulary = vocabulary_of(dataset, symbols)
    loader = Loader(dataset, symbols, vocabulary, params.train, augmented, params.model)
    codec = load_codec(paths.CODEC, best_device())
    for line in write_examples(loader, paths.MANIFEST, codec, step - 1, count, output):
        print(printable(line))
    print(f"Written to {output}, and described in its examples.jsonl.")


def inspect(
    corpus: Annotated[
        str | None,
        typer.Argument(
            metavar="[CORPUS]",
            help="A folder or a table: a path or an s3:// URL. Default: the project's corpora.",
        ),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the summary and every reject as JSON.")
    ] = False,
    rows: Annotated[bool, typer.Option("--rows", help="Print the manifest as JSON Lines.")] = False,
    language: Annotated[str | None, typer.Option(help="Default: detected.")] = None,
    layout: Annotated[Layout | None, typer.Option(help="Default: detected.")] = None,
    role: Annotated[Role | None, typer.Option(help="Noise needs no transcripts.")] = None,
) -> None:
    """Show what a corpus holds, and why anything is left out.

    In a project folder, the settings of its params.yaml apply.
    """
    from valle.corpus.config import OneCorpus, OtherCorpus
    from valle.corpus.manifest import manifest_row
    from valle.corpus.overview import overview
    from valle.corpus.preparation import prepare_corpus
    from valle.corpus.snapshot import local_copy
    from valle.corpus.splits import assign_splits
    from valle.corpus.vocabulary import train_sentencepiece
    from valle.params import PARAMS_FILE, Params, read_params
    from valle.text.frontend import TextFrontend, load_frontend_spec

    if as_json and rows:
        raise ValleError("--json and --rows print different things. Give one of them.")
    if not corpus and (language or layout or role):
        raise ValleError("--language, --layout and --role describe one corpus. Name it.")
    params = read_params() if PARAMS_FILE.is_file() or not corpus else Params()
    if corpus:
        own = next((c for c in params.corpus.each() if c.path == corpus), OneCorpus())
        given = {"language": language or own.language, "layout": layout or own.layout}
        given |= own.model_dump(include={"own_splits", "synthetic"})
        role = role or (own.role if isinstance(own, OtherCorpus) else "train")
        one = OneCorpus() if role == "train" else OtherCorpus(path=corpus, role=role, name=role)
        corpora = [one.model_copy(update=given | {"path": local_copy(corpus)})]
    else:
        corpora = params.corpus.at([local_copy(c.path) for c in params.corpus.each()]).each()
    reader = TextFrontend(
        load_frontend_spec(params.text, train_sentencepiece(corpora, params.text))
    )
    found = prepare_corpus(corpora, params.metadata, reader, remember=PARAMS_FILE.is_file())

    if not rows:
        summary = overview(found.utterances) | {"layouts": found.layouts, "unused": found.spares}
        summary["defects"] = found.defects
        summary["rejected"] = [reject.row() for reject in found.rejects]
        print(json.dumps(summary, indent=2) if as_json else printable("\n".join(_lines(summary))))
    found.require_any()
    if found.rejects and not as_json:
        log.warning("%d left out:\n%s", len(found.rejects), "\n".join(found.reject_counts()))
    for line in found.defect_counts() if rows else ():
        log.warning("%s", line)
    try:
        is_split = role in (None, "train")
        others = () if corpus else params.corpus.others
        found_rows = found.utterances
        split = assign_splits(found_rows, params.metadata, others) if is_split else found_rows
        manifest = map(manifest_row, split)
    except ValleError as error:
        log.warning("%s", error)
        manifest = map(lambda u: manifest_row(u) | {"split": None}, found.utterances)  # noqa: C417
    for row in manifest if rows else ():
        print(json.dumps(row))


def _lines(summary: dict[str, Any]) -> Iterator[str]:
    yield from (f"{path}: {layout} layout" for path, layout in summary["layouts"].items())
    if summary["noise_hours"]:
        yield f"hours of noise: {summary['noise_hours']:.3f}"
    if summary["utterances"] or not summary["noise_hours"]:
        yield (
            f"utterances: {summary['utterances']}, speakers: {summary['speakers']}, "
            f"hours: {summary['hours']:.2f}, left out: {len(summary['rejected'])}"
        )
    if summary["machine_transcripts"]:
        yield f"machine transcripts: {summary['machine_transcripts']}"
    yield from (f"not used: {count} {kind}" for kind, count in summary["unused"].items())
    for what in ("language", "speaker"):
        hours = [f"{h:10.3f}  {name}" for name, h in summary[f"hours_by_{what}"].items()]
        yield from _section(f"Hours by {what}", hours)
    tallest = max((row["utterances"] for row in summary["durations"]), default=0)
    bars = [
        f"{row['from']:3} to {row['to']:3} s {row['utterances']:9}  "
        + "#" * -(-_BAR * row["utterances"] // tallest)
        for row in summary["durations"]
    ]
    yield from _section("Durations", bars, len(bars))
    rare = [
        f"{row['symbol']}  in {row['utterances']}, such as {row['example']}"
        for row in summary["rare_symbols"]
    ]
    yield from _section("Rare symbols", rare)
    for kind, title in (("audio", "The same audio"), ("text", "The same text and speaker")):
        groups = summary["duplicates"][kind]
        yield from _section(title, [f"{len(ids)} times: {', '.join(ids[:3])}" for ids in groups])
    for defect, paths in summary["defects"].items():
        yield from _section(f"Recordings with a defect: {defect}", paths)
    rejects = [f"{reject['path']}: {reject['reason']}" for reject in summary["rejected"]]
    yield from _section("Left out", rejects, _REJECTS_SHOWN)
    yield from _section("What it can give", textwrap.wrap(summary["advice"] or "", 88))


def _section(title: str, rows: list[str], shown: int = _ROWS_SHOWN) -> Iterator[str]:
    if rows:
        yield f"\n{title}"
        yield from (f"  {row}" for row in rows[:shown])
    if len(rows) > shown:
        yield f"  and {len(rows) - shown} more, which --json lists"
