"""lhotse manifests: a cut set, or recordings with supervisions. A supervision is an utterance."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError

from valle.corpus.layouts.json_lines import JsonObject, is_json, json_objects
from valle.corpus.layouts.kaldi import parse_pipe_command, without_tags
from valle.corpus.layouts.locator import AudioLocator
from valle.corpus.layouts.times import segment
from valle.corpus.records import Entry, RawUtterance, Reject, RejectReason, RowError
from valle.corpus.tree import FileTree, file_of, folder_of, speaker_of
from valle.errors import ValleError

_KIND = re.compile(r"(?<![a-z])(cuts|recordings|supervisions)(?![a-z])")


class _Record(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)


Record = TypeVar("Record", bound=_Record)


class _Source(_Record):
    type: str
    channels: list[int]
    source: str


class _Recording(_Record):
    id: str
    sources: list[_Source]
    transforms: list[JsonValue] | None = None


class _Supervision(_Record):
    id: str
    recording_id: str = ""
    start: float = Field(gt=-1e7, lt=1e7)
    duration: float = Field(lt=1e7)
    channel: int | list[int] = 0
    text: str | None = None
    speaker: str | None = None
    language: str | None = None


class _Cut(_Record):
    start: float = Field(gt=-1e7, lt=1e7)
    supervisions: list[_Supervision]
    recording: _Recording | None = None


def kind_of(name: str) -> str | None:
    match = _KIND.search(file_of(name)) if is_json(name) else None
    return match[1] if match else None


def find(tree: FileTree) -> list[str]:
    """A folder's cuts, which say all that its other manifests do; or else its supervisions."""
    cuts = [name for name in tree.others if kind_of(name) == "cuts"]
    covered, present = set(map(folder_of, cuts)), set(tree.others)
    supervisions = (name for name in tree.others if kind_of(name) == "supervisions")
    paired = (name for name in supervisions if _sibling(name, "recordings") in present)
    return cuts + [name for name in paired if folder_of(name) not in covered]


def read(tree: FileTree, manifests: list[str]) -> Iterator[Entry]:
    locator = AudioLocator(tree)
    for manifest in manifests:
        is_cuts = kind_of(manifest) not in ("recordings", "supervisions")
        recordings = (
            {} if is_cuts else _recordings(Path(tree.path(_sibling(manifest, "recordings"))))
        )
        listing = tree.path(manifest if is_cuts else _sibling(manifest, "supervisions"))
        for place, value in json_objects(Path(listing)):
            try:
                cut = _cut(value, is_cuts, recordings)
            except RowError as error:
                yield error.reject(listing, place)
                continue
            if not cut.supervisions:
                yield Reject(listing, RejectReason.NO_TEXT, f"{place}: the cut has no supervision")
            for supervision in cut.supervisions:
                try:
                    yield _utterance(tree, locator, manifest, cut, supervision, place)
                except RowError as error:
                    yield error.reject(f"{listing}: {supervision.id}", place)


def _sibling(name: str, kind: str) -> str:
    return folder_of(name) + _KIND.sub(kind, file_of(name), count=1)


def _recordings(path: Path) -> dict[str, _Recording]:
    if not path.is_file():
        raise ValleError(f"{path}: no such file, and the supervisions need it. Put it there.")
    found = {}
    for place, value in json_objects(path):
        try:
            recording = _validated(_Recording, value)
        except RowError as error:
            raise ValleError(f"{error.reject('', place).detail}. Correct it.") from None
        found[recording.id] = recording
    return found


def _cut(value: JsonObject | RowError, is_cut: bool, recordings: dict[str, _Recording]) -> _Cut:
    if not is_cut:
        one = _validated(_Supervision, value)
        return _Cut(start=0, supervisions=[one], recording=recordings.get(one.recording_id))
    if isinstance(value, dict) and value.get("type") in ("MixedCut", "PaddingCut"):
        raise RowError(f"a {value['type']} is in no file; save its audio, or use the plain cuts")
    return _validated(_Cut, value)


def _validated(kind: type[Record], value: JsonObject | RowError) -> Record:
    if isinstance(value, RowError):
        raise value
    try:
        return kind.model_validate(value)
    except ValidationError as error:
        problem = error.errors()[0]
        raise RowError(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None


def _utterance(
    tree: FileTree,
    locator: AudioLocator,
    manifest: str,
    cut: _Cut,
    supervision: _Supervision,
    place: str,
) -> RawUtterance:
    if cut.recording is None:
        raise RowError("it has no recording", RejectReason.NO_AUDIO)
    if cut.recording.transforms:
        raise RowError("its recording is transformed on loading; use the manifest from before")
    channels = (
        supervision.channel if isinstance(supervision.channel, list) else [supervision.channel]
    )
    audio = next((s for s in cut.recording.sources if set(channels[:1]) & set(s.channels)), None)
    if audio is None or audio.type not in ("file", "command", "url"):
        raise RowError(f"no file holds its channel {supervision.channel}", RejectReason.NO_AUDIO)
    is_command = audio.type == "command"
    written, channel = parse_pipe_command(audio.source) if is_command else (audio.source, None)
    if len(audio.channels) > 1 and len(channels) == 1:
        channel = audio.channels.index(channels[0])
    name, start = locator.locate(written, manifest), max(cut.start + supervision.start, 0.0)
    source = segment(tree.path(name), start, start + supervision.duration, channel)
    speaker = supervision.speaker or speaker_of(name)
    text = without_tags(supervision.text)
    return RawUtterance(
        supervision.id, source, text, speaker, supervision.language, place, listing=manifest
    )
