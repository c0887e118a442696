"""What is measured, and for how long."""

from dataclasses import dataclass, field

from valle.model.config import ModelConfig
from valle.pipeline.presets import SIZES, Preset


def _size(preset: Preset) -> ModelConfig:
    width, heads, layers, _ = SIZES[preset]
    return ModelConfig(width=width, heads=heads, layers=layers)


@dataclass(frozen=True)
class Plan:
    sizes: dict[str, ModelConfig] = field(
        default_factory=lambda: {"quarter": _size(Preset.QUARTER), "full": _size(Preset.FULL)}
    )
    corpora: tuple[str, ...] = ("librispeech", "digits")
    trained_utterances: int = 4000  # enough that sorting leaves hardly any padding
    step_tokens: int = 5120
    gpu_step_tokens: int = 20_480
    gpu_steps: int = 40
    counted_packs: int = 1000
    rounds: int = 3
    decoded_frames: int = 375  # 5 s
    probed_megabytes: int = 1024
    stored_utterances: int = 200_000
    reads: int = 5000
    # The longest that the demo may take on digits, and valle's shares of it, least first.
    baseline_minutes: float = 25
    shares: tuple[float, ...] = (1 / 2,)
    seeds: tuple[int, ...] = (0, 1, 2)
    sentences: int = 200
    recogniser: str = "openai/whisper-base"
    demo_changes: dict[str, object] = field(default_factory=dict)
