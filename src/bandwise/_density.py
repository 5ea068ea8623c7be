"""`Density`: the public facade over a `DensityModel`. The algorithms are in `_analysis`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from bandwise._analysis import (
    distribution,
    evaluation,
    moments,
    population_intervals,
    regions,
    slicing,
)
from bandwise._analysis.derivatives import evaluate_derivative
from bandwise._analysis.grids import Grid, build_grid
from bandwise._analysis.leave_one_out import compute_loo_scores
from bandwise._analysis.modes import Modes, locate_modes
from bandwise._analysis.plots import PlotBuilder
from bandwise._analysis.population_intervals import IntervalEstimate
from bandwise._analysis.regions import Region
from bandwise._data.coordinates import (
    CoordinateConverter,
    parse_probabilities,
    validate_probability,
)
from bandwise._models.atoms import PointMasses
from bandwise._models.protocol import DensityModel
from bandwise._models.serialization import decode_format_1_model, decode_model, encode_model
from bandwise._selection.result import Bandwidth
from bandwise._serialization.archive import read_archive, require_valid, write_archive
from bandwise._serialization.bandwidth import (
    decode_bandwidth,
    decode_note,
    encode_bandwidth,
    encode_note,
)
from bandwise._types import (
    BoundsLike,
    ColumnKey,
    Floats,
    Note,
    PointsLike,
    Position,
    make_readonly_view,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Density:
    """An estimated distribution. `bandwise.kde` and `bandwise.fit_density` return one.

    For one variable, points may have any shape, and results keep it: a scalar gives a scalar.
    For several, the last axis of the points runs over the variables. NaN gives NaN. Tables that
    speed up later calls are built on first use, and are left out of pickles.

    Attributes:
        bandwidth: The `Bandwidth` of a kernel estimate. For an adaptive estimate, it is the best
            single bandwidth for the same data, for reference.
        method: "kernel" for the result of `kde`, and "adaptive" for that of `fit_density`.

    Examples:
        >>> import bandwise as bw
        >>> d = bw.kde([0.0, 1.0, 5.0], bandwidth=1)
        >>> print(f"{d.cdf(5):.6f} {d.ppf(0.975):.4f} {d.mean():.1f}")
        0.833323 6.4395 2.0
    """

    model: DensityModel
    bandwidth: Bandwidth
    method: Literal["kernel", "adaptive"] = "kernel"
    # None if the bandwidth's notes apply. A picklable function defers them to their first use.
    fit_notes: tuple[Note, ...] | Callable[[], tuple[Note, ...]] | None = None

    @property
    def notes(self) -> tuple[Note, ...]:
        """What was found in the data and handled, as `Note(kind, message, value)`."""
        notes = self.bandwidth.notes if self.fit_notes is None else self.fit_notes
        return notes() if callable(notes) else notes

    @property
    def n(self) -> int:
        """The number of observations used."""
        return self.bandwidth.n

    @property
    def n_eff(self) -> float:
        """The effective sample size, for weights, repeats, serial dependence and subsampling."""
        return self.model.effective_size.value

    @property
    def atoms(self) -> PointMasses:
        """The point masses, as arrays `location` and `mass`. They are empty if there are none."""
        locations, masses = distribution.get_atoms(self.model)
        if len(self.bandwidth.units) == 1:
            locations = make_readonly_view(self._converter.export_points(locations[:, None]))
        return PointMasses(locations, masses)

    @property
    def support(self) -> tuple[Any, Any]:
        """(low, high), declared or detected, and infinite where open. Arrays for p > 1."""
        low, high = map(self._converter.export_limit, distribution.get_support_limits(self.model))
        return low, high

    @property
    def _converter(self) -> CoordinateConverter:
        return CoordinateConverter(self.bandwidth.names, self.bandwidth.units)

    def pdf(self, t: PointsLike, /) -> Any:
        """The density of the continuous part at `t`.

        It integrates to 1 less the mass of the atoms. A kernel estimate is within 1e-6 of its peak
        (1e-4 for the Epanechnikov kernel or several variables). Its cost grows as rows plus points
        for one variable, and for the Gaussian kernel in two or three; otherwise as the number of
        nearby pairs of a row and a point.

        Examples:
            >>> import bandwise as bw
            >>> bw.kde([0.0, 10.0], bandwidth=0.5).pdf([0, 0.5]).round(4)
            array([0.3989, 0.242 ])
        """
        return evaluation.evaluate_pdf(self.model, self._converter.parse_points(t))

    def logpdf(self, t: PointsLike, /) -> Any:
        """The logarithm of `pdf`, within 1e-3 at any distance from the data.

        Examples:
            >>> import bandwise as bw
            >>> print(bw.kde([-1.0, 1.0], bandwidth=1).logpdf(60).round(4))
            -1742.1121
        """
        return evaluation.evaluate_log_pdf(self.model, self._converter.parse_points(t))

    def grid(
        self, size: int | Sequence[int] | None = None, limits: BoundsLike | None = None
    ) -> Grid:
        """`pdf` on a product of axes, for up to 3 variables.

        Args:
            size: Points on each axis, or one count an axis. By default 1,024, 256 or 64.
            limits: `(low, high)`, or one such pair (or None) an axis. The points are then evenly
                spaced, or geometrically on a log axis. Without it, the trapezoidal rule on the grid
                gives the continuous mass within 1%, and an axis is uneven if that requires it.

        Examples:
            >>> import bandwise as bw
            >>> points, density = bw.kde([0.0, 1.0], bandwidth=1).grid(3, limits=(0, 1))
            >>> points, density.round(3)
            (array([0. , 0.5, 1. ]), array([0.32 , 0.352, 0.32 ]))
        """
        return build_grid(self.model, self.bandwidth.units, size, limits)

    def cdf(self, t: PointsLike, /) -> Any:
        """The mass at or below `t`, within 1e-6. On a circle it counts from 0 up to the period.

        Atoms are included. For one variable, a table answers each point in constant time. A kernel
        estimate of several costs rows times points, and needs a diagonal H or two variables.

        Examples:
            >>> import bandwise as bw
            >>> print(bw.kde([[0.0, 0.0]], bandwidth=1).cdf([0, 0]))
            0.25
        """
        return distribution.evaluate_cdf(self.model, self._converter.parse_points(t))

    def sf(self, t: PointsLike, /) -> Any:
        """1 - `cdf`. For one variable it is summed from the top, so small values keep digits.

        Examples:
            >>> import bandwise as bw
            >>> print(f"{bw.kde([0.0], bandwidth=1).sf(6):.2e}")
            9.87e-10
        """
        return distribution.evaluate_sf(self.model, self._converter.parse_points(t))

    def ppf(self, q: ArrayLike, /) -> Any:
        """The quantile function of one variable: the inverse of `cdf`, at the same cost.

        Examples:
            >>> import bandwise as bw
            >>> bw.kde([0.0], bandwidth=1).ppf([0, 0.975]).round(3)
            array([-inf, 1.96])
        """
        model = evaluation.require_univariate(self.model, "ppf")
        probabilities = parse_probabilities(q)
        quantiles = distribution.compute_quantiles(model, probabilities.ravel())
        return self._converter.export_points(quantiles.reshape(*probabilities.shape, 1))

    def estimate_quantile(self, q: ArrayLike, level: float = 0.95) -> IntervalEstimate:
        """The population's quantile `q` of one variable, as (value, low, high).

        Unlike `ppf`, it comes from the order statistics of the rows, with no smoothing. The
        interval allows for weights, repeats and serial dependence. An end that the rows cannot
        bound is that of the support, such as infinity. The cost is one sort, for any number of `q`.

        Examples:
            >>> import bandwise as bw
            >>> import numpy as np
            >>> x = np.random.default_rng(0).exponential(size=1000)
            >>> np.round(bw.kde(x).estimate_quantile(0.9), 1)
            array([2.3, 2.2, 2.5])
        """
        sample = evaluation.require_univariate(self.model, "estimate_quantile").sample
        return population_intervals.estimate_quantile(sample, self.bandwidth, q, level)

    def estimate_probability(
        self, a: PointsLike | None = None, b: PointsLike | None = None, level: float = 0.95
    ) -> IntervalEstimate:
        """The population's P(`a` < X <= `b`) for one variable, as (value, low, high).

        None is an open end. On a circle, the arc runs upward from `a`, and may cross the origin.
        The value is the weighted fraction of the rows; otherwise it is like `estimate_quantile`.

        Examples:
            >>> import bandwise as bw
            >>> import numpy as np
            >>> np.round(bw.kde(np.arange(100.0)).estimate_probability(79, None), 2)
            array([0.2 , 0.13, 0.29])
        """
        sample = evaluation.require_univariate(self.model, "estimate_probability").sample
        return population_intervals.estimate_probability(sample, self.bandwidth, a, b, level)

    def sample(
        self, size: int | Sequence[int] | None = None, rng: int | np.random.Generator | None = None
    ) -> Any:
        """Independent draws, in constant time each: one draw, or an array of shape `size`.

        `rng` is a seed, a numpy Generator, or None for fresh entropy. Several variables add a
        last axis.

        Examples:
            >>> import bandwise as bw
            >>> bw.kde([[0.0, 0.0], [2.0, 3.0]], bandwidth=1).sample(5, rng=0).shape
            (5, 2)
        """
        return self._converter.export_points(distribution.draw_points(self.model, size, rng))

    def mean(self) -> Any:
        """The mean of the estimate; on a periodic axis, its circular mean.

        Examples:
            >>> import bandwise as bw
            >>> print(round(bw.kde([350.0, 20.0], bandwidth=5, period=360).mean(), 6))
            5.0
        """
        return self._converter.export_points(moments.compute_mean(self.model))

    def var(self) -> Any:
        """The variance of the estimate, or its (p, p) covariance matrix.

        On a periodic axis, deviations are the shorter arc from the circular mean. For dates
        it is in squares of `bandwidth.unit`.

        Examples:
            >>> import bandwise as bw
            >>> bw.kde([0.0, 4.0], bandwidth=1).var()
            5.0
        """
        covariance = moments.compute_covariance(self.model)
        return float(covariance[0, 0]) if len(covariance) == 1 else covariance

    def derivative(self, t: PointsLike, /, order: int = 1) -> Any:
        """The derivative of `pdf`, at the cost of `pdf`.

        For several variables, order 1 is the gradient, of shape (..., p), and order 2 the
        Hessian, (..., p, p). A Gaussian kernel estimate of one variable offers orders up to 6, and
        a compact kernel only those at which the order below is continuous.

        Examples:
            >>> import bandwise as bw
            >>> print(bw.kde([0.0], bandwidth=1).derivative(1.0).round(4))
            -0.242
        """
        return evaluate_derivative(self.model, self._converter.parse_points(t), order)

    def band(self, t: PointsLike, /, level: float = 0.95) -> tuple[Any, Any]:
        """A pointwise confidence band (low, high), for a sample of size `n_eff`.

        At each point separately, it covers its target with probability `level`. For a kernel
        estimate the target is the true density *smoothed by the kernel*, and for an adaptive
        estimate the true density.

        Examples:
            >>> import bandwise as bw
            >>> import numpy as np
            >>> d = bw.kde(np.linspace(0, 1, 500), bandwidth=0.1)
            >>> np.round(d.band(0.5), 2)
            array([0.89, 1.12])
        """
        level = validate_probability("level", level)
        return evaluation.evaluate_band(self.model, self._converter.parse_points(t), level)

    def modes(self) -> Modes:
        """The local maxima of `pdf`, highest first.

        The result has arrays `location` and `density`. For one variable it also has `mass`,
        between the troughs on each side, and `vanishes_at`, the bandwidth at which the mode
        merges into another (kernel estimates only; computed on first use). For several variables,
        modes are found by gradient ascent. Atoms are not modes, nor is the ripple of rounded data.

        Examples:
            >>> import bandwise as bw
            >>> modes = bw.kde([0.0, 0.0, 10.0], bandwidth=1).modes()
            >>> modes.location.round(3), modes.mass.round(3), modes.vanishes_at.round(1)
            (array([ 0., 10.]), array([0.667, 0.333]), array([inf, 3.8]))
        """
        findings = self.bandwidth.tie_findings
        has_ripple = len(findings) == 1 and self.bandwidth.scales[0] < findings[0].rounding_step
        return locate_modes(self.model, self._converter, has_ripple)

    def loo_logpdf(self) -> Floats:
        """Each row's `logpdf` under the estimate from the other rows: low values are anomalies.

        There is one value for each row that was passed, and NaN for those dropped. With
        `counts`, one copy is left out. A row at an atom gets the highest score. The cost is about
        that of `logpdf` at the rows.

        Examples:
            >>> import bandwise as bw
            >>> bw.kde([0.0, 1.0, 50.0], bandwidth=1).loo_logpdf().round(2)
            array([   -2.11,    -2.11, -1202.11])
        """
        return compute_loo_scores(self.model)

    def hdr(self, q: float, /) -> Region:
        """The highest-density region: the smallest set that holds a share `q` of the estimate.

        The result has `level`, `volume` and `contains(t)`; `intervals` for one variable, and
        `polygons` for two. It includes the atoms. For several variables, the level comes from
        quasi-random draws.

        Examples:
            >>> import bandwise as bw
            >>> bw.kde([0.0, 10.0], bandwidth=1).hdr(0.95).intervals.round(2)
            array([[-1.96,  1.96],
                   [ 8.04, 11.96]])
        """
        q = validate_probability("q", q)
        return regions.compute_highest_density_region(self.model, self._converter, q)

    def region(self, q: float, /) -> Region:
        """The set, above some level of `pdf`, that holds a share `q` of *new observations*.

        The level is a quantile of the leave-one-out densities of up to 20,000 rows. The result
        is like that of `hdr`.

        Examples:
            >>> import bandwise as bw
            >>> import numpy as np
            >>> x, new = np.random.default_rng(0).normal(size=(2, 5000))
            >>> print(bw.kde(x, bandwidth=0.2).region(0.9).contains(new).mean().round(1))
            0.9
        """
        q = validate_probability("q", q)
        return regions.compute_prediction_region(self.model, self._converter, q)

    def marginal(self, columns: ColumnKey | Sequence[ColumnKey], /) -> "Density":
        """The density of these variables alone, given by index or name.

        Examples:
            >>> import bandwise as bw
            >>> print(bw.kde([[0.0, 0.0], [2.0, 3.0]], bandwidth=1).marginal([1]).mean())
            1.5
        """
        indices = self._converter.parse_columns(columns)
        return Density(*slicing.build_marginal(self.model, self.bandwidth, indices), self.method)

    def conditional(self, given: Mapping[Any, Position], /) -> "Density":
        """The density of the other variables, when those in `given` take these values.

        A kernel estimate weights each row by its kernel at the given values, in one pass.

        Examples:
            >>> import bandwise as bw
            >>> d = bw.kde([[0.0, 0.0], [2.0, 3.0]], bandwidth=1)
            >>> print(round(d.conditional({0: 0.0}).mean(), 6))
            0.357609
        """
        values = self._converter.parse_given_values(given)
        return Density(*slicing.build_conditional(self.model, self.bandwidth, values), self.method)

    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        rug: bool = True,
        band: bool | float = False,
        interval: bool | float = False,
        shares: ArrayLike = (0.5, 0.8, 0.95),
        kind: Literal["region", "hdr"] = "region",
        fill: bool | None = None,
        limits: BoundsLike | None = None,
        log: bool | None = None,
        **style: Any,
    ) -> "Axes":
        """Draw a curve for one variable or nested regions for two, and return the axes.

        Args:
            ax: By default, pyplot's current axes.
            rug: Whether to mark up to 2,000 of the rows.
            band: The level of a pointwise band; True is 0.95.
            interval: For a kernel estimate, the level of the bandwidth interval at whose ends to
                draw two more curves; True is 0.9.
            shares: For two variables, the probability of each region.
            kind: For two variables, whether to draw `region` or `hdr`.
            fill: True fills the regions, and False draws lines only. By default areas are tinted.
            limits: The range in view, as in `grid`. By default long tails are left off.
            log: Whether to use a log axis. By default one is used with `transform="log"`, and for
                an adaptive estimate of positive data that span orders of magnitude.
            **style: Passed to matplotlib, such as `color` and `label`.
        """
        return self._plot_builder.plot_density(
            ax,
            rug=rug,
            band=band,
            interval=interval,
            shares=shares,
            kind=kind,
            fill=fill,
            limits=limits,
            log=log,
            style=style,
        )

    def plot_corner(
        self,
        figure: "Figure | None" = None,
        *,
        rug: bool = False,
        shares: ArrayLike = (0.68, 0.95),
        kind: Literal["region", "hdr"] = "hdr",
        fill: bool | None = True,
        limits: BoundsLike | None = None,
        **style: Any,
    ) -> "Figure":
        """Draw each variable's marginal, and below them the regions of each pair.

        Returns the figure. `figure` may be an empty one, or an earlier corner plot to draw over.
        The other arguments are those of `plot`.
        """
        return self._plot_builder.plot_corner(
            figure, rug=rug, shares=shares, kind=kind, fill=fill, limits=limits, style=style
        )

    @property
    def _plot_builder(self) -> PlotBuilder:
        return PlotBuilder(self.model, self.bandwidth, self.notes, self.method == "adaptive")

    def save(self, path: str | PathLike[str]) -> None:
        """Write this density, with its rows, to a file that `bandwise.load` reads."""
        content = {
            "bandwidth": encode_bandwidth(self.bandwidth),
            "method": self.method,
            "notes": None if self.fit_notes is None else list(map(encode_note, self.notes)),
            "model": encode_model(self.model),
        }
        write_archive(path, content)

    def __repr__(self) -> str:
        fields = [f"p={len(self.bandwidth.scales)}"]
        if self.bandwidth.names:
            fields.append(f"columns={list(self.bandwidth.names)}")
        if atom_count := len(self.atoms.mass):
            fields.append(f"atoms={atom_count}")
        if self.method == "kernel":
            fields.append(f"bandwidth={self.bandwidth!r}")
        else:
            fields.append(f"method={self.method!r}, n={self.n}")
        if self.notes and (self.method != "kernel" or self.fit_notes is not None):
            fields.append(f"notes={[note.message for note in self.notes]}")
        return f"Density({', '.join(fields)})"


def load_result(path: str | PathLike[str]) -> Density | Bandwidth:
    """Read what `Density.save` or `Bandwidth.save` wrote, in any format."""
    return read_archive(path, _decode_result)


def _decode_result(content: dict[str, Any]) -> Density | Bandwidth:
    bandwidth = Bandwidth.from_record(decode_bandwidth(content["bandwidth"]))
    if "rows" in content:
        return Density(decode_format_1_model(content["rows"], bandwidth), bandwidth)
    if "model" not in content:
        return bandwidth
    require_valid(content["method"] in ("kernel", "adaptive"), "method")
    notes = None if content["notes"] is None else tuple(map(decode_note, content["notes"]))
    model = decode_model(content["model"], len(bandwidth.scales))
    return Density(model, bandwidth, content["method"], notes)
