import numpy as np
import pytest
from numpy.random import default_rng
from scipy import stats

import bandwise as bw
from bandwise import lab
from bandwise._numerics.compilation_state import InterpreterBudget
from bandwise._ties import compute_value_intervals

METHODS = ["auto", "lscv", "sj", "plugin", "isj", "bcv", "scv", "mlcv", "silverman", "scott"]


def round_to_step(x, step):
    return np.round(x / step) * step


def replace_fraction(x, replacements, fraction):
    return np.where(default_rng(99).random(len(x)) < fraction, replacements, x)


def round_to_uneven_bins(x):
    edges = np.cumsum(default_rng(5).uniform(0.03, 0.17, 400)) - 20
    return ((edges[1:] + edges[:-1]) / 2)[edges[1:-1].searchsorted(x)]


def favour_endings(x):
    endings = default_rng(6).choice([0, 0.5, 0.95, 0.99], len(x), p=[0.3, 0.1, 0.2, 0.4])
    return (np.floor(20 * x) + endings - 0.13) / 20


def round_with_group_offsets(x):
    offsets = default_rng(7).choice([0, 0.013, 0.029, 0.071, 0.083], len(x))
    return round_to_step(x - offsets, 0.1) + offsets


def draw_ages(n=3000, seed=0):
    return default_rng(seed).normal(40, 12, n).round()


def get_note_kinds(bandwidth):
    return {note.kind for note in bandwidth.notes}


# Functions that tie a standard normal sample, and the kinds of note that must follow.
TIE_CAUSES = {
    "rounded": (lambda x: round_to_step(x, 0.1), {"rounding"}),
    "coarse": (lambda x: round_to_step(x, 0.25), {"rounding"}),
    "printed": (lambda x: np.round(round_to_step(x, 1 / 12), 3), {"rounding"}),
    "minutes": (lambda x: np.round(round_to_step(x, 1 / 60), 3), {"rounding"}),
    "digits": (lambda x: round_to_step(x, 10 ** np.floor(np.log10(abs(x)) - 1)), {"rounding"}),
    "logs": (lambda x: 3 * np.log(np.round(40 * np.exp(x / 3)) / 40), {"rounding"}),
    "bins": (round_to_uneven_bins, {"rounding"}),
    "mixed": (lambda x: replace_fraction(x.round(2), x.round(1), 0.5), {"rounding", "heaping"}),
    "part": (lambda x: replace_fraction(x, x.round(1), 0.4), {"heaping"}),
    "heaped": (
        lambda x: replace_fraction(round_to_step(x, 0.05), round_to_step(x, 0.25), 0.3),
        {"rounding", "heaping"},
    ),
    "converted": (lambda x: np.round(2.54 * np.round(6 * x)) / 15.24, {"rounding"}),
    "endings": (favour_endings, {"rounding", "heaping"}),
    "bootstrap": (lambda x: default_rng(1).choice(x, len(x)), {"repeats"}),
    "joined": (lambda x: np.repeat(x.round(2), 4)[: len(x)], {"rounding", "repeats"}),
    "float32": (lambda x: replace_fraction(x.round(1), x.round(1).astype("f4"), 0.5), {"rounding"}),
    "strays": (lambda x: replace_fraction(x.round(1), x, 0.01), {"rounding"}),
    "offsets": (round_with_group_offsets, {"heaping"}),
}


@pytest.mark.parametrize("has_atom", [False, True])
@pytest.mark.parametrize("n", [3000, 300_000])
@pytest.mark.parametrize("cause", TIE_CAUSES)
def test_cause_is_reported_and_regret_is_small(cause, n, has_atom):
    add_ties, expected_kinds = TIE_CAUSES[cause]
    errors = np.zeros(2)
    for seed in range(3 if n < 10_000 else 1):
        x = add_ties(default_rng(seed).normal(size=n))
        b = bw.select(np.r_[x, np.full(n // 3, x[7])] if has_atom else x)
        assert get_note_kinds(b) == expected_kinds | ({"point_mass"} if has_atom else set())
        errors += lab.ise(x, np.array([b.h, lab.h_ise(x, "gaussian")]), "gaussian")
    assert errors[0] / errors[1] - 1 < 0.5


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("cause", TIE_CAUSES)
def test_no_selector_collapses(cause, method):
    x = TIE_CAUSES[cause][0](default_rng(4).normal(size=2000))
    assert 0.07 < bw.select(np.r_[x, np.zeros(600)], method).h < 0.6


@pytest.mark.parametrize("cause", TIE_CAUSES)
def test_diagnosis_is_invariant_to_units(cause):
    x = TIE_CAUSES[cause][0](default_rng(3).normal(size=2000))
    assert bw.select(17 - 2.54 * x).h / 2.54 == pytest.approx(bw.select(x).h, rel=0.01)


@pytest.mark.parametrize("name", ["gaussian", "claw", "discrete-comb", "cauchy", "exponential"])
@pytest.mark.parametrize("n", [20, 3000, 400_000])
def test_untied_data_have_no_notes(name, n):
    assert bw.select(lab.density(name).sample(n, 0)).notes == ()


@pytest.mark.parametrize("n", [30, 100, 300])
def test_small_rounded_samples_have_the_true_step(n):
    for x in default_rng(0).normal(size=(100, n)).round(1):
        assert bw.select(x).notes[0].value == pytest.approx(0.1)


@pytest.mark.parametrize("step", [0.25, 0.4, 0.6])
def test_curvature_at_coarse_levels_is_not_heaping(step):
    x = round_to_step(default_rng(0).normal(size=200_000), step)
    assert get_note_kinds(bw.select(x)) == {"rounding"}


def test_small_untied_samples_have_no_tie_notes():
    for x in default_rng(0).lognormal(size=(300, 20)):
        assert get_note_kinds(bw.select(x)) <= {"transform", "dependence"}


@pytest.mark.parametrize(
    "x",
    [
        np.r_[default_rng(0).normal(40, 12, 990), default_rng(1).uniform(1e6, 1e8, 15)],
        default_rng(0).normal(0, 50, 900) + np.repeat([0, 5e5, 9e5], 300),
        default_rng(0).gamma(0.1, size=2000),
    ],
    ids=["outliers", "distant clusters", "pole"],
)
def test_concentrated_continuous_data_are_not_ties(x):
    assert not get_note_kinds(bw.select(x)) & {"rounding", "point_mass", "repeats"}


@pytest.mark.parametrize("step", [0.01, 0.05, 0.1])
@pytest.mark.parametrize("n", [1000, 30_000])
def test_narrow_modes_are_not_heaps(step, n):
    x = lab.density("claw").sample(n, 2)
    b = bw.select(round_to_step(x, step))
    assert get_note_kinds(b) == {"rounding"}
    assert b.h < max(1.4 * bw.select(x).h, 0.6 * step)


@pytest.mark.parametrize(("seed", "n"), [(0, 500), (1, 300), (2, 3000)])
def test_resampled_draws_are_repeats(seed, n):
    x = default_rng(seed).normal(0, 2, n)
    weights = np.exp(-3 * x * x / 8)
    b = bw.select(default_rng(50).choice(x, 10 * n, p=weights / weights.sum()))
    assert get_note_kinds(b) == {"repeats"}
    assert b.h == pytest.approx(0.27 * (n / 500) ** -0.2, rel=0.4)


@pytest.mark.parametrize(("seed", "n"), [(0, 1000), (1, 200), (2, 100_000)])
def test_float32_error_does_not_change_bandwidth(seed, n):
    rows = default_rng(seed).normal(4, 1.2, (n, 2)).round(1)
    perturbed = np.r_[rows[: n // 2], rows[n // 2 :].astype("f4")]
    assert bw.select(perturbed[:, 0]).h == pytest.approx(bw.select(rows[:, 0]).h, rel=0.02)
    assert bw.select(perturbed).h == pytest.approx(bw.select(rows).h, rel=0.05)


def test_cancellation_error_does_not_hide_rounding():
    x = default_rng(0).normal(size=5000).round(1)
    start = 1.7e9 + 0.1 * default_rng(1).integers(0, 9999, 5000)
    b = bw.select((start + x) - start)
    assert b.h == pytest.approx(bw.select(x).h, rel=1e-3)
    assert str(b.notes[0]) == "rounded to 0.1"


@pytest.mark.parametrize("radius", [1e-4, 0.02, 0.25, 0.4])
@pytest.mark.parametrize(("seed", "n"), [(0, 3000), (1, 1000), (2, 400_000)])
def test_jitter_does_not_change_bandwidth(seed, n, radius):
    ages = draw_ages(n, seed)
    b = bw.select(ages + default_rng(1).uniform(-radius, radius, n))
    assert b.h == pytest.approx(bw.select(ages).h, rel=0.1)


def test_jitter_in_one_of_two_columns_does_not_change_bandwidth():
    rows = np.c_[draw_ages(1500), default_rng(2).normal(size=1500)]
    jittered = rows + [1, 0] * default_rng(1).uniform(-0.25, 0.25, rows.shape)
    assert bw.select(jittered).h == pytest.approx(bw.select(rows).h, rel=0.1)


@pytest.mark.parametrize(("seed", "n", "mass"), [(0, 1000, 0.8), (1, 5000, 0.1), (2, 10**6, 0.5)])
def test_jittered_atom_is_one_atom(seed, n, mass):
    rest = default_rng(seed).gamma(4, 0.5, round(n * (1 - mass)))
    d = bw.kde(np.r_[np.zeros(n - len(rest)), rest] + default_rng(1).normal(size=n) * 1e-5)
    assert d.atoms.mass == pytest.approx([mass], abs=0.002)
    assert d.bandwidth.h == pytest.approx(bw.select(rest).h, rel=0.1)
    assert d.pdf(1.5) == pytest.approx((1 - mass) * stats.gamma(4, scale=0.5).pdf(1.5), rel=0.2)


@pytest.mark.parametrize(("seed", "n"), [(0, 3000), (1, 600), (2, 400_000)])
def test_imputed_mean_is_an_atom(seed, n):
    observed = draw_ages(n, seed)[n // 20 :]
    d = bw.kde(np.r_[np.full(n // 20, observed.mean()), observed])
    assert d.atoms.mass == pytest.approx([0.05], abs=0.005)
    assert d.bandwidth.h == pytest.approx(bw.select(observed).h, rel=0.05)


@pytest.mark.parametrize(("seed", "n"), [(1, 10_000), (10, 10_000), (2, 500), (3, 400_000)])
def test_few_unrounded_rows_do_not_hide_rounding(seed, n):
    x = default_rng(seed).normal(40, 12, n)
    b = bw.select(np.r_[x[:10], x[10:].round()])
    assert [str(note) for note in b.notes] == ["rounded to 1"]
    assert b.h == pytest.approx(bw.select(x.round()).h, rel=0.05)


@pytest.mark.parametrize("fraction", [0.02, 0.05, 0.1])
def test_bandwidth_matrix_is_stable_with_weak_heaping(fraction):
    rng = default_rng(0)
    rows = rng.normal(0, 0.7, (1000, 2)) + rng.uniform(-10, 10, (6, 2))[rng.integers(0, 6, 1000)]
    rows = np.c_[replace_fraction(rows[:, 0].round(2), rows[:, 0].round(), fraction), rows[:, 1]]
    expected = bw.select(rows).h
    for _ in range(4):
        assert bw.select(rng.permutation(rows)[20:]).h == pytest.approx(expected, rel=0.25)


@pytest.mark.parametrize(
    ("locations", "size", "n"),
    [
        (default_rng(3).uniform(-2, 2, 6), 300, 5000),
        (default_rng(4).uniform(-2, 2, 100), 20, 5000),
        (np.linspace(-2, 2, 9), 200, 3000),
        (default_rng(5).uniform(-2, 2, 30), 4000, 400_000),
    ],
)
def test_any_number_of_atoms_is_detected(locations, size, n):
    x = default_rng(0).normal(size=n)
    d = bw.kde(np.r_[x, locations.repeat(size)])
    assert np.array_equal(d.atoms.location, np.sort(locations))
    assert d.bandwidth.h == pytest.approx(bw.select(x).h, rel=0.02)


@pytest.mark.parametrize(("level_count", "repeat_count"), [(24, 1000), (12, 50), (60, 10_000)])
def test_rounding_ripple_is_negligible(level_count, repeat_count):
    d = bw.kde(np.repeat(np.arange(level_count), repeat_count))
    center = level_count // 2
    values = d.pdf(np.linspace(center - 1, center, 41))
    assert np.ptp(values) / values.mean() < 0.002


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize(("seed", "n"), [(3, 20_000), (4, 300_000)])
def test_bound_on_rounding_level_leaves_estimate_flat(seed, n, p):
    x = default_rng(seed).integers(18, 66, n)
    if p == 1:
        d = bw.kde(x, bounds=(18, 65))
    else:
        d = bw.kde(np.c_[x, default_rng(0).normal(size=n)], bounds=[(18, 65), None]).marginal(0)
    assert d.pdf([18, 19, 40, 64, 65]) * 47 == pytest.approx(np.ones(5), rel=0.1)


@pytest.mark.parametrize("seed", range(6))
def test_full_level_at_bound_retains_half(seed):
    x = np.c_[default_rng(seed).integers(18, 66, 20_000), default_rng(0).normal(size=20_000)]
    levels = bw.select(x, bounds=[(18, 65), None]).tie_findings[0].boundary_levels
    assert [level.retained_fraction for level in levels] == pytest.approx([0.5, 0.5])


def test_bound_on_rounding_level_does_not_narrow_bandwidth():
    ages = np.floor(18 + default_rng(0).exponential(25, 20_000))
    on_level, below_level = (bw.select(ages, bounds=(low, None)) for low in (18, 17.5))
    assert on_level.h > 0.8 * below_level.h
    assert get_note_kinds(on_level) - get_note_kinds(below_level) == {"bounds"}


@pytest.mark.parametrize("origin", [np.int64(2**62), np.datetime64("2021-03-01T00:00:00")])
def test_atom_note_has_value_in_data_type(origin, tmp_path):
    b = bw.select(origin + np.r_[np.full(400, 50), default_rng(0).integers(0, 10_000, 600)])
    b.save(tmp_path / "saved.bw")
    for result in (b, bw.load(tmp_path / "saved.bw")):
        assert [n.value for n in result.notes if n.kind == "point_mass"] == [origin + 50]


def test_notes_give_step_and_atom():
    x = default_rng(0).gamma(3, size=640).round(1)
    notes = bw.select(np.r_[x, np.zeros(360)]).notes
    assert [str(note) for note in notes] == ["rounded to 0.1", "36% of values are exactly 0"]
    assert [note.value for note in notes] == pytest.approx([0.1, 0])


def test_lscv_skips_false_minimum_below_rounding_step():
    b = bw.select(np.round(3 * default_rng(0).normal(size=200)), "lscv")
    assert b.h == pytest.approx(1.35, rel=0.01)
    assert str(b.notes[0]) == "rounded to 1"


@pytest.mark.parametrize("zero_count", [90, 1_000_000])
def test_bandwidth_excludes_atom(zero_count):
    b = bw.select(np.r_[np.zeros(zero_count), np.arange(1.0, 11)])
    assert b.h == pytest.approx(bw.select(np.arange(1.0, 11)).h, rel=0.02)
    assert get_note_kinds(b) == {"point_mass"}


@pytest.mark.parametrize("n", [2000, 200_000])
def test_heaps_are_detected_before_logarithm(n):
    x = default_rng(0).lognormal(3.6, 0.4, n)
    heaped = replace_fraction(np.round(x), round_to_step(x, 5), 0.4)
    declared, manual = bw.select(heaped, transform="log"), bw.select(np.log(heaped))
    assert get_note_kinds(declared) == get_note_kinds(manual) == {"rounding", "heaping"}
    assert declared.h == pytest.approx(manual.h, rel=0.01)
    assert declared.h == pytest.approx(lab.h_ise(np.log(heaped), stats.norm(3.6, 0.4)), rel=0.15)


def test_step_before_unit_conversion_is_recovered():
    x = np.round(2.54 * default_rng(0).normal(68, 4, 5000).round())
    b = bw.select(x)
    assert b.h == pytest.approx(lab.h_ise(x, stats.norm(2.54 * 68, 2.54 * 4)), rel=0.15)
    assert b.notes[0].value == pytest.approx(2.54, rel=0.01)


def test_zeros_below_heaped_values_are_an_atom():
    tips = default_rng(0).gamma(4, 0.8, 5000)
    tips = replace_fraction(tips.round(2), np.maximum(tips.round(), 1), 0.3)
    notes = bw.select(np.r_[tips, np.zeros(400)]).notes
    assert [note.value for note in notes if note.kind == "point_mass"] == [0]


def test_popular_values_among_heaps_are_not_repeats():
    rng = default_rng(0)
    x = rng.gamma(4, 3, 6000)
    x = np.r_[replace_fraction(x.round(2), x.round(), 0.3), rng.choice(x[:150].round(2), 3000)]
    b = bw.select(x)
    assert "repeats" not in get_note_kinds(b)
    assert b.h > 0.3


def test_atom_share_of_a_column_includes_duplicate_rows():
    rng = default_rng(0)
    rows = rng.gamma(4, size=(1000, 2))
    rows[:300, 1] = 0
    b = bw.select(rows.repeat(np.where(rows[:, 1] == 0, 4, 2), axis=0))
    assert b.tie_findings[1].atoms.probabilities == pytest.approx([1200 / 2600], abs=0.01)


def test_repeating_every_row_preserves_bandwidth():
    x = default_rng(0).normal(size=500)
    assert bw.select(np.repeat(x, 7), "lscv").h == pytest.approx(bw.select(x, "lscv").h, rel=1e-3)


def test_float32_data_are_not_repeats():
    x = default_rng(0).normal(size=2_000_000)
    b = bw.select(x.astype(np.float32))
    assert b.h == pytest.approx(bw.select(x).h, rel=1e-3)
    assert "repeats" not in get_note_kinds(b)


@pytest.mark.parametrize("seed", [15, 140])
@pytest.mark.parametrize("scale", [60, 100, 170, 300])
def test_grid_does_not_alias_fine_rounding(seed, scale):
    x = scale * default_rng(seed).normal(size=100_000)
    assert bw.select(x.round()).h == pytest.approx(bw.select(x).h, rel=0.03)


@pytest.mark.parametrize("support", [{"period": 12}, {"bounds": (-6, 6)}])
@pytest.mark.parametrize("step", [0.004, 0.007, 0.01, 0.0123])
def test_rounding_preserves_bandwidth_with_period_or_bounds(support, step):
    x = default_rng(0).normal(size=300_000)
    expected = bw.select(x, **support).h
    assert bw.select(round_to_step(x, step), **support).h == pytest.approx(expected, rel=0.03)


def test_value_intervals_have_the_widths_of_the_rounding():
    x = default_rng(0).normal(40, 12, 5000)
    recorded = np.r_[replace_fraction(x.round(), round_to_step(x, 5), 0.3), np.full(500, 3.3)]
    low, high = compute_value_intervals(recorded)
    assert (low + high) / 2 == pytest.approx(recorded)
    widths, counts = np.unique((high - low).round(6), return_counts=True)
    assert widths.tolist() == [0, 1, 5]
    assert counts == pytest.approx([500, 3500, 1500], rel=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_modes_two_steps_apart_are_not_atoms(seed):
    x = lab.densities(["claw"])[0].sample(30_000, default_rng(seed))
    assert "point_mass" not in get_note_kinds(bw.select(round_to_step(x, 0.25)))


def test_popular_rows_of_heaped_columns_are_not_repeats():
    rng = default_rng(0)
    rows = rng.gamma(4, 3, (2000, 2))
    rows = np.where(rng.random(rows.shape) < 0.5, rows.round(), rows.round(2))
    popular_rows = rng.choice(rows[:40], 400)
    assert "repeats" not in get_note_kinds(bw.select(np.r_[rows, popular_rows]))
    assert "repeats" in get_note_kinds(bw.select(rows.repeat(3, axis=0)))


def test_noisy_dispersion_beside_an_atom_is_not_repeats():
    counts = [172, 93, 64, 34, 30, 16, 25, 20, 11, 13, 10, 5, 17, 9, 7, 5, 3, 1, 6, 4, 6, 1, 2, 2]
    x = np.arange(len(counts) + 1.0).repeat([8000, *counts])
    assert "repeats" not in get_note_kinds(bw.select(x))


@pytest.mark.parametrize("seed", range(8))
def test_repeated_skewed_rows_are_not_heaps(seed):
    x = np.random.default_rng(seed).lognormal(size=2000)
    bandwidth = bw.select(x.repeat(5))
    assert bandwidth.h == pytest.approx(bw.select(x).h, rel=0.05)
    assert bandwidth.effective_size.value == pytest.approx(2000)


@pytest.mark.parametrize("seed", range(4))
def test_repeated_rows_in_distant_clusters_are_not_heaps(seed):
    rng = default_rng(seed)
    x = rng.normal(size=200) + 1e4 * rng.integers(0, 5, 200)
    assert get_note_kinds(bw.select(rng.permutation(x.repeat(5)))) == {"repeats"}


@pytest.mark.parametrize("seed", [1, 10, 22, 34, 121])
def test_dense_region_with_a_long_tail_is_not_jittered_rounding(seed):
    assert get_note_kinds(bw.select(default_rng(seed).lognormal(0, 4, 300))) == {"transform"}


@pytest.mark.parametrize("seed", range(3))
def test_single_rows_on_the_teeth_do_not_hide_heaps(seed):
    x = default_rng(seed).normal(size=30_000)
    b = bw.select(replace_fraction(x, round_to_step(x, 0.25), 0.4))
    assert get_note_kinds(b) == {"heaping"}
    assert b.h == pytest.approx(bw.select(x).h, rel=0.5)


@pytest.mark.parametrize("row_count", [3276, 3277, 30_000])  # ten copies pass 2^15 rows at 3277
def test_repeat_factor_is_right_on_both_sides_of_the_sorting_limit(row_count):
    x = default_rng(0).normal(size=row_count)
    b = bw.select(default_rng(1).permutation(x.repeat(10)))
    assert b.effective_size.value == pytest.approx(row_count, rel=1e-3)
    assert b.h == pytest.approx(bw.select(x).h, rel=0.02)


@pytest.mark.parametrize("cause", TIE_CAUSES)
def test_interpreted_loops_match_compiled_loops(cause, monkeypatch):
    x = np.r_[TIE_CAUSES[cause][0](default_rng(5).normal(size=190)), np.zeros(60)]
    expected = bw.select(x)
    expected_notes = [str(note) for note in expected.notes]
    monkeypatch.setattr(InterpreterBudget, "element_count", 10**9)
    actual = bw.select(x)
    assert InterpreterBudget.element_count < 10**9
    assert [str(note) for note in actual.notes] == expected_notes
    assert actual.h == pytest.approx(expected.h, rel=1e-5)  # the posterior is in float32


@pytest.mark.parametrize("n", [20_000, 100_000])
def test_repeats_of_rounded_heavy_tailed_rows_are_detected(n):
    rng = default_rng(0)
    x = round_to_step(rng.standard_cauchy(n // 3), 0.015)
    b = bw.select(rng.permutation(x.repeat(3)))
    assert get_note_kinds(b) == {"rounding", "repeats"}
    assert b.h == pytest.approx(bw.select(x).h, rel=0.2)


@pytest.mark.parametrize("n", [40, 60])
def test_jitter_does_not_change_bandwidth_of_a_small_sample(n):
    x = round_to_step(default_rng(0).normal(size=n), 0.25)
    jittered = x + default_rng(1).uniform(-0.0025, 0.0025, n)
    assert bw.select(jittered).h == pytest.approx(bw.select(x).h, rel=0.25)


def test_many_levels_rarely_show_chance_heaps():
    samples = default_rng(0).normal(0, 130, (100, 5000)).round()
    assert sum(bw.select(x).tie_findings[0].heaping_period > 0 for x in samples) <= 1
