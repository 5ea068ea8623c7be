"""Quantities derived from any `DensityModel`, in the data's units."""
