"""Hypothesis tests on samples of one variable: `find_modes` and `compare_densities`."""
