"""`ChartAxis`: the visible range of one variable, and its tick labels."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bandwise._cli.formatting import choose_time_unit, format_number, format_position
from bandwise._data import Unit
from bandwise._types import Floats

# Heuristic: a log axis of more decades than this is labelled at powers of 10 only.
_MIN_DECADES_FOR_POWER_TICKS = 2.2
_COLUMNS_PER_TICK = 9
_TICKS_PER_TIME_LABEL = 3  # a date is about three times as wide as a number
_PERIOD_TICK_INTERVALS = 4
# Heuristic: the precision of a label as a fraction of the range, and that of a calendar date.
_LABEL_RESOLUTION, _DATE_RESOLUTION = 1e-3, 0.08
# Below these widths, relative and absolute, floats cannot distinguish the cells of a chart.
_MIN_RELATIVE_WIDTH, _MIN_WIDTH = 1e-13, 1e-300


class ChartAxis(NamedTuple):
    """The range [low, high], as floats in `unit`."""

    low: float
    high: float
    is_log: bool
    period: float | None
    unit: Unit
    log_low: float  # the value of `low` on a log axis; not positive if the data rule one out

    @property
    def is_drawable(self) -> bool:
        """Whether the range is finite, and wide enough to divide into cells."""
        half_width = self.high / 2 - self.low / 2
        return max(_MIN_RELATIVE_WIDTH * abs(self.high), _MIN_WIDTH) < half_width < math.inf

    def to_positions(self, fractions: Floats) -> Floats:
        """Convert fractions of the axis's length to positions."""
        if self.is_log:
            return self.low ** (1 - fractions) * self.high**fractions
        return self.low * (1 - fractions) + self.high * fractions

    def to_fractions(self, positions: Floats) -> Floats:
        """Invert `to_positions`. Non-positive values on a log axis give -inf."""
        low, high = self.low, self.high
        if self.is_log:
            with np.errstate(divide="ignore"):
                positions = np.log(np.maximum(positions, 0))
            low, high = math.log(low), math.log(high)
        with np.errstate(over="ignore"):
            return (positions / 2 - low / 2) / (high / 2 - low / 2)

    def compute_cell_edges(self, cell_count: int) -> Floats:
        """Return the edges of cells of equal drawn width."""
        return np.clip(self.to_positions(np.linspace(0, 1, cell_count + 1)), self.low, self.high)

    def compute_ticks(self, max_count: int) -> list[tuple[float, str]]:
        """Return each tick's fraction of the axis's length, and its label."""
        unit = self.unit
        if weekdays := unit.get_weekday_labels(self.period):
            positions, labels = np.array(list(weekdays)), list(weekdays.values())
        elif unit.name is None and not unit.origin:
            positions = self._choose_round_positions(max_count)
            labels = [format_number(position, 12) for position in positions]
        else:
            positions = self._choose_time_positions(max_count)
            resolutions = np.full(len(positions), _LABEL_RESOLUTION * (self.high - self.low))
            if unit.kind == "date" and not self.period:
                resolutions *= _DATE_RESOLUTION / _LABEL_RESOLUTION
            elif self.is_log:
                resolutions = 10 * _LABEL_RESOLUTION * positions
            labels = [
                format_position(position, unit, self.period, resolution)
                for position, resolution in zip(positions, resolutions, strict=True)
            ]
        ticks = zip(self.to_fractions(positions).tolist(), labels, strict=True)
        return [(fraction, label) for fraction, label in ticks if -1e-9 <= fraction <= 1 + 1e-9]

    def _choose_time_positions(self, max_count: int) -> Floats:
        """Return round durations, or else evenly spaced positions."""
        unit = self.unit
        if self.period:
            return self.compute_cell_edges(_PERIOD_TICK_INTERVALS)
        if unit.kind != "duration" or self.is_log:
            return self.compute_cell_edges(max(1, max_count // _TICKS_PER_TIME_LABEL))
        length = choose_time_unit((self.high - self.low) * unit.seconds)[1] / unit.seconds
        low, high = ((end + unit.origin) / length for end in (self.low, self.high))
        return choose_round_numbers(low, high, max_count) * length - unit.origin

    def _choose_round_positions(self, max_count: int) -> Floats:
        if self.is_log:
            low, high = math.log10(self.low), math.log10(self.high)
            if high - low > _MIN_DECADES_FOR_POWER_TICKS:
                return 10.0 ** choose_round_numbers(low, high, max_count, min_step=1)
            if high - low > 1:
                decades = 10.0 ** np.arange(math.floor(low), math.ceil(high))
                return np.outer(decades, [1, 2, 5]).ravel()
        return choose_round_numbers(self.low, self.high, max_count)

    def format_tick_line(self, width: int) -> str:
        """Return the labels below a frame of `width` inner columns, omitting any that overlap."""
        line = ""
        for fraction, label in self.compute_ticks(max(2, width // _COLUMNS_PER_TICK)):
            start = 1 + min(int(fraction * width), width - 1) - len(label) // 2
            start = min(max(start, 0), width + 2 - len(label))
            if start > len(line) or not line:
                line = line.ljust(start) + label
        return line

    def describe_period(self, name: str) -> Iterator[str]:
        """Yield a caption if the labels do not show when the period starts."""
        if start := self.unit.describe_period_start(self.period):
            yield f"The periods of {name} are counted from {start}."


def merge_axes(axes: Sequence[ChartAxis]) -> ChartAxis:
    """Return an axis that covers all of `axes`, which have one unit. One log axis prevails."""
    is_log = any(axis.is_log for axis in axes) and all(axis.log_low > 0 for axis in axes)
    low = min(axis.log_low if is_log else axis.low for axis in axes)
    high = max(axis.high for axis in axes)
    return axes[0]._replace(low=low, high=high, is_log=is_log)


def choose_round_numbers(low: float, high: float, max_count: int, min_step: float = 0.0) -> Floats:
    """Return the multiples in [low, high] of a step of 1, 2 or 5 times a power of 10."""
    raw_step = high / max_count - low / max_count
    power = 10.0 ** np.floor(np.log10(raw_step))
    step = max(min_step, next(m * power for m in (1, 2, 5, 10) if m * power >= raw_step))
    return np.arange(np.ceil(low / step), np.floor(high / step) + 1) * step + 0.0
