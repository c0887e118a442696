"""valle gc"""

from typing import Annotated

import typer

from valle.redaction import printable


def gc(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list it.")] = False,
    days: Annotated[
        int | None,
        typer.Option(min=0, help="Keep what was used this recently. Default: VALLE_KEEP_DAYS, 14."),
    ] = None,
) -> None:
    """Delete old checkpoints, caches and copies that no param, version or adapter needs."""
    from valle.operations.pruning import collect_garbage
    from valle.storage.state import keep_days

    days, total = keep_days() if days is None else days, 0
    for garbage in collect_garbage(days, dry_run):
        print(printable(f"{garbage.size / 1e6:10.1f} MB  {garbage.kind}: {garbage.path}"))
        total += garbage.size
    verb = "Would free" if dry_run else "Freed"
    print(f"{verb} {total / 1e6:.1f} MB, unused for over {days} days.")
