"""The AR and NAR transformer, and the layout of its input."""
