"""Scoring a model's speech beside real speech."""
