"""Point masses of a distribution of one variable."""

from typing import Any, NamedTuple

import numpy as np

from bandwise._types import Floats, make_readonly_view


class PointMasses(NamedTuple):
    """The point masses of a distribution. Both arrays are empty if it has none.

    Attributes:
        location: Their values, in increasing order.
        mass: The probability of each.
    """

    location: Any
    mass: Floats

    @property
    def continuous_mass(self) -> float:
        """The probability that is not in any atom."""
        return max(1 - float(self.mass.sum()), 0.0)


NO_ATOMS = PointMasses(make_readonly_view(np.empty(0)), make_readonly_view(np.empty(0)))
