"""From a sample to the histogram that the candidates are fitted to."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bandwise._models.log_spline.bins import build_bin_edges, insert_edge
from bandwise._models.log_spline.candidates import Histogram, compute_moving_sum
from bandwise._models.log_spline.sample import ContinuousSample
from bandwise._models.log_spline.support import (
    OPEN_EXTENSION,
    Edge,
    EdgePair,
    find_lower_limit,
    propose_edges,
    select_edges,
)
from bandwise._types import Floats

# The bins start at this share of the distance from a lower limit to the data. Heuristic.
_LOG_EXTENSION = 0.01


class BinnedSample(NamedTuple):
    """A histogram, and the ends of its support."""

    histogram: Histogram
    ends: EdgePair
    limits: EdgePair  # the bounds and natural limits that the bins reach


def bin_on_line(
    sample: ContinuousSample, bounds: tuple[float, float], has_natural_limits: bool
) -> BinnedSample:
    """Bin the sample, and propose where its support ends within the declared `bounds`."""
    minimum, maximum = float(sample.positions[0]), float(sample.positions[-1])
    limits = find_lower_limit(sample, bounds[0], has_natural_limits), bounds[1]
    extension = OPEN_EXTENSION * (maximum - minimum)
    low, high = max(minimum - extension, limits[0]), min(maximum + extension, limits[1])
    lower_limit = Edge(low, -math.inf) if low == limits[0] else None
    upper_limit = Edge(high, -math.inf) if high == limits[1] else None
    log_origin = None
    if lower_limit and low + _LOG_EXTENSION * (minimum - low) > low:
        log_origin, low = low, low + _LOG_EXTENSION * (minimum - low)

    edges = build_bin_edges(sample, low, high, log_origin)
    lower, upper = (
        edge if edge and low < edge.position < high else None
        for edge in propose_edges(sample, limits, has_natural_limits)
    )
    for edge in filter(None, (lower, upper)):
        edges = insert_edge(edges, edge.position)
    histogram = build_histogram(sample, edges)._replace(log_origin=log_origin)
    return BinnedSample(histogram, (lower, upper), (lower_limit, upper_limit))


def crop_to_support(samples: Sequence[BinnedSample]) -> list[BinnedSample]:
    """Test the proposed ends of each sample, and remove the bins beyond those that hold."""
    selected = select_edges([each.histogram for each in samples], [each.ends for each in samples])
    cropped = []
    for (histogram, _, limits), (lower, upper) in zip(samples, selected, strict=True):
        edges, counts, precisions, log_origin = histogram
        start = int(edges.searchsorted(lower.position)) if lower else 0
        stop = int(edges.searchsorted(upper.position)) if upper else len(counts)
        bins = edges[start : stop + 1], counts[start:stop], precisions[start:stop]
        ends = lower or limits[0], upper or limits[1]
        cropped.append(BinnedSample(Histogram(*bins, log_origin), ends, limits))
    return cropped


def build_histogram(sample: ContinuousSample, edges: Floats) -> Histogram:
    """Count the sample between `edges`, in units of one independent observation."""
    masses, squared_weights = sample.compute_masses(edges)
    counts = masses * (sample.size / masses.sum())
    if not sample.is_weighted:
        return Histogram(edges, counts, np.ones(len(counts)))
    # The variance of a bin's mass, per unit of mass, is the size-biased mean of its weights.
    mean_weight = squared_weights.sum() / masses.sum()
    prior = mean_weight * 1e-9
    precisions = (compute_moving_sum(masses) + prior) / (
        compute_moving_sum(squared_weights) / mean_weight + prior
    )
    return Histogram(edges, counts * precisions, precisions)
