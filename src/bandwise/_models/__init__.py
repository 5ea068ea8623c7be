"""Density models: the protocol that `Density` relies on, and its implementations."""
