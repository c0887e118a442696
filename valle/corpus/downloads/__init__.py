"""Fetching public corpora."""
