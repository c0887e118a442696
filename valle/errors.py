"""The one exception that users see."""


class ValleError(Exception):
    """A fault that the user can mend. The message gives the place, the cause and the remedy."""


def first_line(error: BaseException) -> str:
    """Shorten a library's error so that it fits inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".") if lines else type(error).__name__
