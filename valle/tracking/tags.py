"""The tags by which a run is found again. A run id in the outputs would make them unrepeatable."""

TRAINING_TAG = "valle.training"  # a hash of the dataset, the training code and the params
MODEL_TAG = "valle.model"  # the bundle's fingerprint
