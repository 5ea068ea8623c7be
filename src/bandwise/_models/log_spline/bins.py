"""The bins of a fit: narrow where the data are dense, and graded across gaps and tails."""

import math
from typing import Any

import numpy as np

from bandwise._models.log_spline.sample import ContinuousSample
from bandwise._types import Floats

# Counts are multiples of n^(1/3). Empirical, see benchmarks/adaptive_tuning.py: more bins do not
# lower the error, and exponents from 0.2 to 0.4 give the same error within 1%.
_BIN_COUNT_FACTOR = 30.0
_QUANTILE_COUNT_FACTOR = 6.0
_WIDTH_EXPONENT = 0.3  # a quantile interval's share of the bins is its width to this power
# Heuristic limits.
_MAX_BIN_COUNT = 2000  # before grading
_MIN_INTERVAL_OBSERVATIONS = 4.0
_MAX_RELATIVE_INTERVAL_WIDTH = 30.0  # a wider interval, relative to the median, gets no more bins
_MAX_WIDTH_GRADIENT = 0.2  # neighboring bins differ in width by about 20% at most
_MIN_WIDTH_IN_ULPS = 64.0


def build_bin_edges(
    sample: ContinuousSample, low: float, high: float, log_origin: float | None
) -> Floats:
    """Return edges from `low` to `high`, which must enclose the sample.

    If `log_origin` is given, it is below `low`, and the bins are narrow in log(x - log_origin) too.
    """
    nodes, widths = _compute_target_widths(sample)
    first_width = math.inf if log_origin is None else _MAX_WIDTH_GRADIENT * (low - log_origin)
    nodes = np.concatenate([[low], nodes, [high]])
    widths = _limit_gradient(nodes, np.concatenate([[first_width], widths, [math.inf]]))

    # The width is linear between two nodes, so the edges between them are a geometric sequence.
    lengths = nodes[1:] - nodes[:-1]
    log_ratios = np.log(widths[1:] / widths[:-1])
    log_ratios[log_ratios == 0] = 1e-12
    growths = np.expm1(log_ratios)
    bin_numbers = np.concatenate([[0.0], (lengths / widths[:-1] * log_ratios / growths).cumsum()])
    bin_count = math.ceil(bin_numbers[-1])
    targets = np.arange(1, bin_count) * (bin_numbers[-1] / bin_count)
    index = bin_numbers.searchsorted(targets) - 1
    fractions = (targets - bin_numbers[index]) / (bin_numbers[index + 1] - bin_numbers[index])
    # Measure from the end with the narrower bins, which needs the higher precision.
    is_growing = log_ratios[index] > 0
    offsets = np.expm1(log_ratios[index] * (fractions - ~is_growing))
    offsets *= (lengths / growths)[index] * np.where(is_growing, 1, np.exp(log_ratios[index]))
    edges = nodes[index + ~is_growing] + offsets
    if period := sample.heaping_period:
        edges = nodes[1] + np.rint((edges - nodes[1]) / period) * period
    if sample.rounding:
        edges = sample.rounding.snap_edges(edges)
    edges = np.concatenate([[low], np.minimum(np.maximum(edges, low), high), [high, math.inf]])
    edges.sort()
    return edges[:-1][edges[1:] > edges[:-1]]


def compute_target_bin_count(size: Any) -> Any:
    """Return the number of bins for `size` exact observations, before grading adds more."""
    return np.minimum(_BIN_COUNT_FACTOR * size ** (1 / 3), _MAX_BIN_COUNT)


def insert_edge(edges: Floats, position: float) -> Floats:
    """Return `edges` with the interior edge nearest to `position` moved there, or one added."""
    index = int(edges.searchsorted(position))
    if edges[index] == position:
        return edges
    is_nearer_left = position - edges[index - 1] < edges[index] - position
    nearest = index - is_nearer_left
    if 0 < nearest < len(edges) - 1:
        return np.concatenate([edges[:nearest], [position], edges[nearest + 1 :]])
    return np.insert(edges, index, position)


def _compute_target_widths(sample: ContinuousSample) -> tuple[Floats, Floats]:
    """Return the ends and midpoints of quantile intervals, and the bin width at each."""
    size = sample.quantile_size
    cube_root = float(compute_target_bin_count(sample.size)) / _BIN_COUNT_FACTOR
    # Arcsine spacing gives the tails more intervals, so a small, distant cluster is resolved.
    count = max(min(int(_QUANTILE_COUNT_FACTOR * cube_root), int(size / 5)), 2)
    uniform = np.arange(count + 1) / count
    linear_share = min(_MIN_INTERVAL_OBSERVATIONS * count / size, 1.0)
    levels = linear_share * uniform + (1 - linear_share) * np.sin(uniform * (np.pi / 2)) ** 2
    quantiles = sample.compute_quantiles(levels)
    is_distinct = np.concatenate([[True], quantiles[1:] > quantiles[:-1]])
    quantiles, levels = quantiles[is_distinct], levels[is_distinct]

    lengths, masses = quantiles[1:] - quantiles[:-1], levels[1:] - levels[:-1]
    sparsities = lengths / masses
    relative = sparsities / np.sort(sparsities)[len(sparsities) // 2]
    shares = masses * np.minimum(relative, _MAX_RELATIVE_INTERVAL_WIDTH) ** _WIDTH_EXPONENT
    widths = lengths / np.maximum(shares * (_BIN_COUNT_FACTOR * cube_root / shares.sum()), 1.0)

    nodes, node_widths = np.empty((2, 2 * len(lengths) + 1))
    nodes[::2], nodes[1::2] = quantiles, quantiles[:-1] + lengths / 2
    node_widths[1::2], node_widths[0], node_widths[-1] = widths, widths[0], widths[-1]
    node_widths[2:-1:2] = np.minimum(widths[1:], widths[:-1])
    return nodes, np.maximum(node_widths, _MIN_WIDTH_IN_ULPS * np.spacing(np.abs(nodes)))


def _limit_gradient(nodes: Floats, widths: Floats) -> Floats:
    """Return the greatest function below `widths` whose slope is within _MAX_WIDTH_GRADIENT."""
    limited, increases = widths.tolist(), (_MAX_WIDTH_GRADIENT * (nodes[1:] - nodes[:-1])).tolist()
    for index, increase in enumerate(increases):
        if limited[index + 1] > limited[index] + increase:
            limited[index + 1] = limited[index] + increase
    for index in range(len(increases) - 1, -1, -1):
        if limited[index] > limited[index + 1] + increases[index]:
            limited[index] = limited[index + 1] + increases[index]
    return np.array(limited)
