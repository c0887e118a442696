"""Keeping credentials and control characters out of logs, messages and tracked files."""

import os
import re

_MASK = "***"
_SECRET_NAME = (
    "secret|(?<!ask_)pass(?:word|wd|phrase)|token|"  # DVC's ask_password is only a switch
    "(?:access|account|api|customer|private)[_-]?key|(?:auth|connection)_string|webhook_url"
)
_SHORTEST_SECRET = 8  # masking a shorter value would garble ordinary text
# A password may hold a slash, and a token may stand alone. `host:5000/a@b` is neither.
_USER_IN_URL = re.compile(r"(?<=://)[^\s/@:]*:(?!\d+/)[^\s@]*@|(?<=https://)[^\s/@]+@")
# As DVC's config or a script holds them. `pack_tokens: 2400` is none.
_SETTING = re.compile(
    rf"(?im)^(\W*(?:export )?\w*(?:{_SECRET_NAME})(?:_id|_key)?[ \t]*[=:][ \t]*)\S.*$"
)
# In a call, a dict, a header or a URL's query, as a traceback or a param may show them.
_INLINE = re.compile(
    rf"""(?i)((?:{_SECRET_NAME})(?:_id|_key)?['"]?\]?[ \t]*[=:][ \t]*['"](?=[^\s'"]{{8}})"""
    r"|\bbearer (?=[\w.~+/=-]{16})"
    rf"|[?&][\w-]*(?:{_SECRET_NAME}|sig|signature|credential)=)"
    r"""[^\s'"&]+"""
)


def is_secret_name(name: str) -> bool:
    return bool(re.search(rf"(?i)(?:{_SECRET_NAME})(?:_id|_key)?$", name))


def redact(text: str) -> str:
    """Mask the environment's secrets, passwords in URLs, and settings named like secrets."""
    secrets = (value for name, value in os.environ.items() if is_secret_name(name))
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, _MASK)
    text = _INLINE.sub(rf"\1{_MASK}", _USER_IN_URL.sub(f"{_MASK}@", text))
    return _SETTING.sub(rf"\1{_MASK}", text)


def printable(text: str) -> str:
    """Escape control characters, so that a file name or a transcript cannot steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def log_entry(prefix: str, message: str) -> str:
    """A message of several lines is indented, so that none can pass for an entry of its own."""
    first, *further = printable(message).split("\n")
    indent = "" if all(line.startswith("  ") for line in further) else "  "
    return (prefix or indent) + f"\n{indent}".join([first, *further])
