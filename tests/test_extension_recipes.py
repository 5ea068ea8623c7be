"""The kernel and the selector of CONTRIBUTING.md work once they are registered."""

import re
import textwrap
from pathlib import Path

import numpy as np
import pytest
import reference
from numpy.random import default_rng
from numpy.testing import assert_allclose
from scipy import stats

import bandwise as bw
from bandwise import _kernels, lab
from bandwise._selection.univariate.selectors import SELECTORS

GUIDE = (Path(__file__).parents[1] / "CONTRIBUTING.md").read_text(encoding="utf-8")
SAMPLE = default_rng(0).gamma(3, size=200)
QUADWEIGHT = stats.beta(5, 5, loc=-(11**0.5), scale=2 * 11**0.5)  # with unit variance


def get_recipe_code(heading):
    return textwrap.dedent(re.search(rf"## {heading}\n.*?```py\n(.*?) *```", GUIDE, re.S)[1])


@pytest.fixture
def kernel_name(monkeypatch):
    kernel = eval(get_recipe_code("Add a kernel"), vars(_kernels).copy())
    monkeypatch.setitem(_kernels.KERNELS, kernel.name, kernel)
    return kernel.name


@pytest.fixture
def method_name(monkeypatch):
    namespace = {}
    exec(get_recipe_code("Add a selector"), namespace)
    selector = namespace["SELECTOR"]
    monkeypatch.setitem(SELECTORS, selector.name, selector)
    return selector.name


@pytest.mark.parametrize("p", [1, 2])
def test_recipe_kernel_density_matches_direct_sum(kernel_name, p):
    x = SAMPLE.reshape(-1, p)
    expected = (QUADWEIGHT.pdf((x[:20, None] - x) / 0.5) / 0.5).prod(axis=2).mean(axis=1)
    actual = bw.kde(x.squeeze(), 0.5, kernel=kernel_name).pdf(x[:20].squeeze())
    assert_allclose(actual, expected, rtol=1e-4)


@pytest.mark.parametrize("method", [name for name in SELECTORS if name != "mlcv"])
def test_recipe_kernel_gives_bandwidth_near_that_of_triweight(kernel_name, method):
    expected = bw.select(SAMPLE, method, kernel="triweight").h
    assert bw.select(SAMPLE, method, kernel=kernel_name).h == pytest.approx(expected, rel=0.05)


def test_recipe_kernel_maximizes_direct_likelihood(kernel_name):
    differences = (SAMPLE[:, None] - SAMPLE)[~np.eye(len(SAMPLE), dtype=bool)].reshape(200, -1)

    def compute_score(h):
        return -np.log(QUADWEIGHT.pdf(differences / h).mean(axis=1) / h + 1e-300).mean()

    expected, _ = reference.find_global_minimum(compute_score, 0.2, 3, 20)
    assert bw.select(SAMPLE, "mlcv", kernel=kernel_name).h == pytest.approx(expected, rel=0.01)


def test_recipe_selector_works_in_select_kde_and_compare(method_name):
    expected = 1.144 * SAMPLE.std(ddof=1) * len(SAMPLE) ** -0.2
    b = bw.select(SAMPLE, method_name)
    assert (b.method, b.h) == (method_name, pytest.approx(expected))
    assert b.interval() == pytest.approx(bw.select(SAMPLE).interval(), rel=0.05)
    assert bw.kde(SAMPLE, method_name, bounds=(0, None)).bandwidth.h == pytest.approx(expected)
    comparison = lab.compare([method_name], densities=["gaussian"], sizes=[100], samples=4)
    assert 0 < comparison.regret(method_name).value < 2
    with pytest.raises(bw.BandwiseError, match="second-order"):
        bw.select(SAMPLE, method_name, kernel="gaussian4")
    with pytest.raises(bw.BandwiseError, match="one variable only"):
        bw.select(SAMPLE.reshape(-1, 2), method_name)
