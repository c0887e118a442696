"""Settings that come from environment variables, because they change no output."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from valle.errors import ValleError


def whole_number(variable: str, default: int = 0, least: int = 0) -> int:
    value = os.environ.get(variable)
    if not value:
        return default
    if not value.isdecimal() or int(value) < least:
        raise ValleError(f"{variable} is {value!r}. Set it to a whole number from {least} up.")
    return int(value)


@contextmanager
def environment_with(values: Mapping[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(values)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
