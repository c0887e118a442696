"""Formatting counts and durations for messages."""


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_hours(hours: float) -> str:
    return (
        f"{hours:,.1f} hours" if hours >= 1 else format_count(max(round(60 * hours), 1), "minute")
    )
