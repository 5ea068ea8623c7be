"""Bandwidth selection for one variable. `pipeline` lists the steps."""
