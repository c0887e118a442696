"""Showing users' text on a terminal."""


def printable(text: str) -> str:
    """Escape control characters, so that a file name or a transcript cannot steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def log_entry(prefix: str, message: str) -> str:
    """A message of several lines is indented, so that none can pass for an entry of its own."""
    first, *further = printable(message).split("\n")
    indent = "" if all(line.startswith("  ") for line in further) else "  "
    return (prefix or indent) + f"\n{indent}".join([first, *further])
