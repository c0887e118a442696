"""A voice from one hour of recordings, and the parts that make it."""
