"""Speaking a table into many files. Each is tagged with its request's hash, so a rerun skips it."""

import csv
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from valle.audio.clip import Audio, file_content, file_format
from valle.audio.io import Source, read_album_tag, require_replaceable
from valle.corpus.recordings import content_hash
from valle.errors import ValleError, explain, first_line
from valle.infer.long_text import SynthesisJob, generate_next
from valle.infer.request import in_batches
from valle.infer.synthesizer import SynthesisOptions, Synthesizer
from valle.infer.timeline import joined
from valle.infer.voices import RANDOM, voice_fingerprint
from valle.progress import Progress
from valle.storage.files import write_bytes
from valle.storage.hashing import hash_values
from valle.storage.text_files import numbered_lines

log = logging.getLogger(__name__)

COLUMNS = ("text", "output", "id", "prompt", "prompt_text", "voice", "language", "tone", "seed")
_ALIASES = {"file_name": "output", "file": "output"}
_DELIMITERS = ",\t;|"


@dataclass(frozen=True)
class Row:
    place: str
    text: str
    output: Path
    options: SynthesisOptions


def read_table(table: Path, folder: Path, defaults: SynthesisOptions) -> list[Row]:
    rows: dict[Path, Row] = {}
    for count, (place, cells) in enumerate(_records(table), start=1):
        try:
            output = _output(
                folder, cells.get("output") or f"{cells.get('id', f'{count:04d}')}.wav"
            )
            options = _row_options(cells, table.parent, defaults)
        except ValleError as error:
            raise ValleError(f"{place}: {error}") from error
        if output in rows:
            raise ValleError(f"{place}: {output} is named twice. Give each row its own output.")
        rows[output] = Row(place, cells.get("text", ""), output, options)
    if not rows:
        raise ValleError(f"{table}: no rows. Write a header such as text,output, and rows below.")
    return list(rows.values())


def _records(table: Path) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's place, and its cells that are not empty."""
    lines = [f"{line}\n" for _, line in numbered_lines(table)]
    header = next((line for line in lines if line.strip()), "")
    delimiter = max(_DELIMITERS, key=header.count) if set(header) & set(_DELIMITERS) else ","
    reader, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True), 1
    names: list[str] = []
    try:
        for written in reader:
            place, start = f"{table}, line {start}", reader.line_num + 1
            if not any(cells := [cell.strip() for cell in written]):
                continue
            if not names:
                names = _columns(cells, place)
            elif any(cells[len(names) :]):
                raise ValleError(f"{place}: more cells than columns. Put the text in quotes.")
            else:
                yield place, {name: cell for name, cell in zip(names, cells, strict=False) if cell}
    except csv.Error as error:
        cause = f"not CSV ({first_line(error)})"
        raise ValleError(f'{table}, line {start}: {cause}. Write a " in quotes as "".') from error


def _columns(header: list[str], place: str) -> list[str]:
    while not header[-1]:
        header.pop()
    names = [_ALIASES.get(cell.lower(), cell.lower()) for cell in header]
    odd = [name for name in names if name not in COLUMNS or names.count(name) > 1]
    if odd or "text" not in names:
        cause = f"an unknown or second column {odd[0][:40]!r}" if odd else "no column text"
        raise ValleError(
            f"{place}: {cause}. A header has text, and may have {', '.join(COLUMNS[1:])}."
        )
    return names


def _output(folder: Path, name: str) -> Path:
    if Path(name).is_absolute() or ".." in Path(name).parts or not Path(name).name:
        raise ValleError(f"the output {name} is not within {folder}. Name a file there.")
    file_format(output := folder / (name if Path(name).suffix[1:2].isalpha() else f"{name}.wav"))
    return output


def _row_options(
    cells: dict[str, str], folder: Path, options: SynthesisOptions
) -> SynthesisOptions:
    if cells.keys() & {"prompt", "voice"}:
        prompt = folder / cells["prompt"] if "prompt" in cells else None
        options = replace(options, prompt=prompt, prompt_text=None, voice=cells.get("voice"))
    try:  # pandas writes 1.0 in a column that has empty cells
        seed = int(cells["seed"].removesuffix(".0")) if "seed" in cells else options.seed
    except ValueError:
        raise ValleError(f"the seed is {cells['seed'][:40]!r}. Use a whole number.") from None
    return replace(
        options,
        prompt_text=cells.get("prompt_text", options.prompt_text),
        language=cells.get("language", options.language),
        tone=cells.get("tone", options.tone),
        seed=seed,
    )


def speak_table(synthesizer: Synthesizer, rows: Sequence[Row]) -> int:
    """Return how many files it wrote. A row that fails does not stop the others."""
    failures, written = [], 0
    with Progress("speaking", len(rows)) as progress:
        for batch in in_batches(rows, synthesizer.generator.batch_size):
            begun: list[tuple[Row, str, SynthesisJob]] = []
            for row in batch:
                try:
                    require_replaceable(row.output)
                    if (tag := _request_hash(synthesizer, row)) != read_album_tag(row.output):
                        begun.append((row, tag, synthesizer.begin([row.text], row.options)))
                except (ValleError, OSError) as error:
                    failures.append(f"{row.place}: {explain(error)}")
            clips = _synthesize(synthesizer, [job for _, _, job in begun])
            for (row, tag, _), audio in zip(begun, clips, strict=True):
                try:
                    write_bytes(row.output, file_content(audio, file_format(row.output), tag))
                except OSError as error:
                    failures.append(f"{row.place}: {explain(error)}")
            for row, _, job in begun:
                for fault in job.faults.values():
                    log.warning("%s: the model %s. Try another seed.", row.place, fault)
            written += len(begun)
            progress.advance(len(batch))
    if failures:
        counts = f"{len(failures)} of {len(rows)} rows failed, and the others are done."
        raise ValleError("\n".join([f"{counts} Mend these, and run it again:", *failures]))
    return written


def _synthesize(synthesizer: Synthesizer, jobs: list[SynthesisJob]) -> list[Audio]:
    clips: dict[SynthesisJob, list[Audio]] = {job: [] for job in jobs}
    while unfinished := [job for job in jobs if job.pending]:
        for number, clip in generate_next(synthesizer.generator, unfinished):
            clips[unfinished[number]].append(clip)
    return [joined(own) for own in clips.values()]


def _request_hash(synthesizer: Synthesizer, row: Row) -> str:
    options = vars(row.options) | {
        "sampling": row.options.sampling.model_dump(exclude_defaults=True),
        "pauses": row.options.paced_pauses.model_dump(),
        "output": row.options.output.model_dump(),
        "lexicons": synthesizer.chunker(row.options).frontend.spelling.lexicon,
    }
    if isinstance(row.options.prompt, Path):
        options["prompt"] = content_hash(Source(str(row.options.prompt)))
    if row.options.voice not in (None, RANDOM):
        options["voice"] = voice_fingerprint(str(row.options.voice))
    return hash_values(synthesizer.bundle.fingerprint, synthesizer.int8, row.text, options)[:24]
