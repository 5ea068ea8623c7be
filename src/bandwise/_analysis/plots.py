"""The records that `_plotting` draws, computed from any model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bandwise._analysis.distribution import draw_points, evaluate_cdf, evaluate_sf, get_atoms
from bandwise._analysis.evaluation import (
    build_kernel_only_error,
    evaluate_band,
    evaluate_pdf,
    get_univariate,
    require_multivariate,
    require_univariate,
)
from bandwise._analysis.grids import resolve_limits, split_limits
from bandwise._analysis.log_scale import take_logarithms
from bandwise._analysis.regions import compute_highest_density_region, compute_prediction_region
from bandwise._analysis.slicing import build_marginal
from bandwise._data import DIMENSIONLESS_UNIT
from bandwise._data.coordinates import CoordinateConverter, validate_probability
from bandwise._errors import BandwiseError, get_named_option
from bandwise._models.protocol import DensityModel, SupportsRescaling, UnivariateModel
from bandwise._models.sample import FittedSample, find_weighted_indices
from bandwise._plotting.artists import MIN_REPORTED_FRACTION, format_percentage
from bandwise._plotting.axes import choose_view_range, format_compact_number, resolve_axes
from bandwise._plotting.contour import ContourPlot, draw_contour_plot, draw_corner_plot
from bandwise._plotting.curve import Curve, CurvePlot, draw_curve_plot, get_shared_log_scale
from bandwise._plotting.view import AxisView
from bandwise._selection.result import Bandwidth
from bandwise._types import Floats, Note

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_RUG_ROWS, _DRAW_COUNT = 2_000, 20_000
_CURVE_POINTS, _MAX_EXTRA_CURVE_POINTS = 1024, 30_000
_MIN_POINTS_PER_FEATURE = 3  # with fewer, a curve gets the model's breakpoints too
_DEFAULT_BAND_LEVEL, _DEFAULT_INTERVAL_LEVEL = 0.95, 0.9

# The choice of the view (heuristic, set by eye on real data). Distances are in widths of the view.
_VIEW_PROBABILITIES = np.clip(np.linspace(0, 1, 201), 2e-4, 1 - 2e-4)
_PEAK_WINDOW = 10  # quantile steps over which the peak density is averaged
_VIEW_MARGIN, _MAX_BOUND_DISTANCE, _MAX_ATOM_DISTANCE = 0.02, 0.25, 2.0
# A log axis suits positive data whose 99th percentile is this many times their median.
# More is required if it would leave an atom at 0 out of view.
_MIN_LOG_AXIS_RATIO, _MIN_ATOM_HIDING_RATIO = 15, 50
# With several variables, the view extends to the percentiles 1 and 99 if they are this near.
_PERCENTILE_INDEX, _MAX_PERCENTILE_DISTANCE = 2, 2.0
# It ends this many bandwidths beyond the extreme rows, unless that hides more than this mass.
_MAX_TAIL_BANDWIDTHS, _MAX_CLIPPED_MASS = 3.5, 0.005

_REGION_KINDS = {
    "region": (compute_prediction_region, "share of new points"),
    "hdr": (compute_highest_density_region, "share of the estimate"),
}
# A log axis also suits a 90th percentile this far above the 10th, unless the tail ends abruptly.
_MIN_DECILE_RATIO, _MIN_TAIL_RATIO = 150, 1.4


class _CurveOptions(NamedTuple):
    band_level: float | None
    alternatives: list[tuple[UnivariateModel, str]]


@dataclass(frozen=True, eq=False)
class PlotBuilder:
    """Builds the views and plot records of one density."""

    model: DensityModel
    bandwidth: Bandwidth
    notes: tuple[Note, ...]
    chooses_log_axes: bool  # whether skewed data get a log axis without transform="log"

    def plot_density(
        self,
        ax: "Axes | None",
        *,
        rug: bool,
        band: bool | float,
        interval: bool | float,
        shares: Any,
        kind: str,
        fill: bool | None,
        limits: Any,
        log: bool | None,
        style: dict[str, Any],
    ) -> "Axes":
        """Implement `Density.plot`."""
        p = self.model.transform.p
        if p > 2:
            raise BandwiseError(
                f"plot draws one or two variables, but this density has {p}. Use plot_corner(), or "
                "plot a marginal, as in d.marginal([0, 1]).plot()."
            )
        if p == 2 and (band or interval):
            raise BandwiseError(
                f"band={band!r} and interval={interval!r} are drawn for one variable only, but "
                "this density has 2. Omit them."
            )
        if p == 2:
            views = [
                self.build_view(j, ends, log) for j, ends in enumerate(split_limits(limits, p))
            ]
            contours = self.build_contour_plot(views, rug=rug, shares=shares, kind=kind)
            draw_contour_plot(ax := resolve_axes(ax), contours, fill, style)
            return ax
        ax = resolve_axes(ax)
        view = self.build_view(0, limits, get_shared_log_scale(ax) if log is None else log)
        curve = self.build_curve_plot(view, rug=rug, band=band, interval=interval)
        draw_curve_plot(ax, curve._replace(fills_area=fill is not False), style)
        return ax

    def plot_corner(
        self,
        figure: "Figure | None",
        *,
        rug: bool,
        shares: Any,
        kind: str,
        fill: bool | None,
        limits: Any,
        style: dict[str, Any],
    ) -> "Figure":
        """Implement `Density.plot_corner`."""
        p = require_multivariate(self.model, "plot_corner").transform.p
        get_named_option("kind", kind, _REGION_KINDS)  # fails before a figure is created
        views = [self.build_view(j, ends, None) for j, ends in enumerate(split_limits(limits, p))]
        views = [replace(view, name=view.name or f"column {j}") for j, view in enumerate(views)]
        curves = [
            self._select_columns([j]).build_curve_plot(view, rug=rug, band=False, interval=False)
            for j, view in enumerate(views)
        ]

        def build_panel(x: int, y: int) -> ContourPlot:
            builder = self._select_columns([x, y])
            return builder.build_contour_plot(
                [views[x], views[y]], rug=rug, shares=shares, kind=kind
            )

        return draw_corner_plot(figure, curves, build_panel, fill, style)

    def _select_columns(self, columns: list[int]) -> "PlotBuilder":
        model, bandwidth = build_marginal(self.model, self.bandwidth, columns)
        return replace(self, model=model, bandwidth=bandwidth, notes=())

    def build_view(self, column: int, limits: Any, log: bool | None) -> AxisView:
        """Return the view of one column. With `log` None, the support or the data decide."""
        names, unit = self.bandwidth.names, self.bandwidth.units[column]
        axis, values = self.model.transform.support[column], self._draws[:, column]
        quantiles = np.quantile(values, [0, 0.1, 0.5, 0.9, 0.99], method="nearest")
        minimum, lower, median, upper, tail = quantiles
        can_be_log = median > 0 and not (axis.period or unit.origin or unit.kind == "date")
        if log is None:
            hides_atom = (get_atoms(self.model).location <= 0).any()
            min_ratio = _MIN_ATOM_HIDING_RATIO if hides_atom else _MIN_LOG_AXIS_RATIO
            has_long_tail = tail / min_ratio > median
            has_dense_start = upper / _MIN_DECILE_RATIO > lower and tail / _MIN_TAIL_RATIO > upper
            is_skewed = can_be_log and minimum > 0
            is_skewed &= has_long_tail or (has_dense_start and not hides_atom)
            log = self.bandwidth.support[column].log or bool(self.chooses_log_axes and is_skewed)
        elif log and not can_be_log:
            raise BandwiseError(
                "A log axis needs a variable that is mostly positive, and is neither a date nor "
                f"periodic, but the median is {unit.format_position(median)}. Pass log=False."
            )
        if limits is None:
            low, high = self._choose_range(column, log)
        else:
            low, high = resolve_limits(self.model, column, unit, limits, 2)
            log = log and low > 0
        name = names[column] if names else ""
        return AxisView(name, unit, axis.period, log, low, high).choose_time_unit()

    def build_curve_plot(
        self, view: AxisView, *, rug: bool, band: bool | float, interval: bool | float
    ) -> CurvePlot:
        """Return the plot of a model of one variable."""
        model = require_univariate(self.model, "A curve")
        band_level = _parse_level("band", band, _DEFAULT_BAND_LEVEL)
        alternatives = self._build_interval_models(model, interval)
        compute_curve = partial(_compute_curve, model, _CurveOptions(band_level, alternatives))
        continuous, rug_values = model.continuous_part, None
        if rug and continuous is not None and not continuous.sample.is_summary:
            rug_values = _select_rug_rows(continuous.sample)[:, 0]
        # A point mass that the model smooths has no stem, so its note is shown.
        kinds = ("few_rows",) if len(model.atoms.mass) else ("few_rows", "point_mass")
        remarks = [note.message for note in self.notes if note.kind in kinds]
        return CurvePlot(
            view, compute_curve if continuous else None, rug_values, *model.atoms, remarks
        )

    def build_contour_plot(
        self, views: Sequence[AxisView], *, rug: bool, shares: Any, kind: str
    ) -> ContourPlot:
        """Return the plot of a model of two variables."""
        compute_region, legend_title = get_named_option("kind", kind, _REGION_KINDS)
        model = require_multivariate(self.model, "A contour plot")
        # On a log axis, the region of the logarithms has the same share and the least drawn area.
        declared_columns = model.transform.log_columns
        if any(views[j].is_log for j in declared_columns):
            model = model.remove_log_transform()
        else:
            declared_columns = []
        other_columns = [j for j in (0, 1) if views[j].is_log and j not in declared_columns]
        model, log_columns = take_logarithms(model, other_columns), declared_columns + other_columns
        converter = CoordinateConverter(None, (DIMENSIONLESS_UNIT,) * 2)
        probabilities = [validate_probability("shares", q) for q in np.ravel(shares).tolist()]
        regions, unbounded_labels = {}, []
        for probability in sorted(probabilities, reverse=True):
            region, label = compute_region(model, converter, probability), f"{100 * probability:g}%"
            if not region.has_boundary:
                unbounded_labels.append(label)
                continue
            regions[label] = [ring.copy() for ring in region.polygons]
            for ring in regions[label]:
                ring[:, log_columns] = np.exp(ring[:, log_columns])
        sample, remarks = self.model.sample, []
        rows = _get_data_rows(sample, slice(None))
        is_visible = views[0].select_visible(rows[:, 0]) & views[1].select_visible(rows[:, 1])
        if (hidden := sample.compute_normalized_weights() @ ~is_visible) >= MIN_REPORTED_FRACTION:
            remarks.append(f"{format_percentage(hidden)} lie outside the plot")
        if unbounded_labels:
            remarks.append(f"no outline holds {unbounded_labels[-1]} with this kernel")
        remarks += self._describe_heaviest_atoms()
        remarks += [note.message for note in self.notes if note.kind == "few_rows"]
        dots = _select_rug_rows(sample) if rug and not sample.is_summary else None
        return ContourPlot((views[0], views[1]), regions, legend_title, dots, remarks)

    @property
    def _has_only_atoms(self) -> bool:
        univariate = get_univariate(self.model)
        return univariate is not None and univariate.continuous_part is None

    @cached_property
    def _draws(self) -> Floats:
        """Fixed draws in the data's units, from the continuous part if there is one."""
        if self._has_only_atoms:
            return draw_points(self.model, _DRAW_COUNT, 0)
        univariate = get_univariate(self.model)
        model = (univariate and univariate.continuous_part) or self.model
        return model.transform.invert_points(model.draw_quasi_random(_DRAW_COUNT))

    def _clip_draws(self, column: int) -> Floats:
        """Return a column of the draws, without the light tails that extend far past the rows."""
        sample, draws = self.model.sample, self._draws[:, column]
        values = sample.rows.values[:, column]
        with np.errstate(over="ignore"):
            margin = _MAX_TAIL_BANDWIDTHS * self.bandwidth.scales[column]
            ends = np.array([values.min() - margin, values.max() + margin])
            low, high = sample.support[column].inverse_transform_values(ends)
        bulk = np.quantile(draws, [_MAX_CLIPPED_MASS, 1 - _MAX_CLIPPED_MASS], method="nearest")
        return draws.clip(min(low, bulk[0]), max(high, bulk[1]))

    def _choose_range(self, column: int, is_log: bool) -> tuple[float, float]:
        """Return the range that shows the bulk of a column, with nearby bounds and atoms."""
        axis, univariate = self.model.transform.support[column], get_univariate(self.model)
        if axis.period and not self._has_only_atoms:
            return 0.0, axis.period

        def transform_values(values: Floats) -> Floats:
            return np.log(values[values > 0]) if is_log else values

        invert_value = math.exp if is_log else float
        draws = self._draws[:, column] if univariate else self._clip_draws(column)
        values = transform_values(draws)
        atoms = transform_values(univariate.atoms.location) if univariate else np.empty(0)
        if self._has_only_atoms:
            low, high = atoms[[0, -1]] if len(atoms) else (0.0, 0.0)
            margin = np.diff(atoms).min() if len(atoms) > 1 else max(abs(low), 1.0)
            margin = max(0.75 * margin, _VIEW_MARGIN * (high - low))
            return invert_value(low - margin), invert_value(high + margin)
        quantiles = np.quantile(values, _VIEW_PROBABILITIES, method="nearest")
        windows = quantiles[_PEAK_WINDOW:] - quantiles[:-_PEAK_WINDOW]
        min_window = max(windows.min(), 4 * np.spacing(np.abs(quantiles).min()), 1e-305)
        peak = _PEAK_WINDOW / len(quantiles) / min_window
        low, high = choose_view_range(quantiles, peak)
        if univariate is None:  # the outer region must stay in view, however high the peak
            distance = _MAX_PERCENTILE_DISTANCE * (high - low)
            low = min(low, max(quantiles[_PERCENTILE_INDEX], low - distance))
            high = max(high, min(quantiles[-1 - _PERCENTILE_INDEX], high + distance))
        distance = _MAX_ATOM_DISTANCE * (high - low)
        atoms = atoms[(atoms > low - distance) & (atoms < high + distance)]
        low, high = atoms.min(initial=low), atoms.max(initial=high)
        width = max(high - low, min_window)
        ends = [low - _VIEW_MARGIN * width, high + _VIEW_MARGIN * width]
        # A nearby declared bound is the best end, unless a stem would then lie on the frame.
        declared = self.bandwidth.support[column]
        for k, bound in enumerate((declared.low, declared.high)):
            for position in transform_values(np.array([bound])):
                if abs(position - ends[k]) < _MAX_BOUND_DISTANCE * width and position not in atoms:
                    ends[k] = position
        return invert_value(ends[0]), invert_value(min(ends[1], 709.0) if is_log else ends[1])

    def _build_interval_models(
        self, model: UnivariateModel, interval: bool | float
    ) -> list[tuple[UnivariateModel, str]]:
        """Return the continuous part at each end of the bandwidth's interval, with a label."""
        if (level := _parse_level("interval", interval, _DEFAULT_INTERVAL_LEVEL)) is None:
            return []
        if not isinstance(continuous := model.continuous_part, SupportsRescaling):
            raise build_kernel_only_error(f"interval={interval!r}")
        return [
            (
                continuous.rescale_bandwidth(h / self.bandwidth.h),
                f"h = {format_compact_number(h)}, end of {100 * level:g}% interval",
            )
            for h in self.bandwidth.interval(level)
        ]

    def _describe_heaviest_atoms(self) -> list[str]:
        """Return one remark for each column with point masses, since remarks cover the regions."""
        bandwidth, remarks = self.bandwidth, []
        if not bandwidth.tie_findings:  # a saved file has only the notes
            return [note.message for note in self.notes if note.kind == "point_mass"][:2]
        converter = CoordinateConverter(bandwidth.names, bandwidth.units)
        for j, findings in enumerate(bandwidth.tie_findings):
            if len(masses := findings.atoms.probabilities / findings.atoms.fractions):
                name = bandwidth.names[j] if bandwidth.names else converter.describe_column(j)
                value = bandwidth.support[j].inverse_transform_values(findings.atoms.locations)
                remarks.append(
                    f"{name}: {format_percentage(masses.max())} of values "
                    f"are exactly {bandwidth.units[j].format_position(value[masses.argmax()])}"
                )
        return remarks


def _parse_level(name: str, value: bool | float, default: float) -> float | None:
    """Return the level that an option asks for: None for False, and `default` for True."""
    if not value:
        return None
    return default if value is True else validate_probability(name, value)


def _compute_curve(model: UnivariateModel, options: _CurveOptions, view: AxisView) -> Curve:
    positions = _choose_curve_positions(model, view)
    points, band, mass = positions[:, None], None, model.atoms.continuous_mass
    if level := options.band_level:
        band = *evaluate_band(model, points, level), f"{100 * level:g}% pointwise band"
    others = [(evaluate_pdf(other, points) * mass, label) for other, label in options.alternatives]
    continuous = model.continuous_part or model
    if continuous.sample.is_summary:
        below = evaluate_cdf(continuous, np.array([view.low]))
        above = evaluate_sf(continuous, np.array([view.high]))
    else:
        values = _get_data_rows(continuous.sample, slice(None))[:, 0]
        weights = continuous.sample.compute_normalized_weights()
        below, above = weights @ (values < view.low), weights @ (values > view.high)
    if view.period:  # every row is visible on some turn of the circle
        below, above = (0.0, 0.0) if view.high - view.low >= view.period else (below, above)
    return Curve(positions, evaluate_pdf(model, points), band, others, below * mass, above * mass)


def _choose_curve_positions(model: UnivariateModel, view: AxisView) -> Floats:
    """Return even positions over the view, plus those that narrow peaks and cliffs need."""
    transform = model.transform
    positions = (np.geomspace if view.is_log else np.linspace)(view.low, view.high, _CURVE_POINTS)
    bounds = transform.invert_column(0, np.array(model.support_bounds))
    extra = [] if view.period else [bounds, np.nextafter(bounds, [-np.inf, np.inf])]
    with np.errstate(invalid="ignore"):
        steps = np.diff(transform.transform_limits(0, positions))
    if not steps.max() < model.length_scale / _MIN_POINTS_PER_FEATURE:
        breakpoints = transform.invert_column(0, model.get_breakpoints())
        breakpoints = breakpoints[view.select_visible(breakpoints)]
        extra.append(breakpoints[:: len(breakpoints) // _MAX_EXTRA_CURVE_POINTS + 1])
    positions = np.unique(np.concatenate([positions, *extra]))
    return positions[view.select_visible(positions)]


def _get_data_rows(sample: FittedSample, indices: Any) -> Floats:
    columns = zip(sample.support, sample.rows.values[indices].T, strict=True)
    return np.stack([axis.inverse_transform_values(values) for axis, values in columns], axis=1)


def _select_rug_rows(sample: FittedSample) -> Floats:
    """Return all rows in the data's units; or a fixed draw, if they are many or weighted."""
    rows, row_count = sample.rows, len(sample.rows.values)
    if row_count <= _MAX_RUG_ROWS and not rows.is_weighted:
        return _get_data_rows(sample, slice(None))
    fractions = np.arange(_MAX_RUG_ROWS) + np.random.default_rng(0).random(_MAX_RUG_ROWS)
    indices = find_weighted_indices(rows.compute_masses(), row_count, fractions / _MAX_RUG_ROWS)
    return _get_data_rows(sample, indices)
