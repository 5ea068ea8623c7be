"""Robust standardization of the columns, and covariances in standardized coordinates."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from bandwise._data import Chunk, Dataset
from bandwise._numerics.weighted_points import WeightedPoints
from bandwise._summary.statistics import SampleStatistics
from bandwise._support import Support
from bandwise._types import Floats

_MAX_COORDINATE = 1e40  # standardized values are clipped to this, so that no product overflows
_OVERFLOW_MAGNITUDE = 1e300  # a difference of larger values may overflow
_OVERFLOW_SCALE = 1e280  # _MAX_COORDINATE times a larger scale may overflow
# Points with a larger mean squared coordinate are downweighted in proportion. For normal data
# that is about 3.7 standard deviations. Heuristic.
_OUTLIER_MEAN_SQUARE = 30


class Standardizer(NamedTuple):
    """Maps x to (x - center) / scale; a periodic difference is wrapped to half a period."""

    centers: Floats
    scales: Floats
    support: Support  # before standardization

    @classmethod
    def from_points(cls, points: WeightedPoints, statistics: SampleStatistics) -> "Standardizer":
        """Use the median (or circular mean) and the median nonzero absolute deviation."""
        magnitude = max(-statistics.low.min(), statistics.high.max())
        factor = 0.5 if magnitude > _OVERFLOW_MAGNITUDE else 1.0
        ranges = statistics.high * factor - statistics.low * factor
        centers, scales = [], []
        for column, axis, value_range in zip(
            points.coordinates * factor, points.axes, ranges, strict=True
        ):
            if axis.period:
                resultant = np.exp(2j * math.pi * (column / axis.period)) @ points.masses
                center = float(np.angle(resultant)) / (2 * math.pi) * axis.period
                deviations = _wrap_differences(column - center, axis.period)
            else:
                center = _compute_median(column)
                deviations = column - center
            deviations = np.abs(deviations[deviations != 0])
            centers.append(center / factor)
            scales.append(_compute_median(deviations) if len(deviations) else value_range)
        return cls(np.array(centers), np.array(scales), points.axes)

    def standardize_columns(self, columns: Floats) -> Floats:
        """Return the standardized `columns`, of shape (p, n)."""
        standardized = np.empty(columns.shape)
        with np.errstate(over="ignore"):
            for out, column, center, scale, axis in zip(standardized, columns, *self, strict=True):
                if scale > _OVERFLOW_SCALE:
                    column, center, scale = column / 4, center / 4, scale / 4
                np.subtract(column, center, out=out)
                np.divide(_wrap_differences(out, axis.period) if axis.period else out, scale, out)
        return np.clip(standardized, -_MAX_COORDINATE, _MAX_COORDINATE, out=standardized)

    def standardize_points(self, points: WeightedPoints) -> WeightedPoints:
        """Return `points` with standardized coordinates and axes."""
        axes = tuple(
            axis.standardize_support(center, scale)
            for center, scale, axis in zip(*self, strict=True)
        )
        return points._replace(coordinates=self.standardize_columns(points.coordinates), axes=axes)

    def unstandardize_matrix(self, H: Floats) -> tuple[Floats, Floats]:
        """Return the standard deviations of `H` in the original units, and its correlation."""
        deviations = np.sqrt(np.diag(H))
        correlation = H / np.outer(deviations, deviations)
        np.fill_diagonal(correlation, 1.0)
        with np.errstate(over="ignore"):
            scales = np.clip(deviations * self.scales, math.ulp(0), np.finfo(float).max)
        return scales, correlation


def _compute_median(values: Floats) -> float:
    """Return the median; `np.median` can overflow, and is slower on small arrays."""
    middle_indices = [(len(values) - 1) // 2, len(values) // 2]
    low, high = np.partition(values, middle_indices)[middle_indices]
    return float(low + (high - low) / 2)


def _wrap_differences(differences: Floats, period: float) -> Floats:
    return differences - period * np.round(differences / period)


def compute_robust_deviations(coordinates: Floats, masses: Floats) -> Floats:
    """Return weighted deviations A such that A A' is a covariance with outliers downweighted.

    Reweighting preserves any exact linear relation among the standardized `coordinates`.
    """
    masses = masses / np.maximum(1.0, (coordinates**2).mean(axis=0) / _OUTLIER_MEAN_SQUARE)
    masses /= masses.sum()
    return (coordinates - (coordinates @ masses)[:, None]) * np.sqrt(masses)


class _Moments(NamedTuple):
    mass: float
    mean: Floats
    scatter: Floats  # the weighted sum of outer products of deviations from `mean`


def compute_sample_covariance(data: Dataset, standardizer: Standardizer, n_eff: float) -> Floats:
    """Return the unbiased weighted covariance of all the standardized rows, in one pass."""
    moments = data.fold(partial(_compute_moments, standardizer), _merge_moments)
    covariance = moments.scatter / moments.mass / (1 - 1 / n_eff)
    # A distant outlier can make the matrix singular to within rounding.
    return covariance + np.diag(1e-13 * np.diag(covariance) + 1e-200)


def _compute_moments(standardizer: Standardizer, chunk: Chunk) -> _Moments:
    chunk = chunk.drop_missing_rows()
    deviations = standardizer.standardize_columns(chunk.values.T)
    masses = chunk.compute_masses() if chunk.is_weighted else np.ones(len(chunk.values))
    total_mass = float(masses.sum())
    mean = deviations @ masses / (total_mass or 1.0)
    deviations -= mean[:, None]
    return _Moments(total_mass, mean, (deviations * masses) @ deviations.T)


def _merge_moments(first: _Moments, second: _Moments) -> _Moments:
    total_mass, difference = first.mass + second.mass, second.mean - first.mean
    fraction = second.mass / (total_mass or 1.0)
    between_scatter = first.mass * fraction * np.outer(difference, difference)
    scatter = first.scatter + second.scatter + between_scatter
    return _Moments(total_mass, first.mean + fraction * difference, scatter)
