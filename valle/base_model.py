"""The pretrained model that ships in the package. models/base-en in the repository trains it.

Users' adapters and params name its content, so new weights must get a new name.
"""

from pathlib import Path

BASE_MODEL = "base-en"
BASE_FOLDER = Path(__file__).resolve().parent / "weights" / BASE_MODEL
