"""Known densities, exact errors, the paper's replication, and a comparison of selectors."""

from bandwise.lab._catalog import MARRON_WAND, NON_NORMAL, densities, density, marron_wand
from bandwise.lab._compare import compare
from bandwise.lab._comparison_result import Comparison
from bandwise.lab._exact_errors import D, delta, h_ise, h_mise, ise, mise
from bandwise.lab._known_density import KnownDensity, Mixture, NormalMixture
from bandwise.lab._replicate import Replication, replicate
from bandwise.lab._replication_plots import plot_convergence

__all__ = [
    "MARRON_WAND",
    "NON_NORMAL",
    "Comparison",
    "D",
    "KnownDensity",
    "Mixture",
    "NormalMixture",
    "Replication",
    "compare",
    "delta",
    "densities",
    "density",
    "h_ise",
    "h_mise",
    "ise",
    "marron_wand",
    "mise",
    "plot_convergence",
    "replicate",
]
