"""Atomic writes, content hashes, format versions and the state folder."""
