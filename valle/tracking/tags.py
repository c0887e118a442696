"""The tags by which a run is found again. A run id in the outputs would make them unrepeatable."""

TRAINING_TAG = "valle.training"  # the checkpoints' key, and a random part that lies with them
MODEL_TAG = "valle.model"  # the bundle's fingerprint
