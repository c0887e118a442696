"""`valle import`: a new project from one of the other tool's."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from valle.corpus.layouts.encoded import FAMILIES
from valle.corpus.records import Reject
from valle.corpus.tree import Tree
from valle.errors import ValleError, first_line
from valle.importing.converting import Converted, write_corpus
from valle.importing.items import Item
from valle.importing.loose import encoded_files, loose_items
from valle.importing.packed import packed_items
from valle.importing.settings import Settings, codec_levels
from valle.operations.overrides import overridden
from valle.progress import counted
from valle.project.presets import Preset, params_text
from valle.project.scaffold import create_project, require_no_project
from valle.storage.atomic import write_json
from valle.storage.documents import as_yaml

CORPUS, REPORT = "data/imported", "import.json"
_BATCHES = {"pack_tokens": 10240, "packs_per_step": 16}  # its codecs have six times Mimi's frames
_ONE_PROCESS = {"train.engine": "torch", "train.zero_stage": 0}  # until the config says more


def import_project(source: Path, folder: Path) -> dict[str, Any]:
    """Return the report, which the project keeps too."""
    if not source.exists():
        raise ValleError(
            f"{source}: no such file. Name a project's folder, config.yaml or data.h5."
        )
    require_no_project(folder)
    root = source if source.is_dir() else source.parent
    config = source if source.suffix in (".yaml", ".yml") else root / "config.yaml"
    settings = Settings(config if config.is_file() else None)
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


def _items(source: Path, root: Path, settings: Settings) -> Iterator[Item | Reject]:
    packed = source if source.suffix in (".h5", ".hdf5") else root / "data.h5"
    if source != packed:
        tree = Tree(root / "data" if (root / "data").is_dir() else root)
        if files := encoded_files(tree):
            return counted(loose_items(tree, settings.role_of), "importing", len(files))
    if not packed.is_file():
        raise ValleError(
            f"{root}: no .enc or .dac files, and no data.h5. Name the project's folder."
        )
    if (family := settings.family()) is None:
        raise ValleError(
            f"{packed} does not name its codec. Put a config.yaml with audio_backend beside it."
        )
    return counted(packed_items(packed, family), "importing", 0)


def _params(settings: Settings, corpus: Converted) -> tuple[Any, dict[str, Any], dict[str, str]]:
    """The document, the params that each key became, and the keys that became none."""
    codec = str(settings.values.get("audio_backend") or FAMILIES[corpus.family or ""].codecs[0])
    levels = corpus.levels if codec == "dac" else 2 ** (max(corpus.levels, 2).bit_length() - 1)
    document = YAML().load(params_text(Preset.FULL, CORPUS))
    document["codec"] = {"name": codec}
    for key in ("aligned", "codec_vectors", "phonemes"):  # as its own model was
        del document["model"][key]
    document["train"].update(_BATCHES)
    document = overridden(document, _ONE_PROCESS | codec_levels(codec, levels))
    carried, dropped = {}, {}
    pending = [key for key in settings.values if not settings.is_about_the_data(key)]
    for key in pending * 2:  # a value may be allowed only once a later key is set
        if key in carried:
            continue
        dropped[key] = repr(settings.values[key])[:80]
        if changes := settings.changes(key, levels, codec):
            try:
                document, carried[key] = overridden(document, changes), changes
                del dropped[key]
            except ValleError as error:
                dropped[key] += f" ({first_line(error).partition(': ')[2]})"
    return document, carried, dropped
