"""Bandwidth matrices for several variables. Start reading at `pipeline`."""
