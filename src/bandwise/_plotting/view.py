"""The mapping from one variable's values to the coordinates of a matplotlib axis."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bandwise._data import Unit
from bandwise._plotting.axes import AxisAppearance
from bandwise._types import Floats

_SECONDS_PER_UNIT = {"days": 86_400, "hours": 3_600, "minutes": 60, "seconds": 1}
_MIN_TIME_UNITS_IN_VIEW = 3


@dataclass(frozen=True)
class AxisView:
    """The visible range of one variable. `low` and `high` are floats in the data's units."""

    name: str
    unit: Unit
    period: float | None
    is_log: bool
    low: float
    high: float
    time_unit: str | None = None  # in which a variable of times is counted on the axis

    def choose_time_unit(self) -> "AxisView":
        """Return the view with the longest time unit that fits several times into its range."""
        if not self.unit.name:
            return self
        seconds = (self.high - self.low) * _SECONDS_PER_UNIT[self.unit.name]
        names = (n for n, s in _SECONDS_PER_UNIT.items() if seconds > _MIN_TIME_UNITS_IN_VIEW * s)
        return replace(self, time_unit=next(names, "seconds"))

    @property
    def is_date_axis(self) -> bool:
        """Whether positions are calendar dates."""
        return self.unit.kind == "date" and not self.period

    @property
    def time_unit_length(self) -> float:
        """The length of `time_unit` in the data's units; 1 for plain numbers."""
        if not (self.time_unit and self.unit.name):
            return 1.0
        return _SECONDS_PER_UNIT[self.time_unit] / _SECONDS_PER_UNIT[self.unit.name]

    def convert_values(self, values: Floats) -> Any:
        """Return values in the data's units as the numbers or dates to pass to matplotlib."""
        if self.is_date_axis:
            return self.unit.from_floats(values)
        if self.time_unit is None:
            return values
        return (values + self.unit.origin) / self.time_unit_length

    def match_axis(self, axis: Any) -> "AxisView":
        """Return the view with the range that the matplotlib `axis` now shows."""
        ends = np.array([self.low, self.high])
        start, stop = axis.convert_units(self.convert_values(ends))
        low, high = sorted(axis.get_view_interval())
        if (low, high) == (start, stop) or not start < stop:
            return self
        slope = (self.high - self.low) / (stop - start) if self.is_date_axis else None
        if slope is None:
            origin = self.unit.origin if self.time_unit else 0
            low, high = (end * self.time_unit_length - origin for end in (low, high))
        else:
            low, high = (self.low + (end - start) * slope for end in (low, high))
        return replace(self, low=low, high=high)

    def select_visible(self, values: Floats) -> Any:
        """Return the mask of the values that are in view."""
        return (values >= self.low) & (values <= self.high)

    def build_appearance(self) -> AxisAppearance:
        """Return the label, limits and ticks of the axis."""
        unit = self.unit
        detail = unit.zone if self.is_date_axis else self.time_unit
        if unit.origin and not unit.name:
            detail = f"less {unit.origin}"
        if weekdays := unit.get_weekday_labels(self.period):
            detail = "day of the week"
        elif start := unit.describe_period_start(self.period):
            detail = f"{self.time_unit} into a period counted from {start}"
        ticks = {
            position / self.time_unit_length: weekday
            for position, weekday in weekdays.items()
            if self.low <= position <= self.high
        }
        label = f"{self.name} ({detail})" if self.name and detail else self.name or detail or ""
        limits = self.convert_values(np.array([self.low, self.high]))
        return AxisAppearance(label, limits, self.is_log, ticks)
