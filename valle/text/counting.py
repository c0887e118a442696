"""Counts and lengths of speech, as messages give them."""


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def length_of(hours: float) -> str:
    return f"{hours:,.1f} hours" if hours >= 1 else count_of(max(round(60 * hours), 1), "minute")
