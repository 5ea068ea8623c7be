"""Simulate the tables in `_inference/two_sample_calibration.py`.

python benchmarks/fit_two_sample_test.py [--samples 5000]

The statistics depend only on ranks, so uniform samples stand for every continuous distribution.
Each entry is the larger of the quantiles for equal sizes and for sizes in the ratio 1 to 9.
"""

import argparse

import numpy as np

from bandwise._inference.two_sample_calibration import ALPHAS, SAMPLE_SIZES
from bandwise._inference.two_sample_test import SampleCounts, compute_evidence
from bandwise._summary.cumulative_sums import SortedRows


def simulate_statistics(sizes, rng):
    """Return the total evidence and the largest window evidence for one pair of samples."""
    samples = [SortedRows(np.sort(rng.random(size))) for size in sizes]
    thresholds = np.union1d(*(sample.choose_thresholds() for sample in samples))
    x, y = (SampleCounts(each.compute_sums(thresholds).normalize_weights()) for each in samples)
    evidence = compute_evidence(x, y, np.empty(0, np.intp))
    return evidence.total, evidence.window_evidence.max()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--samples", type=int, default=5000)
    sample_count, rng, rows = parser.parse_args().samples, np.random.default_rng(0), []
    for size in SAMPLE_SIZES:
        # Both designs have the variance of two samples of size / 2.
        designs = [(size // 2, size // 2), (round(size / 3.6), round(size * 2.5))]
        statistics = [
            [simulate_statistics(sizes, rng) for _ in range(sample_count)] for sizes in designs
        ]
        rows.append(np.quantile(statistics, 1 - np.array(ALPHAS), axis=1).max(axis=1).T.round(2))
    for name, table in zip(("TOTAL", "WINDOW"), np.swapaxes(rows, 0, 1).tolist(), strict=True):
        values = tuple(map(tuple, table))
        print(f"{name}_EVIDENCE = CriticalValueTable(SAMPLE_SIZES, ALPHAS, {values})")


if __name__ == "__main__":
    main()
