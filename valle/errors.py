"""The exceptions that users see."""


class ValleError(Exception):
    """An error that the user can fix. The message gives the location, cause and remedy."""


class StoppedError(ValleError):
    """Work that was asked to stop, and can be resumed."""

    exit_code = 75  # EX_TEMPFAIL, which a scheduler can tell from a failure


def first_line(error: BaseException) -> str:
    """Shorten a library's error so that it fits inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".") if lines else type(error).__name__


def explain(error: ValleError | OSError) -> str:
    """The one message that a user gets for an error."""
    if isinstance(error, ValleError):
        return str(error)
    place = f"{error.filename}: " if error.filename else ""
    return f"{place}{error.strerror or error}. Check the path, its permissions and the free space."
