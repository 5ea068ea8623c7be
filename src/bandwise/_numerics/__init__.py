"""Numerical routines on plain arrays: compiled sums, tables and optimization."""
