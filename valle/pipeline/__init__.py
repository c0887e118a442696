"""The DVC pipeline: its stages, and the tools that create and check a project."""
