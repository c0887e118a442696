"""From written text to the symbols that the model reads."""
