"""The paths of the stages' outputs, as dvc.yaml declares them."""

from pathlib import Path

ARTIFACTS = Path("artifacts")
FINGERPRINT = ARTIFACTS / "fingerprint"
PIECES = FINGERPRINT / "sentencepiece.model"
MANIFEST = ARTIFACTS / "metadata" / "manifest.jsonl"
REJECTED = ARTIFACTS / "metadata" / "rejected.jsonl"
CODEC = ARTIFACTS / "codec"
ALIGNMENT = ARTIFACTS / "alignment"
DATASET = ARTIFACTS / "dataset"
AUGMENTED = ARTIFACTS / "augmented"
MODEL = ARTIFACTS / "model"
CURVES = ARTIFACTS / "training" / "curves.json"
ADAPTER = ARTIFACTS / "training" / "adapter.safetensors"
EVALUATION = ARTIFACTS / "evaluation"
REPORT = EVALUATION / "report.html"
CARD = EVALUATION / "model_card.md"
METRICS = EVALUATION / "metrics.json"
FINETUNED = ARTIFACTS / "finetuned"  # the projects of `valle finetune`
