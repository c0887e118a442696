"""A pickled .npy file, read with nothing but arrays and plain values admitted.

Even NumPy's classes are not handed to the pickle: stand-ins note what it says of an array.
"""

import io
import pickle
import pickletools
import re
from pathlib import Path
from typing import Any

import numpy as np

from valle.errors import first_line

MOST_BYTES, _MAX_OPCODES = 16 << 20, 20_000
_NUMBERS = re.compile(r"[biuf][1248]")


class InvalidFileError(Exception):
    """Its text says what is wrong with the file."""


class _Type:
    def __init__(self, code: str, *_: object) -> None:
        self.code, self.order = code, "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.order = ">" if state[1] == ">" else "<"

    def numbers(self, content: bytes) -> np.ndarray:
        if not _NUMBERS.fullmatch(self.code):
            raise InvalidFileError("it holds an array of something else than numbers")
        return np.frombuffer(content, self.order + self.code)


class _Array:
    value: Any = None

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, kind, by_column, content = state[-4:]
        if kind.code in ("O4", "O8") and shape == ():
            (self.value,) = content
        else:
            self.value = kind.numbers(content).reshape(shape, order="F" if by_column else "C")


def _scalar(kind: _Type, content: bytes) -> Any:
    return kind.numbers(content).item()


_ALLOWED = {
    ("numpy", "ndarray"): None,
    ("numpy", "dtype"): _Type,
    **{(f"numpy.{core}.multiarray", "_reconstruct"): _Array for core in ("core", "_core")},
    **{(f"numpy.{core}.multiarray", "scalar"): _scalar for core in ("core", "_core")},
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise InvalidFileError(
                f"its pickle asks for {module}.{name}, which is not an array or a value"
            )
        allowed = _ALLOWED[module, name]
        return lambda *arguments: allowed and allowed(*arguments)  # so that it cannot alter ours


def read_pickled_dict(path: Path) -> dict[Any, Any]:
    """An array that is one of its own values comes as a NumPy array."""
    if path.stat().st_size > MOST_BYTES:
        raise InvalidFileError("it takes over 16 MiB")
    content = path.read_bytes()
    if not content.startswith(b"\x93NUMPY"):
        raise InvalidFileError("it is not a .npy file")
    start = 10 if content[6:7] == b"\x01" else 12
    body = content[start + int.from_bytes(content[8:start], "little") :]
    try:
        _check_complexity(body)
        found = _Unpickler(io.BytesIO(body)).load().value
        return {key: v.value if isinstance(v, _Array) else v for key, v in found.items()}
    except InvalidFileError:
        raise
    except Exception as error:  # a broken pickle can raise anything
        raise InvalidFileError(
            f"it is damaged, or no encoded file ({first_line(error)})"
        ) from error


def _check_complexity(body: bytes) -> None:
    """A few bytes of pickle can ask for gigabytes, or for a tuple that takes years to hash."""
    remembered: dict[object, str] = {}
    before = ""
    for count, (opcode, argument, _) in enumerate(pickletools.genops(body)):
        name = opcode.name
        if name.endswith("PUT") or name == "MEMOIZE":
            remembered[len(remembered) if argument is None else argument] = before
        elif name != "FRAME":
            before = remembered.get(argument, "") if name.endswith("GET") else name
        is_shared = name.endswith("GET") and before.startswith(("TUPLE", "FROZENSET"))
        is_far = name.endswith("PUT") and argument > _MAX_OPCODES  # type: ignore[operator]
        if count > _MAX_OPCODES or is_shared or is_far or name == "DUP":
            raise InvalidFileError("its pickle is more complex than an encoded file's")
