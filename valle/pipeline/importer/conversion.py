"""`valle import`: convert the other tool's codes and config into a new project."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from ruamel.yaml import YAML

from valle.corpus.layouts.encoded import CODE_TYPE, CODES, FAMILIES, HEADER, KIND, ROWS
from valle.corpus.records import Reject, RejectReason
from valle.corpus.tree import ONLY_SPEAKER, FileTree
from valle.errors import ValleError, first_line
from valle.pipeline.importer.readers import (
    MAX_LEVELS,
    ImportedUtterance,
    encoded_files,
    read_encoded_tree,
    read_hdf5,
)
from valle.pipeline.importer.source_config import SourceConfig, codec_levels
from valle.pipeline.overrides import apply_overrides
from valle.pipeline.presets import Preset, params_text
from valle.pipeline.scaffold import create_project, require_no_project
from valle.progress import with_progress
from valle.storage.files import atomic_folder, write_json, write_json_lines
from valle.storage.formats import VERSIONS
from valle.storage.text_files import as_yaml

CORPUS, REPORT = "data/imported", "import.json"
_BATCHES = {"pack_tokens": 10240, "packs_per_step": 16}  # its codecs have six times Mimi's frames
_ONE_PROCESS = {"train.engine": "torch", "train.zero_stage": 0}  # until the config says more


@dataclass
class Converted:
    family: str | None
    levels: int = MAX_LEVELS  # that every item has
    roles: Counter[str] = field(default_factory=Counter)
    rejects: list[Reject] = field(default_factory=list)


def write_corpus(
    items: Iterable[ImportedUtterance | Reject], settings: SourceConfig, folder: Path
) -> Converted:
    result = Converted(settings.family())
    with atomic_folder(folder) as scratch, (scratch / CODES).open("wb") as codes:
        write_json_lines(scratch / ROWS, _rows(items, settings, codes, result))
        if not result.roles["train"]:
            reasons = [
                f"  {r['path']}: {r['reason']}" for r in map(Reject.row, result.rejects[:10])
            ]
            raise ValleError("\n".join(["Nothing can be imported for training.", *reasons]))
        write_json(scratch / HEADER, {"format_version": VERSIONS[KIND], "codec": result.family})
    return result


def _rows(
    items: Iterable[ImportedUtterance | Reject],
    settings: SourceConfig,
    codes: BinaryIO,
    result: Converted,
) -> Iterator[dict[str, Any]]:
    seen: set[str] = set()
    for item in items:
        if isinstance(item, Reject):
            result.rejects.append(item)
        elif reject := _rejection(item, result.family or item.family, seen):
            result.rejects.append(reject)
        else:
            seen.add(item.id)
            (frames, levels), folder = item.codes.shape, item.id.rpartition("/")[0]
            result.family, result.levels = item.family, min(result.levels, levels)
            result.roles[item.role] += 1
            yield {
                "id": item.id,
                "speaker": settings.speaker_of(folder) or ONLY_SPEAKER,
                "role": item.role,
                "text": item.text,
                "phonemes": item.phonemes,
                "language": item.language or settings.language_of(folder),
                "frames": frames,
                "levels": levels,
                "at": codes.tell(),
            }
            codes.write(item.codes.astype(CODE_TYPE).tobytes())


def _rejection(item: ImportedUtterance, family: str, seen: set[str]) -> Reject | None:
    try:
        f"{item.id}{item.text}{item.phonemes}{item.language}".encode()
    except UnicodeError:
        return Reject(item.place, RejectReason.UNREADABLE_TEXT, "its name or its text is not UTF-8")
    if item.family != family:
        return Reject(
            item.place, RejectReason.CORRUPT, f"its codes are {item.family}, not {family}"
        )
    return (
        Reject(item.place, RejectReason.REPEATED, "the first is used") if item.id in seen else None
    )


def import_project(source: Path, folder: Path) -> dict[str, Any]:
    """Return the report, which the project keeps too."""
    if not source.exists():
        raise ValleError(
            f"{source}: no such file. Name a project's folder, config.yaml or data.h5."
        )
    require_no_project(folder)
    root = source if source.is_dir() else source.parent
    config = source if source.suffix in (".yaml", ".yml") else root / "config.yaml"
    settings = SourceConfig(config if config.is_file() else None)
    converted = write_corpus(_items(source, root, settings), settings, folder / CORPUS)
    document, carried, dropped = _params(settings, converted)
    create_project(folder, Preset.FULL, folder / CORPUS, as_yaml(document))
    report = {
        "codec": converted.family,
        "utterances": +converted.roles,
        "rejected": [reject.row() for reject in converted.rejects],
        "carried_over": carried,
        "no_counterpart": dropped,
    }
    write_json(folder / REPORT, report)
    return report


def _items(
    source: Path, root: Path, settings: SourceConfig
) -> Iterator[ImportedUtterance | Reject]:
    packed = source if source.suffix in (".h5", ".hdf5") else root / "data.h5"
    if source != packed:
        tree = FileTree(root / "data" if (root / "data").is_dir() else root)
        if files := encoded_files(tree):
            return with_progress(read_encoded_tree(tree, settings.role_of), "importing", len(files))
    if not packed.is_file():
        raise ValleError(
            f"{root}: no .enc or .dac files, and no data.h5. Name the project's folder."
        )
    if (family := settings.family()) is None:
        raise ValleError(
            f"{packed} does not name its codec. Put a config.yaml with audio_backend beside it."
        )
    return with_progress(read_hdf5(packed, family), "importing", 0)


def _params(
    settings: SourceConfig, corpus: Converted
) -> tuple[Any, dict[str, Any], dict[str, str]]:
    """The document, the params that each key became, and the keys that became none."""
    codec = str(settings.values.get("audio_backend") or FAMILIES[corpus.family or ""].codecs[0])
    levels = corpus.levels if codec == "dac" else 2 ** (max(corpus.levels, 2).bit_length() - 1)
    document = YAML().load(params_text(Preset.FULL, CORPUS))
    document["codec"] = {"name": codec}
    for key in ("aligned", "codec_vectors", "phonemes"):  # as its own model was
        del document["model"][key]
    document["train"].update(_BATCHES)
    document = apply_overrides(document, _ONE_PROCESS | codec_levels(codec, levels))
    carried, dropped = {}, {}
    pending = [key for key in settings.values if not settings.is_about_the_data(key)]
    for key in pending * 2:  # a value may be allowed only once a later key is set
        if key in carried:
            continue
        dropped[key] = repr(settings.values[key])[:80]
        if changes := settings.changes(key, levels, codec):
            try:
                document, carried[key] = apply_overrides(document, changes), changes
                del dropped[key]
            except ValleError as error:
                dropped[key] += f" ({first_line(error).partition(': ')[2]})"
    return document, carried, dropped
