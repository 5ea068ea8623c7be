"""Plots match the estimate, show its bulk, and escape names."""

import datetime as dt
import io
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import reference
from matplotlib import dates, pyplot
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import bandwise as bw

RNG = np.random.default_rng(4)
X, CAUCHY, ROWS = RNG.normal(size=300), RNG.standard_cauchy(3000), RNG.normal(size=(400, 2))
WHEN = pd.Timestamp("2021-03-01", tz="Asia/Tokyo") + pd.to_timedelta(X, "D")


@pytest.fixture
def plot_axes():
    """Axes that must also render, with no warning, at the end of the test."""
    figure = Figure(figsize=(4, 3), dpi=30)
    yield figure.subplots()
    figure.savefig(io.BytesIO(), format="raw")


def get_legend_texts(plot_axes):
    return [text.get_text() for text in plot_axes.get_legend().get_texts()]


def integrate_line(line, forward=np.asarray):
    x, y = line.get_xydata().T
    return np.trapezoid(y, forward(x))


def test_curve_band_and_interval_curves_match_density(plot_axes):
    density = bw.kde(pd.Series(X, name="mass"))
    assert density.plot(ax=plot_axes, band=True, interval=0.8, color="red") is plot_axes
    widths = (density.bandwidth.h, *density.bandwidth.interval(0.8))
    for line, h in zip(plot_axes.lines, widths, strict=True):
        assert_allclose(line.get_ydata(), reference.compute_pdf(X, h, line.get_xdata()), atol=1e-6)
    band, rug = plot_axes.collections
    assert band.get_paths()[0].vertices[:, 1].max() == density.band(line.get_xdata())[1].max()
    assert_array_equal([segment[0, 0] for segment in rug.get_segments()], X)
    assert (plot_axes.get_xlabel(), line.get_color()) == ("mass", "red")


def test_default_axes_are_current_pyplot_axes():
    assert bw.kde(X).plot() is pyplot.gca()
    pyplot.close()


def test_heavy_tails_are_clipped_and_reported(plot_axes):
    bw.kde(CAUCHY).plot(plot_axes)
    low, high = plot_axes.get_xlim()
    assert -30 < low < -4 and 4 < high < 30  # noqa: PT018
    assert f"{np.mean(high < CAUCHY):.1%} lie beyond" in get_legend_texts(plot_axes)[1]


def test_separated_narrow_peaks_are_resolved(plot_axes):
    bw.kde(np.r_[X, X + 1e5], bandwidth=0.3).plot(plot_axes)
    x, y = plot_axes.lines[0].get_data()
    assert_allclose([y[x < 5e4].max(), y[x > 5e4].max()], 0.19, atol=0.03)
    assert integrate_line(plot_axes.lines[0]) == pytest.approx(1, abs=0.01)


def test_area_is_mass_on_a_log_axis(plot_axes):
    bw.kde(np.exp(4 * X), transform="log").plot(plot_axes)
    assert plot_axes.get_xscale() == "log"
    assert integrate_line(plot_axes.lines[0], np.log10) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    ("x", "options", "label"),
    [
        (WHEN, {}, "Asia/Tokyo"),
        (WHEN.tz_localize(None).to_numpy().astype("M8[D]"), {}, ""),
        (WHEN, {"period": dt.timedelta(days=1)}, "hours"),
        (WHEN, {"period": dt.timedelta(days=7)}, "day of the week"),
        (
            WHEN,
            {"period": dt.timedelta(days=14)},
            "days into a period counted from Thursday 1970-01-01",
        ),
        (WHEN - WHEN[0], {}, "days"),
        ((X * 50).astype(int) + 2**62, {}, f"less {2**62}"),
        (np.abs(X), {"bounds": (0, None), "kernel": "epanechnikov", "weights": X**2}, ""),
        ([5.0], {"bandwidth": 1e-3}, ""),
    ],
)
def test_area_is_mass_in_every_unit(plot_axes, x, options, label):
    bw.kde(x, **options).plot(plot_axes)
    assert integrate_line(plot_axes.lines[0]) == pytest.approx(1, abs=0.01)
    assert plot_axes.get_xlabel() == label


def test_limits_are_in_the_units_of_the_data(plot_axes):
    bw.kde(WHEN).plot(plot_axes, limits=(WHEN.min(), WHEN.max()))
    assert_allclose(plot_axes.get_xlim(), dates.date2num([WHEN.min(), WHEN.max()]), rtol=1e-12)


def test_atom_is_drawn_as_labeled_stem(plot_axes):
    bw.kde(np.r_[np.zeros(200), X + 5]).plot(plot_axes)
    assert (get_legend_texts(plot_axes), *plot_axes.lines[1].get_xdata()) == (
        ["40% of values are exactly 0"],
        0,
    )


def test_overlaid_curves_all_stay_in_view(plot_axes):
    for x in (X / 10, X + 20):
        bw.kde(x).plot(plot_axes)
    assert plot_axes.get_xlim()[0] < -0.2 < 22 < plot_axes.get_xlim()[1]
    assert plot_axes.get_ylim()[1] > plot_axes.lines[0].get_ydata().max()
    assert plot_axes.lines[0].get_color() != plot_axes.lines[1].get_color()


@pytest.mark.parametrize("result", [bw.kde, bw.select])
def test_column_name_is_escaped(plot_axes, result):
    result({"$\\oops{$ \x1b[2J": X}).plot(plot_axes)
    assert plot_axes.get_xlabel().endswith("$\\oops{$ \\x1b[2J")


def test_outlines_are_those_of_region(plot_axes):
    density = bw.kde(pd.DataFrame(ROWS, columns=["a", "b"]))
    assert density.plot(plot_axes, shares=(0.5, 0.9)) is plot_axes
    for patch, share in zip(plot_axes.patches, (0.9, 0.5), strict=True):
        assert patch.get_label() == f"{share:.0%}"
        heights = density.pdf(patch.get_path().vertices)
        assert_allclose(heights, density.region(share).level, rtol=0.03)
    assert (plot_axes.get_xlabel(), plot_axes.get_ylabel()) == ("a", "b")


def test_outlines_on_date_and_log_axes(plot_axes):
    bw.kde({"t": WHEN, "size": np.exp(ROWS[:300, 0])}, transform={"size": "log"}).plot(plot_axes)
    centre = plot_axes.patches[-1].get_path().vertices[:, 0].mean()
    assert centre == pytest.approx(dates.date2num(WHEN.mean()), abs=1)
    assert plot_axes.get_yscale() == "log"


def test_criterion_plot_shows_minima_and_interval(plot_axes):
    bandwidth = bw.select(np.random.default_rng(8).normal(size=40), "lscv")
    assert bandwidth.plot(ax=plot_axes) is plot_axes
    curve, _, minima = plot_axes.lines
    assert_array_equal(curve.get_data(), bandwidth.curve)
    assert_allclose(minima.get_xdata(), [0.117881, 0.862570], rtol=1e-3)
    (span,) = plot_axes.patches
    assert_allclose([span.get_x(), span.get_x() + span.get_width()], bandwidth.interval(0.9))


def test_bivariate_criterion_is_plotted_against_multiples(plot_axes):
    bw.select(ROWS).plot(plot_axes)
    multiples, scores = plot_axes.lines[0].get_data()
    assert multiples[np.argmin(scores)] == pytest.approx(1)


@pytest.mark.parametrize(
    ("draw", "expected_message"),
    [
        (lambda: bw.select(X, "scott").plot(), "no criterion"),
        (lambda: bw.kde(X.reshape(-1, 3), 1).plot(), "marginal"),
        (lambda: bw.kde(ROWS, 1).plot(band=True), "one variable"),
    ],
)
def test_invalid_plot_requests_raise_error(draw, expected_message):
    with pytest.raises(bw.BandwiseError, match=expected_message):
        draw()


def test_two_variables_label_only_the_heaviest_point_mass_of_each(plot_axes):
    rows = ROWS.copy()
    rows[:100, 0], rows[100:150, 0], rows[200:260, 1] = 0, 0.7, 1
    d = bw.kde(rows)
    assert sum(note.kind == "point_mass" for note in d.bandwidth.notes) == 3
    assert [text for text in get_legend_texts(d.plot(plot_axes)) if "exactly" in text] == [
        "column 0: 25% of values are exactly 0",
        "column 1: 15% of values are exactly 1",
    ]


@pytest.mark.parametrize(("shares", "outlines"), [((0.5, 0.95), 1), (0.95, 0)])
def test_unbounded_region_is_reported_in_legend(plot_axes, shares, outlines):
    rows = np.r_[ROWS[:40], 20 * ROWS[40:50]]
    bw.kde(rows, 0.5, kernel="epanechnikov").plot(plot_axes, shares=shares, c="red")
    assert [patch.get_edgecolor() for patch in plot_axes.patches] == [(1, 0, 0, 1)] * outlines
    assert "no outline holds 95% with this kernel" in get_legend_texts(plot_axes)


def test_remarks_are_escaped_in_transparent_legend(plot_axes):
    bw.kde({"$\\oops{$": np.r_[np.zeros(100), X], "b": ROWS[:, 1]}).plot(plot_axes)
    assert any("exactly 0" in text for text in get_legend_texts(plot_axes))
    assert not plot_axes.texts
    assert not plot_axes.get_legend().get_frame_on()


def test_weekly_period_has_weekday_ticks(plot_axes):
    mondays = np.datetime64("2024-03-04T00:00") + (X * 60).astype("m8[m]")
    x, y = bw.kde(mondays, period=dt.timedelta(weeks=1)).plot(plot_axes).lines[0].get_data()
    assert plot_axes.get_xticklabels()[round(x[y.argmax()])].get_text() == "Mon"


@pytest.mark.parametrize("days", [0.01, 0.4, 12, 150, 600, 9000])
def test_date_ticks_do_not_overlap_on_small_panel(days):
    figure = Figure(figsize=(3.5, 2.5), layout="constrained")
    plot_axes = bw.kde(pd.Timestamp("2019") + pd.to_timedelta(X * days, "D")).plot(
        figure.subplots()
    )
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in plot_axes.get_xticklabels()]
    assert all(a.x1 < b.x0 for a, b in pairwise(boxes))


def test_overlaid_curves_and_remarks_follow_final_range(plot_axes):
    groups = np.exp(1.5 * X), 8 * np.exp(1.5 * ROWS[:, 0])
    for x in groups:
        bw.kde(x).plot(plot_axes)
    low, high = plot_axes.get_xlim()
    curves = [line for line in plot_axes.lines if len(line.get_xdata()) > 1]
    assert [tuple(line.get_xdata()[[0, -1]]) for line in curves] == [(low, high)] * 2
    fractions = [np.mean(x > high) for x in groups]
    percentages = [float(text.partition("%")[0]) for text in get_legend_texts(plot_axes)]
    assert_allclose(percentages, [100 * f for f in fractions if f], atol=0.06)


def test_pole_does_not_flatten_curve(plot_axes):
    bw.fit_density(np.random.default_rng(0).beta(0.5, 0.5, 2000)).plot(plot_axes, band=True)
    assert 2 < plot_axes.get_ylim()[1] < 20


def test_skewed_pair_gets_log_axes_and_regions_of_the_logarithms(plot_axes):
    (patch,) = bw.fit_density(np.exp(2 * ROWS)).plot(plot_axes, shares=0.5).patches
    assert (plot_axes.get_xscale(), plot_axes.get_yscale()) == ("log", "log")
    radii = np.hypot(*np.log(patch.get_path().vertices).T)
    assert np.median(radii) == pytest.approx(2 * np.sqrt(2 * np.log(2)), rel=0.15)


def test_atoms_alone_are_drawn_as_bars(plot_axes):
    bw.kde([1.0, 2, 2, 5], 1, atoms=[1, 2, 5]).plot(plot_axes)
    bars = [(bar.get_center()[0], bar.get_height()) for bar in plot_axes.patches]
    assert_allclose(bars, [(1, 0.25), (2, 0.5), (5, 0.25)])


def test_log_axis_on_request_keeps_area_equal_to_mass(plot_axes):
    bw.kde(np.exp(X / 4)).plot(plot_axes, log=True)
    assert integrate_line(plot_axes.lines[0], np.log10) == pytest.approx(1, abs=0.01)
    with pytest.raises(bw.BandwiseError, match="log=False"):
        bw.kde(X - 9).plot(Figure().subplots(), log=True)


@pytest.mark.parametrize(("fill", "is_opaque"), [(True, True), (False, False)])
def test_hdr_outlines_with_and_without_fill(plot_axes, fill, is_opaque):
    density = bw.kde(ROWS)
    (patch,) = density.plot(plot_axes, shares=0.8, kind="hdr", fill=fill).patches
    assert_allclose(density.pdf(patch.get_path().vertices), density.hdr(0.8).level, rtol=0.03)
    assert (patch.get_facecolor()[3] > 0.2) == is_opaque


def test_corner_plot_shows_marginals_and_pair_regions():
    frame = pd.DataFrame({"a": np.abs(X), "b": X + ROWS[:300, 0], "c": 100 * ROWS[:300, 1]})
    density = bw.kde(frame, bounds={"a": (0, None)})
    figure = density.plot_corner(Figure(), shares=0.68)
    aa, ab, bb, ac, bc, cc = figure.axes
    for plot_axes, name in ((aa, "a"), (bb, "b"), (cc, "c")):
        positions, heights = plot_axes.lines[0].get_data()
        assert_allclose(heights, density.marginal(name).pdf(positions))
    pair = density.marginal(["b", "c"])
    assert_allclose(pair.pdf(bc.patches[0].get_path().vertices), pair.hdr(0.68).level, rtol=0.03)
    assert [plot_axes.get_xlabel() for plot_axes in (ac, bc, cc, ab)] == ["a", "b", "c", ""]
    assert aa.get_xlim() == ab.get_xlim() == ac.get_xlim()
    assert (ab.get_ylim(), aa.get_xlim()[0]) == (bb.get_xlim(), 0)
    with pytest.raises(bw.BandwiseError, match="two or more"):
        bw.kde(X).plot_corner()


def test_joint_view_omits_the_far_tails_of_an_adaptive_estimate():
    x = np.random.default_rng(0).normal(size=(250, 2))
    kernel_width, adaptive_width = (
        np.ptp(estimate(x).plot(ax=Figure().add_subplot()).get_xlim())
        for estimate in (bw.kde, bw.fit_density)
    )
    assert adaptive_width < 1.3 * kernel_width


@pytest.mark.parametrize(("shape", "expected_scale"), [(0.4, "log"), (1.0, "linear")])
def test_values_that_crowd_towards_zero_get_a_log_axis(shape, expected_scale):
    x = np.random.default_rng(0).gamma(shape, size=2000)
    assert bw.fit_density(x).plot(Figure().subplots()).get_xscale() == expected_scale
