"""Bringing a project of e-c-k-e-r/vall-e over: its codes, its texts and its settings."""
