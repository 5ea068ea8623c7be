"""The null distributions of the two-sample statistics.

Both tables are empirical. benchmarks/fit_two_sample_test.py simulates them.
"""

from bandwise._inference.critical_values import CriticalValueTable

SAMPLE_SIZES = (20, 60, 200, 2000, 20_000)  # of both samples together
ALPHAS = (1.0, 0.95, 0.8, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.005)

# Of the log of the sum, over all tests, of prior weight / p-value.
TOTAL_EVIDENCE = CriticalValueTable(
    SAMPLE_SIZES,
    ALPHAS,
    (
        (0.16, 0.41, 0.67, 1.15, 1.61, 1.94, 2.56, 3.2, 4.0, 5.82),
        (0.24, 0.52, 0.8, 1.24, 1.67, 1.99, 2.53, 3.06, 3.83, 5.32),
        (0.3, 0.62, 0.87, 1.29, 1.68, 1.97, 2.51, 3.01, 3.83, 4.99),
        (0.58, 0.83, 1.06, 1.44, 1.78, 2.08, 2.62, 3.18, 3.99, 5.27),
        (0.6, 0.92, 1.16, 1.54, 1.91, 2.19, 2.69, 3.26, 4.18, 5.51),
    ),
)
# Of the log of its largest term among the windows.
WINDOW_EVIDENCE = CriticalValueTable(
    SAMPLE_SIZES,
    ALPHAS,
    (
        (-2.88, -2.19, -2.03, -1.37, -0.05, -0.05, 0.71, 1.9, 2.88, 3.88),
        (-3.64, -2.89, -2.3, -1.44, -0.63, -0.34, 0.51, 1.43, 2.32, 3.34),
        (-3.95, -2.99, -2.4, -1.58, -0.74, -0.23, 0.38, 1.21, 2.1, 3.39),
        (-4.38, -3.11, -2.47, -1.41, -0.73, -0.32, 0.66, 1.34, 2.35, 3.81),
        (-4.42, -2.89, -2.23, -1.22, -0.52, -0.01, 0.8, 1.55, 2.71, 4.4),
    ),
)
