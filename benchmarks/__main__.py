import logging
import sys

from benchmarks import quality, resilience, retraining, scale
from benchmarks.results import publish
from valle import ValleError

BENCHMARKS = {
    "quality": quality.run,
    "resilience": resilience.run,
    "retraining": retraining.run,
    "scale": scale.run,
}

name = sys.argv[1] if len(sys.argv) == 2 else ""
if name not in BENCHMARKS:
    sys.exit(
        f"error: no benchmark {name!r}. Run `make bench B=NAME` with: {', '.join(BENCHMARKS)}."
    )
logging.basicConfig(format="%(message)s")
logging.getLogger("valle").setLevel(logging.INFO)
try:
    publish(name, BENCHMARKS[name]())
except ValleError as error:
    sys.exit(f"error: {error}")
