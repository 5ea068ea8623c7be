"""Bandwidth selection. `pipeline` is the entry point, and `selector` the extension interface."""
