"""Training, decoding and loading, each beside its baseline."""
