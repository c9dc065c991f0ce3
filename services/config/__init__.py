"""Recipes and overrides, resolved into a checked `Config`."""
