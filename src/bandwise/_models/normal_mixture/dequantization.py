"""Random displacement of tied values within the interval that each stands for."""

from typing import NamedTuple

import numpy as np

from bandwise._data import Chunk
from bandwise._support import Axis
from bandwise._ties import NO_FINDINGS, TieFindings, compute_value_intervals
from bandwise._types import Floats

# A component is at least this many rounding steps wide, which keeps its ripple near 1%.
_MIN_DEVIATION_STEPS = 0.5
# A column of so few levels is a flag, not a rounded measurement. Its levels get this fraction of a
# step, so that the bound at 0 hardly moves its mean. Heuristic.
_MAX_FLAG_LEVELS, _FLAG_WIDTH = 3, 0.15


class ColumnDequantizer(NamedTuple):
    """The intervals of one column's values, as offsets from the values of sampled rows."""

    findings: TieFindings
    atom_width: float
    values: Floats  # increasing, with repeats
    low_offsets: Floats
    high_offsets: Floats

    @classmethod
    def from_sample(
        cls, rows: Chunk, column: int, axis: Axis, findings: TieFindings, bandwidth: float
    ) -> "ColumnDequantizer":
        """Find the intervals of a column of `rows`. An atom's is one `bandwidth` wide."""
        values = low = high = np.empty(0)
        if findings.resolution or len(findings.atoms.locations):
            levels = np.unique(rows.values[:, column])
            if 1 < len(levels) <= _MAX_FLAG_LEVELS:
                findings = TieFindings(resolution=_FLAG_WIDTH * float(np.diff(levels).min()))
                return cls(findings, 0.0, values, low, high)
        if findings.resolution or findings.heaping_period:
            order = rows.values[:, column].argsort(kind="stable")
            values = rows.values[order, column]
            low, high = compute_value_intervals(values, axis, rows.take_rows(order).counts)
        atom_width = max(bandwidth, findings.resolution) if len(findings.atoms.locations) else 0.0
        return cls(findings, atom_width, values, low - values, high - values)

    @property
    def min_deviation(self) -> float:
        """The narrowest standard deviation that cannot resolve the ties."""
        return max(_MIN_DEVIATION_STEPS * self.findings.resolution, self.atom_width / 12**0.5)

    @property
    def radius(self) -> float:
        """The largest displacement of an extreme value, unless it is heaped."""
        return max(self.findings.resolution, self.atom_width) / 2

    def displace_values(self, values: Floats, rng: np.random.Generator) -> Floats:
        """Return a uniform draw from the interval of each of `values`."""
        if not (len(self.values) or self.radius):
            return values
        uniforms = rng.random(len(values))
        offsets = (uniforms - 0.5) * self.findings.resolution
        if len(self.values):
            # A heaped value has several intervals. Take that of a random row with this value.
            starts, stops = (self.values.searchsorted(values, side) for side in ("left", "right"))
            rows = np.flatnonzero(starts < stops)
            entries = rng.integers(starts[rows], stops[rows])
            low, high = self.low_offsets[entries], self.high_offsets[entries]
            offsets[rows] = low + uniforms[rows] * (high - low)
        is_atom = self.findings.atoms.find_indices(values) >= 0
        return values + np.where(is_atom, (uniforms - 0.5) * self.atom_width, offsets)

    def compute_retained_fractions(self, values: Floats) -> Floats | float:
        """Return the part of each value's weight that lies inside the declared bounds."""
        if not (levels := self.findings.boundary_levels):
            return 1.0
        return NO_FINDINGS._replace(boundary_levels=levels).compute_continuous_fractions(values)
