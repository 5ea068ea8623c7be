"""A stream of independent rows is read at most three times, even if its grid is refined."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose

import bandwise as bw

POLE_SAMPLE = np.random.default_rng(0).chisquare(1, 300_000)


def call_within_three_passes(function, x, method):
    block_sizes = []

    def record_read(block):
        block_sizes.append(len(block))
        return block

    result = function(da.from_array(x, 75_000).map_blocks(record_read, meta=x[:0]), method)
    assert sum(block_sizes) <= 3 * len(x)
    return result


@pytest.mark.parametrize(("method", "scale"), [("mlcv", 1), ("auto", 1e300), ("auto", 1e-250)])
def test_stream_with_discontinuity_matches_in_memory_bandwidth(method, scale):
    x = scale * np.random.default_rng(1).random(300_000)
    b = call_within_three_passes(bw.select, x, method)
    assert b.h == pytest.approx(bw.select(x, method).h, rel=0.01, abs=0)


@pytest.mark.parametrize("method", ["auto", "plugin"])
def test_stream_with_pole_matches_in_memory_density(method):
    d = call_within_three_passes(bw.kde, POLE_SAMPLE, method)
    assert d.bandwidth.h == pytest.approx(bw.select(POLE_SAMPLE, method).h, rel=0.01)
    t = np.r_[0, 1e-6, POLE_SAMPLE[:50]]
    exact = bw.kde(POLE_SAMPLE, d.bandwidth).pdf(t)
    assert_allclose(d.pdf(t), exact, atol=1e-3 * exact.max())
