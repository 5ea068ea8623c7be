"""The selection methods for several variables, one in each module."""
