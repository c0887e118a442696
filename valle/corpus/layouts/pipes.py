"""The file behind a command such as Kaldi's `sox a.flac -t wav - |`. No command is ever run."""

import re
import shlex

from valle.corpus.records import Fault, RowError

_SOX_VALUED = ("-t", "-r", "-b", "-c", "-e", "--type", "--rate", "--bits", "--channels")
_SOX_JOINED = re.compile(r"-[rbcV]\d*k?|-[DGRq]|--(?:type|rate|bits|channels)=\w+")
_SOX_EFFECTS = re.compile(r"(?:(?:remix (\d+)|rate (?:-[a-z] )?\d+k?|channels 1|dither) )*")
_FLAC_OPTION = re.compile(r"-[cdsf]+|--(?:decode|stdout|silent|totally-silent|force)")


def file_behind(command: str) -> tuple[str, int | None]:
    """The path, and the channel. Only a command that changes no more than the format has one."""
    try:
        program, *words = shlex.split(command.strip().removesuffix("|"))
    except ValueError:
        program, words = "", []
    is_plain = not any(re.search(r"^[|&]|[|;<>`$]", word) for word in words)
    reader = {"sox": _sox, "flac": _flac, "cat": _flac}.get(program.rpartition("/")[2])
    if is_plain and reader and (found := reader(words)):
        return found
    raise RowError(
        f"the audio comes from a command, which valle never runs ({command[:80].strip()}); "
        "write it to a file, and list that",
        Fault.NO_AUDIO,
    )


def _flac(words: list[str]) -> tuple[str, None] | None:
    rest = [word for word in words if not _FLAC_OPTION.fullmatch(word)]
    return (rest[0], None) if len(rest) == 1 and not rest[0].startswith("-") else None


def _sox(words: list[str]) -> tuple[str, int | None] | None:
    files, rest = list[str](), iter(words)
    while len(files) < 2 and (word := next(rest, None)) is not None:
        if word in _SOX_VALUED:
            next(rest, None)
        elif not _SOX_JOINED.fullmatch(word):
            files.append(word)
        if not files and word.startswith(
            ("-r", "--rate")
        ):  # before the input, it changes the speed
            return None
    effects = _SOX_EFFECTS.fullmatch("".join(f"{word} " for word in rest))
    if effects is None or files[1:] != ["-"] or files[0].startswith("-") or effects[1] == "0":
        return None
    return files[0], int(effects[1]) - 1 if effects[1] else None
