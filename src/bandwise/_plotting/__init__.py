"""Plots of plain records. matplotlib is imported only when a plot is drawn."""
