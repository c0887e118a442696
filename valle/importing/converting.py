"""Writing imported items as an encoded corpus."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from valle.corpus.layouts.encoded import CODE_TYPE, CODES, HEADER, KIND, ROWS
from valle.corpus.records import Fault, Reject
from valle.corpus.tree import ONLY_SPEAKER
from valle.errors import ValleError
from valle.importing.items import MOST_LEVELS, Item
from valle.importing.settings import Settings
from valle.storage.atomic import atomic_folder, write_json, write_json_lines
from valle.storage.formats import VERSIONS


@dataclass
class Converted:
    family: str | None
    levels: int = MOST_LEVELS  # that every item has
    roles: Counter[str] = field(default_factory=Counter)
    rejects: list[Reject] = field(default_factory=list)


def write_corpus(items: Iterable[Item | Reject], settings: Settings, folder: Path) -> Converted:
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
    items: Iterable[Item | Reject], settings: Settings, codes: BinaryIO, result: Converted
) -> Iterator[dict[str, Any]]:
    seen: set[str] = set()
    for item in items:
        if isinstance(item, Reject):
            result.rejects.append(item)
        elif reject := _obstacle(item, result.family or item.family, seen):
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


def _obstacle(item: Item, family: str, seen: set[str]) -> Reject | None:
    try:
        f"{item.id}{item.text}{item.phonemes}{item.language}".encode()
    except UnicodeError:
        return Reject(item.place, Fault.UNREADABLE_TEXT, "its name or its text is not UTF-8")
    if item.family != family:
        return Reject(item.place, Fault.CORRUPT, f"its codes are {item.family}, not {family}")
    return Reject(item.place, Fault.REPEATED, "the first is used") if item.id in seen else None
