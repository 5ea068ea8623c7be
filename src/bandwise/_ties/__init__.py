"""Why values are tied, and what selection and estimation should do about it.

`detection.diagnose_ties` applies these rules in order:

1. `near_ties`: values that differ by floating-point error or negligible jitter are equal.
2. `rounding` and `uneven_levels`: the values stand for intervals around levels.
3. `heaping`: excess counts at regular positions stand for wider intervals.
4. `atoms`: any other excess count has no density, so the bandwidth is selected without it.
5. `corrections`: ties that remain are duplicate rows, which raise the noise.

Intervals leave a ripple in the spectrum. The estimate has it too, but it is not signal.
"""

from bandwise._ties.detection import diagnose_ties
from bandwise._ties.diagnosis import NO_TIES, TieDiagnosis
from bandwise._ties.findings import NO_ATOMS, NO_FINDINGS, Atoms, TieFindings, WeightedIntervals
from bandwise._ties.intervals import compute_value_intervals, spread_value_counts, summarize_ties

__all__ = [
    "NO_ATOMS",
    "NO_FINDINGS",
    "NO_TIES",
    "Atoms",
    "TieDiagnosis",
    "TieFindings",
    "WeightedIntervals",
    "compute_value_intervals",
    "diagnose_ties",
    "spread_value_counts",
    "summarize_ties",
]
