"""The networks of both recipes, and the tokenization of their input."""
