"""Rescaling of extreme values, so that their differences and reciprocals are representable."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from bandwise._data.dataset import Chunk, Dataset, S
from bandwise._support import Axis
from bandwise._types import make_readonly_view

# Heuristic margins inside the float64 range of about 1e-308 to 1e308. The factors are powers of
# two, so that multiplication is exact.
_MAX_MAGNITUDE, _DOWNSCALE_FACTOR = 1e278, 2.0**-100
_MIN_MAGNITUDE, _UPSCALE_FACTOR = 1e-200, 2.0**800


def compute_safe_scale(low: float, high: float, axis: Axis) -> float:
    """Return the factor for values in [low, high], which is 1 unless they are extreme."""
    magnitude = max(-low, high, axis.period or 0)
    if magnitude > _MAX_MAGNITUDE:
        return _DOWNSCALE_FACTOR
    return _UPSCALE_FACTOR if 0 < magnitude < _MIN_MAGNITUDE else 1.0


@dataclass(frozen=True, kw_only=True)
class RescaledDataset(Dataset):
    """The transformed values of one variable, multiplied by `scale`."""

    source: Dataset
    scale: float

    @classmethod
    def from_dataset(cls, data: Dataset, scale: float) -> "RescaledDataset":
        """Multiply the values and the support of `data` by `scale`."""
        axis = data.axes[0]
        low, high = (bound * scale for bound in axis.reflection_bounds)
        support = (Axis(low, high, axis.period and axis.period * scale),)
        return cls(names=data.names, units=data.units, support=support, source=data, scale=scale)

    def fold(self, task: Callable[[Chunk], S], merge: Callable[[S, S], S]) -> S:
        return self.source.fold(partial(_run_on_scaled_chunk, task, self.scale), merge)


def _run_on_scaled_chunk(task: Callable[[Chunk], S], scale: float, chunk: Chunk) -> S:
    return task(chunk._replace(values=make_readonly_view(chunk.values * scale)))
