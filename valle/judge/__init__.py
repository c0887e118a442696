"""The models that score speech: a recogniser and a speaker encoder."""
