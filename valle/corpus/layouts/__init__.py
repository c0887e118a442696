"""The readers of corpus layouts and of transcript formats."""
