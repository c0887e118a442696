"""Showing users' text on a terminal."""


def printable(text: str) -> str:
    """Escape control characters, so that a file name or a transcript cannot steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
