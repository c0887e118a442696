"""The blind comparisons of two versions, which are kept as their tags in the registry."""

import json
import threading
from collections import Counter

from valle.tracking import tags
from valle.tracking.registry import Registry, Version

_OUTCOMES = ("won", "lost", "tied")
_lock = threading.Lock()


def votes_of(version: Version, other: Version) -> Counter[str]:
    """How often `version` won, lost and tied."""
    try:
        stored = json.loads(version.tags.get(f"{tags.VOTES}{other.number}", "{}"))
        return Counter({outcome: int(stored.get(outcome, 0)) for outcome in _OUTCOMES})
    except (ValueError, TypeError, AttributeError):  # anyone can edit a tag in MLflow
        return Counter()


def add_vote(one: Version, other: Version, winner: Version | None) -> Counter[str]:
    """Return the votes of `one`."""
    registry = Registry(one.name)
    with _lock:
        votes = votes_of(registry.get(str(one.number)), other)
        votes["tied" if winner is None else "won" if winner == one else "lost"] += 1
        counts = [votes[outcome] for outcome in _OUTCOMES]
        for version, opponent in ((one, other), (other, one)):
            own = json.dumps(dict(zip(_OUTCOMES, counts, strict=True)))
            registry.annotate(version, {f"{tags.VOTES}{opponent.number}": own})
            counts[:2] = counts[1], counts[0]
    return votes
