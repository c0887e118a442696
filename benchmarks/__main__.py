import logging
import sys
from importlib import import_module

from benchmarks.results import publish
from valle import ValleError
from valle.allocator import let_idle_threads_sleep

# Imported by name, so that speed runs where DVC, MLflow and Prefect are not installed.
BENCHMARKS = {
    "base": "base",
    "experimental": "experimental.parts",
    "gpu": "gpu.parts",
    "narration": "narration",
    "quality": "quality",
    "resilience": "resilience",
    "retraining": "retraining",
    "samplers": "samplers",
    "scale": "scale",
    "serving": "serving",
    "speed": "speed.parts",
    "tasks": "tasks",
    "text": "text.normalisation",
    "variants": "variants",
    "voice": "voice.parts",
}
WITH_PARTS = ("base", "experimental", "gpu", "narration", "speed", "voice")

name, *parts = " ".join(sys.argv[1:]).split() or [""]
if name not in BENCHMARKS or (parts and name not in WITH_PARTS):
    sys.exit(
        f"error: no benchmark {' '.join([name, *parts])!r}. "
        f"Run `make bench B=NAME` with: {', '.join(BENCHMARKS)}."
    )
let_idle_threads_sleep()
logging.basicConfig(format="%(message)s")
logging.getLogger("valle").setLevel(logging.INFO)
run = import_module(f"benchmarks.{BENCHMARKS[name]}").run
try:
    publish("-".join([name, *parts]), run(parts) if parts else run())
except ValleError as error:
    sys.exit(f"error: {error}")
