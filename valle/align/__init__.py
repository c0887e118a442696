"""Forced alignment: how long each symbol of a transcript lasts in its recording."""
