"""The settings of a server."""

from dataclasses import dataclass, field
from pathlib import Path

API_KEY = "VALLE_API_KEY"


@dataclass(frozen=True)
class ServerOptions:
    model: str
    host: str = "127.0.0.1"
    port: int = 8000
    max_requests: int = 64
    max_characters: int = 4096
    max_upload_mb: int = 10
    poll_seconds: float = 5
    int8: bool = False
    adapters: dict[str, str] = field(default_factory=dict)  # addresses, by name
    lexicon: Path | None = None
    origins: tuple[str, ...] = ()  # of other sites' pages that may call it
