"""Fit the score weights and the thresholds of `find_modes`, in `_inference/mode_calibration.py`.

python benchmarks/fit_mode_test.py weights [--cache FILE]
python benchmarks/fit_mode_test.py thresholds

A valley's score is the maximum of a few linear functions of its features. `weights` maximises the
mean power over random multimodal mixtures, subject to the false-positive rate on each of a set of
unimodal densities. `thresholds` then takes, on new samples, the largest quantile of the score over
those densities. They all have plateaus, which produce the most false valleys.
"""

import argparse
import pickle
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from bandwise import lab
from bandwise._inference import mode_calibration as calibration
from bandwise._inference.valleys import (
    FEATURE_NAMES,
    LatticeQuantiles,
    compare_flanks,
    find_valleys,
    get_lattices,
)

TRAINING_SIZES = (200, 1000, 10_000)
CANDIDATE_COUNT = 20  # for each training sample
SOFTMAX_SHARPNESS = 5
SIGMOID_WIDTH = 0.08
RIDGE_PENALTY = 3e-4
SHOULDER_TOLERANCE = (
    1.2  # the false-positive rate on a shoulder may be this multiple of the nominal
)
CONSTRAINT_PENALTY = 15  # on the squared excess of a false-positive rate over 5%


def build_step_density(heights, widths):
    """Return the knots (probabilities, positions) of a step density's quantile function."""
    masses = np.multiply(heights, widths)
    return np.r_[0, masses.cumsum() / masses.sum()], np.r_[0, np.cumsum(widths)]


def add_normal_tails(heights, widths, tail_mass):
    z = np.arange(0.125, 4, 0.25)
    tail = np.exp(-z * z / 2)
    masses = tail_mass * np.dot(heights, widths) / (1 - tail_mass) / 2
    left, right = (np.full(len(z), masses / tail.sum() / heights[end]) for end in (0, -1))
    return np.r_[heights[0] * tail[::-1], heights, heights[-1] * tail], np.r_[left, widths, right]


def build_unimodal_densities(n, random_count, rng):
    """Return step densities. The steps of size `unit` are barely significant at this n."""
    unit = (200 / n) ** 0.5
    shapes = [
        ([1], [1]),
        ([100, 1], [0.001, 1]),
        ([1, 100, 1], [0.5, 0.001, 0.5]),
        ([1 + 1.2 * unit, 1], [0.15, 0.85]),
        ([1 + 3 * unit, 1], [0.1, 0.9]),
        ([1 + 0.8 * unit, 1], [0.35, 0.65]),
        ([1, 1 + 1.5 * unit, 1], [0.4, 0.2, 0.4]),
        ([1, 3, 1], [0.4, 0.2, 0.4]),
        ([4, 2, 1], [1, 2, 4]),
        ([81, 27, 9, 3, 1], [1, 3, 9, 27, 81]),
        ([1, 4, 16, 4, 1], [16, 4, 1, 4, 16]),
        ([1, 2, 3, 4, 5, 4, 3, 2, 1], [1] * 9),
        *(add_normal_tails([1], [1], mass) for mass in (0.1, 0.25, 0.45)),
        *(add_normal_tails([1 + step * unit, 1], [1, 3], 0.3) for step in (0.6, 1.5)),
        add_normal_tails([4, 1], [1, 3], 0.25),
    ]
    for _ in range(random_count):
        side_counts = rng.integers(0, 4, 2)
        step = rng.choice([0.4 * unit, unit, 1.0])
        left, right = (np.exp(-rng.gamma(3, step / 3, count).cumsum()) for count in side_counts)
        heights = np.r_[left[::-1], 1, right]
        shape = heights, rng.dirichlet(np.full(len(heights), 2)) / heights
        shapes.append(
            add_normal_tails(*shape, rng.uniform(0.05, 0.4)) if rng.random() < 0.5 else shape
        )
    return [build_step_density(*shape) for shape in shapes]


def build_shoulder_densities(n):
    """Return a peak beside a plateau, between two cliffs: the worst case known for the score."""
    return [
        build_step_density([0.35, 1 + step * (200 / n) ** 0.5, 1, 0.22], [1, width, 2, 2])
        for step in (0.45, 0.65, 0.9)
        for width in (0.7, 1.0)
    ]


def draw_multimodal_sample(rng, n):
    """Draw from a random mixture of two or three components, or from a comb."""
    grid = np.linspace(-5, 14, 2000)
    while True:
        count = rng.choice([2, 2, 2, 3, 5])
        weights = rng.dirichlet(np.full(count, rng.choice([0.8, 8]))) + 0.02
        scales = (weights / weights.max()) ** rng.uniform(0, 1.2) * rng.uniform(0.7, 1, count)
        means = np.r_[0, (rng.uniform(1.2, 2.3) * (scales[1:] + scales[:-1])).cumsum()]
        if rng.random() < 0.12:  # a few rows beyond a gap
            weights = np.array([n, rng.uniform(4, 15)])
            count, means, scales = 2, [0, rng.uniform(3, 7)], np.array([1, rng.uniform(0.1, 0.7)])
        if count == 5:  # narrow peaks on a broad component
            weights, means, scales = np.r_[weights, 1], np.r_[means, means[2]], np.r_[scales, 5]
        density = lab.NormalMixture(weights, means, scales**2)
        values = density.pdf(grid)
        envelope = np.minimum(
            np.maximum.accumulate(values), np.maximum.accumulate(values[::-1])[::-1]
        )
        # Keep the mixtures whose valleys are neither undetectable nor obvious at this n.
        depth = n * np.trapezoid((np.sqrt(envelope) - np.sqrt(values)) ** 2, grid)
        if 1 < depth < 12:
            return np.sort(density.sample(n, rng))


def compute_features(x):
    """Return the valley features of a sorted sample without ties."""
    lattices = get_lattices(len(x))
    positions = np.interp(lattices.probabilities * (len(x) - 1), np.arange(len(x)), x)
    quantiles = LatticeQuantiles(lattices, positions, 1 / len(x))
    return find_valleys(quantiles, compare_flanks(quantiles)).features


def generate_null_samples(density, n, count, rng):
    for _ in range(count):
        yield np.interp(np.sort(rng.random(n)), *density)


def collect_candidates(samples):
    """Return the leading candidates' features, of shape (samples, CANDIDATE_COUNT, features)."""
    rows = []
    for x in samples:
        features = compute_features(x)
        priority = features[0] + 0.35 * features[FEATURE_NAMES.index("log_mass")]
        leading = features[:, np.argsort(-priority)[:CANDIDATE_COUNT]].T
        padded = np.zeros((CANDIDATE_COUNT, len(FEATURE_NAMES)), np.float32)
        padded[:, 0] = -20
        padded[: len(leading)] = leading
        rows.append(padded)
    return np.array(rows)


def simulate_training_groups(rng):
    """Return (is unimodal, n, candidates) for each group of samples."""
    groups = []
    for n in TRAINING_SIZES:
        if n <= 1000:
            samples = (draw_multimodal_sample(rng, n) for _ in range(3000))
            groups.append((False, n, collect_candidates(samples)))
        for density in build_unimodal_densities(n, 70 if n <= 1000 else 10, rng):
            groups.append(
                (True, n, collect_candidates(generate_null_samples(density, n, 400, rng)))
            )
    return groups


def fit_weights(groups, initial_weights):
    """Return the weights, with a last column of intercepts. `weak_z` keeps the weight 1."""
    is_null, sizes, candidates = zip(*groups, strict=True)
    is_null, counts = np.array(is_null), np.array([len(group) for group in candidates])
    group_indices = np.repeat(np.arange(len(groups)), counts)
    size_indices = np.searchsorted(TRAINING_SIZES, sizes)[group_indices]
    features = np.concatenate(candidates)
    weak_z = features[..., 0].ravel()
    design = np.c_[features[..., 1:].reshape(len(weak_z), -1), np.ones(len(weak_z), np.float32)]
    offset_count = len(TRAINING_SIZES)

    def compute_loss(parameters):
        weights = parameters[offset_count:].reshape(len(initial_weights), -1).astype(np.float32)
        logits = SOFTMAX_SHARPNESS * (weights @ design.T + weak_z)
        logits = logits.reshape(len(weights), len(features), -1)
        peaks = logits.max(axis=0).max(axis=1)
        terms = np.exp(np.maximum(logits - peaks[:, None], -30))
        totals = terms.sum(axis=0).sum(axis=1)
        scores = (peaks + np.log(totals)) / SOFTMAX_SHARPNESS - parameters[size_indices]
        rejections = expit(scores / SIGMOID_WIDTH)
        rates = np.bincount(group_indices, rejections) / counts
        excess = np.maximum(rates - 0.05, 0) * is_null
        slopes = weights * (np.arange(weights.shape[1]) < weights.shape[1] - 1)
        loss = (
            CONSTRAINT_PENALTY * excess @ excess
            - rates[~is_null].mean()
            + RIDGE_PENALTY * (slopes**2).sum()
        )
        rate_gradient = 2 * CONSTRAINT_PENALTY * excess - ~is_null / (~is_null).sum()
        score_gradient = (rate_gradient / counts)[group_indices] * rejections * (1 - rejections)
        score_gradient /= SIGMOID_WIDTH
        terms *= (score_gradient / totals).astype(np.float32)[:, None]
        weight_gradient = terms.reshape(len(weights), -1) @ design + 2 * RIDGE_PENALTY * slopes
        offset_gradient = -np.bincount(size_indices, score_gradient)
        return loss, np.r_[offset_gradient, weight_gradient.ravel()]

    start = np.r_[np.zeros(offset_count), initial_weights[:, 1:].ravel()]
    # No score may favor narrower troughs, which are underrepresented among the kept candidates.
    limits = {"log_mass": (0, None), "log_mass_squared": (None, 0)}
    row_bounds = [limits.get(name, (None, None)) for name in (*FEATURE_NAMES[1:], "intercept")]
    bounds = [(None, None)] * offset_count + row_bounds * len(initial_weights)
    result = minimize(
        compute_loss, start, jac=True, bounds=bounds, options={"maxiter": 90, "maxcor": 40}
    )
    print(f"# loss {result.fun:.4f}")
    return np.c_[initial_weights[:, 0], result.x[offset_count:].reshape(len(initial_weights), -1)]


def print_weights(cache_path):
    if cache_path and cache_path.exists():
        groups = pickle.loads(cache_path.read_bytes())
    else:
        groups = simulate_training_groups(np.random.default_rng(0))
        if cache_path:
            cache_path.write_bytes(pickle.dumps(groups))
    # The loss is not convex. These starting points were rounded from earlier fits.
    initial_weights = np.array(
        [
            [1, 0.2, -2.3, 0, 0.5, -0.3, 0.1, 0.4, 0.6, 0.4, -0.7, -3.2],
            [1, 0, 0.5, -0.3, 0, -1.7, 0.4, 0.7, 0.9, 0.4, -2.1, -4.1],
            [1, -0.1, 0, 0, 0.3, -0.2, 0, -0.1, -0.2, -0.2, 0, -4.3],
            [1, 0, 0.4, -0.1, 0, -0.1, 1, -0.2, 0.5, 0.2, -2.6, -6.5],
            [1, 0, 0.4, 0, 0, 0, -0.1, 0, 0, 0, -2, -4.1],
        ]
    )
    print("SCORE_WEIGHTS =", fit_weights(groups, initial_weights).round(2).tolist())


def simulate_thresholds(densities, n, alphas, finalist_count, rng):
    """Screen `densities`, and return the largest quantiles of the worst few, on new samples."""

    def simulate_scores(density, count):
        samples = generate_null_samples(density, n, count, rng)
        return [calibration.compute_scores(compute_features(x)).max(initial=-20) for x in samples]

    screening = [np.quantile(simulate_scores(density, 200), 0.92) for density in densities]
    scores = [simulate_scores(densities[i], 2000) for i in np.argsort(screening)[-finalist_count:]]
    return np.quantile(scores, 1 - alphas, axis=1).max(axis=1)


def simulate_shoulder_thresholds(n):
    alphas = SHOULDER_TOLERANCE * np.array(calibration.ALPHAS)
    return simulate_thresholds(build_shoulder_densities(n), n, alphas, 1, np.random.default_rng(n))


def print_thresholds():
    rng, alphas = np.random.default_rng(1), np.array(calibration.ALPHAS)
    for n in calibration.SAMPLE_SIZES:
        thresholds = simulate_thresholds(build_unimodal_densities(n, 16, rng), n, alphas, 5, rng)
        thresholds = np.maximum(thresholds, simulate_shoulder_thresholds(n))
        print(f"{tuple(thresholds.round(2).tolist())},  # n = {n:,}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", choices=["weights", "thresholds"])
    parser.add_argument("--cache", type=Path, help="a file for the simulated training set")
    options = parser.parse_args()
    print_weights(options.cache) if options.table == "weights" else print_thresholds()
