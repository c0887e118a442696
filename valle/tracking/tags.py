"""The tags of runs and versions. A run id in the outputs would make them unrepeatable."""

TRAINING_TAG = "valle.training"  # the checkpoints' key, and a random part stored with them
MODEL_TAG = "valle.model"  # the bundle's fingerprint
DATASET = "valle.dataset"
EVALUATED = "valle.evaluated"  # on a run that only scores a version

# Of a registered version.
FORMAT = "valle.format_version"
COMMIT, BRANCH = "valle.commit", "valle.branch"
INPUTS = "valle.inputs"  # a hash of corpus, params and code
CODEC_PARAMS, MODEL_PARAMS = "valle.codec_params", "valle.model_params"  # hashes too
SCORES = {name: f"valle.{name}" for name in ("wer", "wer_real", "wer_codec", "similarity", "mos")}
GATE = "valle.gate."  # a prefix
VERDICT, REASON = "valle.verdict", "valle.reason"
PROMOTED, REFUSED, UNSCORED, ROLLED_BACK = "promoted", "refused", "unscored", "rolled back"
BASE, BASE_ADDRESS = "valle.base", "valle.base_address"  # of an adapter: the model that it is for
VOTES = "valle.votes.v"  # a prefix, before the number of the version that it was heard against
REPLACED = "valle.replaced"  # the champion before it

# Of the registered model.
LAST_JUDGED = "valle.last_judged"
