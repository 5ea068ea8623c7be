"""Saved results round-trip, and an invalid file raises a clear error."""

import datetime as dt
import io
import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import bandwise as bw
from bandwise._serialization import archive as _storage
from bandwise._serialization.archive import open_atomic_writer

RNG = np.random.default_rng(2)
X, W = RNG.normal(size=(60, 2)), RNG.gamma(2, size=60)
WHEN = pd.Timestamp("2021-03-01", tz="Asia/Tokyo") + pd.to_timedelta(X[:, 0], "D")
CASES = {
    "plain": (X[:, 0], {}),
    "given": (X[:, 0], {"bandwidth": 0.3, "kernel": "gaussian4"}),
    "rule": (X[:, 0], {"bandwidth": "scott", "adjust": 2}),
    "dropped": (np.r_[np.nan, X[1:, 0].round(1)], {"weights": W, "counts": np.arange(60) % 3}),
    "log": (np.exp(X[:, 0]), {"transform": "log", "bounds": (None, 99), "adjust": 1.5}),
    "offset": ((X[:, 0] * 100).astype(int) + 2**62, {"kernel": "biweight"}),
    "zone": (WHEN, {}),
    "clock": (WHEN, {"period": dt.timedelta(days=1)}),
    "frame": (pd.DataFrame({"array": X[:, 1], "w": W, "é\n$": WHEN}), {"weights": "w"}),
    "two, given": (X, {"bandwidth": [0.3, 0.4], "bounds": [(-9, None), None]}),
}


def get_saved_attributes(b):
    try:
        uncertainty = (b.interval(0.8), b.excess_ise)
    except bw.BandwiseError as error:
        uncertainty = str(error)
    plain = (b.method, b.kernel, b.n, b.n_eff, b.names, b.notes, b.units, b.support)
    return (b.H, tuple(b.curve), tuple(b.minima), uncertainty, plain)


@pytest.mark.parametrize("name", CASES)
def test_round_trip(name, tmp_path):
    x, options = CASES[name]
    density = bw.kde(x, **options)
    density.save(tmp_path / "d")
    density.bandwidth.save(str(tmp_path / "b"))
    loaded = bw.load(tmp_path / "d")
    for bandwidth in (loaded.bandwidth, bw.load(str(tmp_path / "b"))):
        np.testing.assert_equal(
            get_saved_attributes(bandwidth), get_saved_attributes(density.bandwidth)
        )
    assert_array_equal(loaded.pdf(x), density.pdf(x))
    assert_array_equal(loaded.loo_logpdf(), density.loo_logpdf())
    assert_array_equal(loaded.sample(5, rng=0), density.sample(5, rng=0))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["b", "d"]


def test_format_1_files_load_with_original_values():
    fixtures = Path(__file__).parent / "fixtures"
    bandwidth = bw.load(fixtures / "bandwidth-v1.bw")
    assert_allclose(
        [bandwidth.h, *bandwidth.interval(0.9), bandwidth.excess_ise],
        [5.247087, 2.101844, 19.575288, 2.485543],
        rtol=1e-6,
    )
    density, k = bw.load(fixtures / "density-v1.bw"), np.delete(np.arange(30.0), 3)
    seconds, sizes, masses = 3600 * k**2, 1 + k * 7 % 11 + k / 7, (1 + k % 3) * (1 + (k == 5))
    h, start = (551076.7376, 0.3422542079), pd.Timestamp("2021-03-01", tz="Europe/Paris")
    kernels = reference.evaluate_kernel(
        "gaussian", [seconds / h[0], np.log(sizes / 5) / h[1]]
    ).prod(axis=0)
    expected = np.average(kernels, weights=masses) / (h[0] * h[1] * 5)
    assert density.pdf({"size": 5, "when": start}) == pytest.approx(expected, rel=1e-5, abs=0)
    assert np.flatnonzero(np.isnan(density.loo_logpdf())).tolist() == [3]
    assert density.bandwidth.notes[0] == ("missing", "dropped 1 row with a missing value", 1)


def test_format_2_file_loads_with_original_values():
    density, k = bw.load(Path(__file__).parent / "fixtures" / "density-v2.bw"), np.arange(1.0, 31)
    assert (density.method, density.n, density.support) == ("kernel", 40, (0, np.inf))
    assert_allclose(density.atoms, [[0], [0.25]])
    expected = 0.75 * stats.lognorm.cdf(50, 0.4, scale=k**2).mean() + 0.25
    assert density.cdf(50) == pytest.approx(expected, abs=1e-6)
    assert np.flatnonzero(np.isnan(density.loo_logpdf())).tolist() == [0]


def test_marginal_and_conditional_round_trip(tmp_path):
    joint = bw.kde(X)
    for part in (joint.marginal([1]), joint.conditional({0: 0.5})):
        part.save(tmp_path / "d")
        assert_array_equal(bw.load(tmp_path / "d").pdf(X[:, 1]), part.pdf(X[:, 1]))


@pytest.mark.parametrize("stop", [KeyboardInterrupt, OSError])
@pytest.mark.parametrize("before", [None, b"old"])
def test_interrupted_write_preserves_existing_file(tmp_path, stop, before):
    path = tmp_path / "file"
    if before:
        path.write_bytes(before)

    def write_then_raise():
        with open_atomic_writer(path) as file:
            file.write(b"half")
            raise stop

    with pytest.raises(stop):
        write_then_raise()
    assert [file.read_bytes() for file in tmp_path.iterdir()] == ([before] if before else [])


@pytest.mark.skipif(os.name != "posix", reason="links and modes")
def test_write_preserves_symlink_and_permissions(tmp_path):
    (tmp_path / "real").touch(mode=0o600)
    (tmp_path / "link").symlink_to("real")
    with open_atomic_writer(tmp_path / "link") as file:
        file.write(b"new")
    assert (tmp_path / "real").read_bytes() == b"new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


def test_missing_directory_error_names_requested_path(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"result\.bw'"):
        bw.select(X[:, 0]).save(tmp_path / "nowhere" / "result.bw")


@pytest.fixture(scope="module")
def saved_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "good"
    bw.kde(np.r_[X, [[np.nan, 0]]], weights=np.r_[W, 1], bounds=[(-9, 9), None]).save(path)
    return path


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 255))
def test_truncated_or_corrupted_file_raises_or_loads_unchanged(saved_path, fraction, xor_mask):
    content, path = bytearray(saved_path.read_bytes()), saved_path.with_name("bad")
    at = int(fraction * len(content))
    path.write_bytes(content[:at])
    with pytest.raises(bw.BandwiseError, match="damaged"):
        bw.load(path)
    content[at] ^= xor_mask
    path.write_bytes(content)
    try:
        loaded = bw.load(path)
    except bw.BandwiseError:
        return
    assert_array_equal(loaded.pdf(X), bw.load(saved_path).pdf(X))


def replace_stored_value(saved_path, key_path, value):
    """A sound archive, with one value of the content replaced."""
    with zipfile.ZipFile(saved_path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    whole = parent = json.loads(members["bandwise.json"])
    *parents, last = (int(key) if key.isdigit() else key for key in key_path.split("."))
    for key in parents:
        parent = parent[key]
    if isinstance(value, np.ndarray):
        np.save(buffer := io.BytesIO(), value)
        members["new.npy"], value = buffer.getvalue(), {"array": "new.npy"}
    parent[last] = value
    members["bandwise.json"] = json.dumps(whole)
    with zipfile.ZipFile(path := saved_path.with_name("changed"), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize(
    ("key_path", "value"),
    [
        ("model.sample.values", X[:, :1]),
        ("model.sample.values", X[:0]),
        ("model.sample.values", X * np.nan),
        ("model.sample.values", X * 100),
        ("model.sample.values", X.astype(object)),
        ("model.sample.values", X.astype(np.float32)),
        ("model.sample.values", X.tolist()),
        ("model.sample.weights", W[:5]),
        ("model.sample.weights", -W),
        ("model.sample.weights", W * 0),
        ("model.sample.dropped", np.array([999])),
        ("bandwidth.scales", np.array([1.0, 0.0])),
        ("bandwidth.scales", np.array([1.0])),
        ("bandwidth.correlation", np.ones((2, 2))),
        ("model.parameters.correlation", np.array([[1, 0.5], [0.5, 1]])),
        ("bandwidth.kernel", "nope"),
        ("bandwidth.n_eff", 0),
        ("bandwidth.names", ["a"]),
        ("bandwidth.support.1.period", -1),
        ("bandwidth.support.0.low", "nan"),
        ("bandwidth.units.0.kind", "date"),
        ("bandwidth.curve.h", np.ones(2)),
        ("bandwidth.spread", {}),
    ],
)
def test_invalid_content_raises_error(saved_path, key_path, value):
    assert (
        bw.load(
            replace_stored_value(saved_path, "content.model.sample.values", X + 0.5)
        ).bandwidth.n
        == 60
    )
    with pytest.raises(bw.BandwiseError, match="damaged"):
        bw.load(replace_stored_value(saved_path, f"content.{key_path}", value))


def test_newer_foreign_and_oversized_files_raise_specific_errors(saved_path, tmp_path, monkeypatch):
    with pytest.raises(bw.BandwiseError, match=r"version 3.*Upgrade"):
        bw.load(replace_stored_value(saved_path, "version", 3))
    np.savez(tmp_path / "other.npz", X)
    with pytest.raises(bw.BandwiseError, match="not a bandwise file"):
        bw.load(tmp_path / "other.npz")
    density = bw.load(saved_path)
    monkeypatch.setattr(_storage, "MAX_FILE_BYTES", 1000)
    for call in (lambda: bw.load(saved_path), lambda: density.save(tmp_path / "big")):
        with pytest.raises(bw.BandwiseError, match="limit"):
            call()
    assert not (tmp_path / "big").exists()
