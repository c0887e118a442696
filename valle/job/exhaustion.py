"""Running out of memory, in words that name the setting to change."""

from collections.abc import Iterator
from contextlib import contextmanager

from valle.errors import ValleError

LESS_MEMORY = (
    "Lower train.pack_tokens and raise train.packs_per_step, or set "
    "train.activation_checkpointing. `valle plan` shows what fits."
)
# torch's allocators, cuBLAS and NCCL each raise a RuntimeError in words of their own.
_SIGNS = ("out of memory", "allocate memory", "not enough memory", "alloc_failed", "bad_alloc")


@contextmanager
def explained_exhaustion() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in _SIGNS):
            raise ValleError(f"Out of memory. {LESS_MEMORY}") from error
        raise
