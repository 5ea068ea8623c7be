import json
import math
import pickle

import numpy as np
import pytest
import reference
from click.testing import CliRunner
from matplotlib import pyplot
from scipy import stats

import bandwise as bw
from bandwise import BandwiseError, lab, theory
from bandwise._cli import lab as command
from bandwise._kernels import get_kernel
from bandwise.lab._simulation import Simulation

BIVARIATE_NORMAL = lab.NormalMixture([1], [[0, 0]], [1])
SMALL_STUDY = {"densities": ["bimodal", "cauchy"], "sizes": [50, 200], "samples": 4}


def select_scott(x):
    return x.std() * len(x) ** -0.2


def run_command(*arguments):
    result = CliRunner().invoke(command.run_lab, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize("kernel", ["gaussian", "triweight", "gaussian4"])
def test_lattice_sample_matches_its_points(kernel):
    f, n = lab.marron_wand(1), 150
    h0 = lab.h_mise(n, f, kernel=kernel)
    simulation = Simulation(f, n, get_kernel(kernel), theory.limits(f, kernel=kernel), h0)
    counts = np.random.default_rng(1).multinomial(n, simulation.cell_probabilities)
    x, result = np.repeat(simulation.nodes, counts), simulation.evaluate_sample(counts / n)
    h_cv, _ = reference.find_global_minimum(
        lambda h: reference.compute_cv_score(x, h, kernel), h0 / 4, 3 * h0, points=30
    )
    assert result.h_cv == pytest.approx(h_cv, rel=1e-3)
    assert result.h_ise == pytest.approx(lab.h_ise(x, f, kernel=kernel), rel=1e-3)
    if kernel != "gaussian4":
        jitter = np.random.default_rng(0).normal(0, 0.01, n)  # or select would allow for ties
        assert result.h_plugin == pytest.approx(
            bw.select(x + jitter, "plugin", kernel=kernel).h, 0.02
        )
    min_ise, *errors = lab.ise(x, [result.h_ise, h0, result.h_cv], f, kernel=kernel)
    assert [result.excess_h0, result.excess_cv] == pytest.approx(n * (errors - min_ise), abs=1e-4)


def test_a_lattice_sample_of_two_variables():
    f = lab.NormalMixture([1], [[0, 0]], [[[1, 0.5], [0.5, 1]]])
    simulation = Simulation(f, 300, get_kernel("gaussian"), theory.limits(f), lab.h_mise(300, f))
    counts = np.random.default_rng(1).multinomial(300, simulation.cell_probabilities.ravel())
    cells = np.unravel_index(
        np.repeat(np.arange(counts.size), counts), simulation.cell_probabilities.shape
    )
    x = simulation.nodes[np.transpose(cells)]
    result = simulation.evaluate_sample(counts.reshape(simulation.cell_probabilities.shape) / 300)
    assert result.h_ise == pytest.approx(lab.h_ise(x, f), rel=1e-3)
    squares = ((x[:, None] - x) ** 2).sum(axis=-1)

    def compute_cv(h):
        cross = (np.exp(-squares / (2 * h * h)).sum() - 300) / (300 * 299)
        return (np.exp(-squares / (4 * h * h)).mean() / 4 - cross) / (np.pi * h * h)

    assert result.h_cv == pytest.approx(
        reference.find_global_minimum(compute_cv, 0.1, 1, points=20)[0], rel=1e-3
    )


@pytest.mark.parametrize(
    ("f", "n", "replications", "kernel"),
    [
        ("gaussian", 1e10, 1500, "gaussian"),
        ("mw6", 1e10, 600, "triweight"),
        (BIVARIATE_NORMAL, 1e6, 200, "gaussian"),
    ],
)
def test_statistics_converge_to_limits(f, n, replications, kernel):
    for name, statistic in lab.replicate(f, n, replications, kernel=kernel).statistics.items():
        if name != "excess_plugin":
            assert statistic.observed == pytest.approx(statistic.limit, abs=4 * statistic.error), (
                name
            )
            assert statistic.error < 0.15 * abs(statistic.limit)


def test_small_samples_match_an_unbinned_simulation():
    unbinned = {"var_ise": 0.0925, "var_cv": 0.556, "excess_h0": 0.0429, "p_cv_wins": 0.105}
    statistics = lab.replicate(stats.norm(), 100, 2000).statistics
    for name, expected in unbinned.items():
        assert statistics[name].observed == pytest.approx(
            expected, abs=3.5 * statistics[name].error
        )


def test_the_plug_in_needs_more_smoothness_than_cross_validation():
    smooth, rough = (lab.replicate(f, 1e10, 300) for f in ("gaussian", "barely-smooth"))
    assert smooth.excess_plugin.mean() == pytest.approx(smooth.excess_h0.mean(), rel=0.05)
    assert smooth.excess_plugin.mean() < smooth.excess_cv.mean()
    assert rough.excess_plugin.mean() > rough.excess_cv.mean() > rough.excess_h0.mean()


def test_a_replication_is_seeded_and_immutable():
    progress_counts = []
    first = lab.replicate("logistic", 1000, 60, seed=1, progress=progress_counts.append)
    again = pickle.loads(pickle.dumps(lab.replicate("logistic", 1000, 60, seed=1)))
    assert sum(progress_counts) == 60
    assert np.array_equal(first.h_cv, again.h_cv)
    assert not np.array_equal(first.h_cv, lab.replicate("logistic", 1000, 60, seed=2).h_cv)
    assert not again.h_cv.flags.writeable
    assert len(first.plot().axes) == 3
    pyplot.close("all")


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
def test_compare_scores_by_the_exact_error(kernel):
    samples = []

    def mutating_selector(x):
        samples.append(x.copy())
        x[:] = 0
        return 1e-3

    result = lab.compare([mutating_selector, select_scott], kernel=kernel, **SMALL_STUDY)
    for x, (d, k, i) in zip(samples, np.ndindex(2, 2, 4), strict=True):
        f = result.densities[d]
        exact = lab.ise(
            x, [1e-3, select_scott(x), lab.h_ise(x, f, kernel=kernel)], f, kernel=kernel
        )
        assert [*result.ise[:, d, k, i], result.least_ise[d, k, i]] == pytest.approx(exact, 2e-4)
    cell = result.ise[1, 0, 1].mean() / result.least_ise[0, 1].mean() - 1
    assert result.regret("select_scott", density="bimodal", n=200).value == pytest.approx(cell)
    assert result.regret("select_scott").value == pytest.approx(result.regrets[1].mean())


def test_table_prints_selector_names_literally():
    result = lab.compare({"[bold]:smile:": select_scott}, densities="mw1", sizes=50, samples=2)
    header, row = repr(result).splitlines()[1:]
    assert row.startswith("[bold]:smile:  ")
    assert len(header) == len(row)


def test_standard_errors_match_variation_between_seeds():
    selectors = {"a": select_scott, "b": lambda x: 1.02 * select_scott(x)}
    settings = {"densities": "mw2", "sizes": 100, "samples": 25}
    runs = [lab.compare(selectors, seed=seed, **settings) for seed in range(24)]
    regrets = np.array([result.regret("a") for result in runs])
    differences = np.array([result.difference("a", "b") for result in runs])
    for values, errors in (regrets.T, differences.T):
        assert 0.65 < values.std(ddof=1) / errors.mean() < 1.5
    assert differences[:, 1].mean() < regrets[:, 1].mean() / 3


def test_failures_are_counted_and_scored():
    selectors = {
        "raises": lambda x: 1 / (len(x) - 50) + 0.3,
        "nan": lambda x: math.nan,
        "none": lambda x: None,
        "scott": select_scott,
    }
    result = lab.compare(selectors, **SMALL_STUDY)
    assert [result.failed(name) for name in selectors] == [8, 16, 16, 0]
    assert np.all(result.ise[1, 0] == lab.density("bimodal").roughness)
    assert "ZeroDivisionError" in repr(result)
    assert sum(record["failed"] for record in result.records()) == len(result.failures) == 40
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["samples"] == 4


def test_a_cell_does_not_depend_on_the_others():
    full_study, single_cell = (
        lab.compare(select_scott, **SMALL_STUDY),
        lab.compare(select_scott, densities="cauchy", sizes=200),
    )
    assert np.array_equal(
        full_study.h[0, 1, 1], pickle.loads(pickle.dumps(single_cell)).h[0, 0, 0, :4]
    )


def test_named_methods_are_those_of_select():
    selectors = {"mine": lambda x: bw.select(x, "lscv", kernel="biweight"), "named": "lscv"}
    result = lab.compare(selectors, kernel="biweight", **SMALL_STUDY)
    assert not result.failures
    assert result.difference("mine", "named") == (0, 0)


def test_compare_scores_matrices():
    f = stats.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]])
    selectors = {"full": lambda x: np.cov(x.T) * 0.25, "diagonal": lambda x: [0.3, 0.3]}
    result = lab.compare(selectors, densities=f, sizes=100, samples=4)
    assert 0 < result.regret("full").value < result.regret("diagonal").value


@pytest.mark.parametrize(
    ("call", "expected_message"),
    [
        (lambda: lab.compare(["lsvc"]), "Unknown method 'lsvc'"),
        (lambda: lab.compare({}), "at least one"),
        (lambda: lab.compare(select_scott, sizes=[1]), "integer from 2"),
        (lambda: lab.compare(select_scott, sizes=[1e10]), "sizes up to"),
        (lambda: lab.compare(select_scott, **SMALL_STUDY).regret("sj"), "selector='sj' is not in"),
        (lambda: lab.replicate("uniform", 100), "derivatives"),
        (lambda: lab.replicate("barely-smooth", 100, kernel="gaussian4"), "has two"),
        (lambda: lab.replicate("gaussian", 1e13), "limits are"),
        (lambda: lab.replicate(BIVARIATE_NORMAL, 100, kernel="biweight"), "gaussian"),
        (lambda: lab.replicate(stats.multivariate_normal([0] * 6), 1e6), "lattice"),
    ],
)
def test_invalid_arguments_raise_error(call, expected_message):
    with pytest.raises(BandwiseError, match=expected_message):
        call()


def test_the_replicate_command(tmp_path):
    lines = [
        json.loads(line)
        for line in run_command("replicate", "-n", "1e4", "-r", 5, "--json").splitlines()
    ]
    assert [(line["p"], line["order"]) for line in lines] == [
        (1, 2),
        (1, 2),
        (2, 2),
        (1, 4),
        (1, 2),
    ]
    assert lines[0]["statistics"]["p_cv_wins"]["limit"] == pytest.approx(0.281843196)
    text = run_command(
        "replicate", "--density", "mw6", "-n", 100, "-r", 20, "--figures", tmp_path / "new"
    )
    assert "Theorem 2.2" in text
    assert [path.read_bytes()[1:4] for path in (tmp_path / "new").iterdir()] == [b"PNG"] * 2


def test_the_compare_command_takes_a_users_function(tmp_path):
    (tmp_path / "rules.py").write_text("def half(x):\n    return 0.5\n")
    name = f"{tmp_path / 'rules.py'}:half"
    arguments = ["compare", name, "numpy:std", "-d", "t3", "-n", 100, "--samples", 5]
    expected = lab.compare({"half": lambda x: 0.5}, densities="t3", sizes=100, samples=5)
    regret = json.loads(run_command(*arguments, "--json"))["selectors"][name]["regret"]
    assert regret == expected.regret("half")._asdict()
    assert str(expected.regret("half")) in run_command(*arguments)
    with pytest.raises(BandwiseError, match="Cannot load"):
        run_command("compare", f"{tmp_path / 'rules.py'}:absent")
