"""The text benchmark and its model-labelled texts."""
