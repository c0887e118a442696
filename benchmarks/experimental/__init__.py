"""The two experimental recipes, each from its preset."""
