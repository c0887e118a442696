"""From a folder of recordings to a checked manifest."""
