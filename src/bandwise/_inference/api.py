"""`find_modes` and `compare_densities`: they validate their arguments and join the layers."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from bandwise._analysis.inference_sample import InferenceSample, prepare_sample
from bandwise._api import fit_density, read_dataset
from bandwise._data import DIMENSIONLESS_UNIT, Dataset, to_dataset
from bandwise._data.coordinates import validate_probability
from bandwise._data.dataset import ArrayDataset
from bandwise._data.masked import remove_log_transform
from bandwise._data.row_copy import is_in_memory
from bandwise._density import Density
from bandwise._errors import BandwiseError, Message, format_value
from bandwise._inference.mode_test import run_mode_test
from bandwise._inference.results import DensityComparison, ModeTestResult
from bandwise._inference.two_sample_test import run_two_sample_test
from bandwise._models.atoms import PointMasses
from bandwise._models.known_atoms import DETECT_ATOMS, run_without_known_atoms
from bandwise._summary.dependence import DependenceMode, parse_dependence
from bandwise._summary.statistics import compute_sample_statistics
from bandwise._types import BoundsLike, DataLike, PeriodLike, TransformLike, WeightsLike

WeightsPair = tuple[WeightsLike | None, WeightsLike | None] | list[WeightsLike | None] | str


def find_modes(
    x: DataLike,
    level: float = 0.95,
    *,
    weights: WeightsLike | None = None,
    counts: WeightsLike | None = None,
    bounds: BoundsLike | None = None,
    period: PeriodLike | None = None,
    transform: TransformLike | None = None,
    dependence: DependenceMode = "auto",
) -> ModeTestResult:
    """Find the modes that the data support: a lower confidence bound on their number.

    A further mode is reported only if the valley before it is significant. Rounding, heaps and
    repeats are allowed for, and atoms are reported apart. A variable with a few distinct levels
    has only atoms, as in `fit_density`. The cost is about one sort.

    Args:
        x: The observations of one variable, as in `select`.
        level: The confidence that the density has at least the modes reported.
        weights: As in `select`.
        counts: As in `select`.
        bounds: As in `select`. A mode may lie at a bound.
        period: As in `select`.
        transform: "log" finds the modes of the density of the logarithms. Zeros are an atom.
        dependence: As in `select`, but "auto" also allows for a moderate serial correlation.

    Examples:
        >>> import bandwise as bw
        >>> import numpy as np
        >>> rng = np.random.default_rng(0)
        >>> modes = bw.find_modes(rng.normal(size=500) + 5 * rng.integers(1, 3, 500))
        >>> modes.count, modes.location.round()
        (2, array([ 5., 10.]))
    """
    level, mode = validate_probability("level", level), parse_dependence(dependence)
    dataset = _read_variable("x", x, weights, counts)
    dataset = read_dataset(dataset, None, None, bounds, period, transform)
    prepare = partial(prepare_sample, dependence=mode, name="x", detects_levels=True)
    sample, zeros = run_without_known_atoms(dataset, DETECT_ATOMS, prepare)
    locations = sample.axis.inverse_transform_values(sample.ties.atoms.locations)
    atoms, fraction = PointMasses(locations, sample.ties.atoms.probabilities), 1.0
    if zeros is not None:  # on a log scale
        fraction = zeros.atoms.continuous_mass
        atoms = PointMasses(np.r_[0.0, locations], np.r_[zeros.atoms.mass, atoms.mass * fraction])
    return ModeTestResult(
        level=level,
        n=int((zeros or sample).statistics.n),
        notes=zeros.extend_notes(sample.notes) if zeros else sample.notes,
        _unit=dataset.units[0],
        _axis=sample.axis,
        _estimates=run_mode_test(sample, level),
        _atoms=atoms,
        _continuous_fraction=fraction,
        _fit_density=_defer_fit(dataset, sample, mode),
    )


def compare_densities(
    x: DataLike,
    y: DataLike,
    level: float = 0.95,
    *,
    weights: WeightsPair | None = None,
    counts: WeightsPair | None = None,
    bounds: BoundsLike | None = None,
    period: PeriodLike | None = None,
    transform: TransformLike | None = None,
    dependence: DependenceMode = "auto",
) -> DensityComparison:
    """Test whether two independent samples have one distribution, and find where they differ.

    The test responds to a shift, a change of scale, a new bump, a heavier tail or a changed atom.
    It compares the values as they are recorded. The cost is about one sort of each sample.

    Args:
        x: The first sample, of one variable, as in `select`.
        y: The second sample, of any size.
        level: The confidence that all the intervals reported have the stated sign.
        weights: A pair, for `x` and for `y`, of weights as in `select` or None. A single column
            name applies to both data frames.
        counts: A pair, as for `weights`.
        bounds: As in `select`, for both samples.
        period: As in `select`, for both samples.
        transform: As in `select`. It changes only the plot, since the test uses ranks.
        dependence: As in `find_modes`, for each sample.

    Examples:
        >>> import bandwise as bw
        >>> import numpy as np
        >>> x, y = np.random.default_rng(0).normal(size=(2, 500))
        >>> comparison = bw.compare_densities(x, y + 0.5)
        >>> comparison.pvalue < 0.001, comparison.sign
        (True, array([ 1, -1]))
    """
    level, mode = validate_probability("level", level), parse_dependence(dependence)
    arguments = zip(
        "xy", (x, y), _split_pair("weights", weights), _split_pair("counts", counts), strict=True
    )
    datasets = _share_unit(*(_read_variable(*items) for items in arguments))
    datasets = [read_dataset(each, None, None, bounds, period, transform) for each in datasets]
    if datasets[0].axes[0].log and any(map(_has_zero_minimum, datasets)):
        datasets = [*map(remove_log_transform, datasets)]  # this leaves the ranks as they are
    first, second = samples = [
        prepare_sample(dataset, mode, name) for name, dataset in zip("xy", datasets, strict=True)
    ]
    if first.axis != second.axis:
        raise BandwiseError(f"x and y must have one support; got {first.axis} and {second.axis}.")
    return DensityComparison(
        level=level,
        n=(int(first.statistics.n), int(second.statistics.n)),
        notes=tuple(
            note._replace(message=Message(f"{name}: ", note.message))
            for name, sample in zip("xy", samples, strict=True)
            for note in sample.notes
        ),
        _unit=first.dataset.units[0],
        _axis=first.axis,
        _estimates=run_two_sample_test(first, second, level),
        _fit_densities=(
            _defer_fit(datasets[0], first, mode),
            _defer_fit(datasets[1], second, mode),
        ),
    )


def _read_variable(
    name: str, data: DataLike, weights: WeightsLike | None, counts: WeightsLike | None
) -> Dataset:
    try:
        dataset = to_dataset(data, weights, counts)
    except BandwiseError as error:
        raise BandwiseError(f"{name} is not a valid sample. ", error.message) from None
    if dataset.p != 1:
        raise BandwiseError(
            f"{name} has {dataset.p} variables, but the test is for one variable. Pass one column."
        )
    return dataset


def _has_zero_minimum(dataset: Dataset) -> bool:
    return compute_sample_statistics(remove_log_transform(dataset))[1].low[0] == 0


def _defer_fit(
    dataset: Dataset, sample: InferenceSample, dependence: DependenceMode
) -> Callable[[], Density]:
    """Return a function that fits the density for a plot, from a copy of in-memory rows."""
    if is_in_memory(dataset):
        values, sums = sample.sorted_rows
        if sample.rows and sums is None and not (sample.axis.log or sample.dependence.is_serial):
            # The sorted values are a copy already, and their order has no effect.
            dataset = replace(dataset, values=values[:, None])
            return partial(fit_density, dataset, dependence="independent")
        source = (
            cast(ArrayDataset, remove_log_transform(dataset)) if dataset.axes[0].log else dataset
        )
        rows = source.read_chunk()
        dataset = replace(
            dataset,
            values=rows.values.copy(),
            weights=rows.weights.copy() if rows.has_weights else None,
            counts=rows.counts.copy() if rows.has_counts else None,
        )
    return partial(fit_density, dataset, dependence=dependence)


def _split_pair(name: str, value: Any) -> tuple[Any, Any]:
    if value is None or isinstance(value, str):
        return value, value
    is_sequence = isinstance(value, tuple | list) or getattr(value, "ndim", 0) == 2
    if not is_sequence or len(value) != 2:
        raise BandwiseError(
            f"{name} must be a pair ({name} of x, {name} of y), where either may be None; "
            f"got {format_value(value)}."
        )
    return value[0], value[1]


def _share_unit(x: Dataset, y: Dataset) -> list[Dataset]:
    """Return the datasets in one unit, so that equal values become equal floats."""
    x_unit, y_unit = x.units[0], y.units[0]
    if x_unit == y_unit:
        return [x, y]
    if x_unit.kind != y_unit.kind:
        raise BandwiseError(
            f"x holds {x_unit.kind}s, but y holds {y_unit.kind}s. Convert them to one type."
        )
    if (x_unit.zone is None) != (y_unit.zone is None):
        raise BandwiseError(
            f"x has the time zone {x_unit.zone}, but y has {y_unit.zone}. Give both a time zone, "
            "or neither."
        )
    if DIMENSIONLESS_UNIT in (x_unit, y_unit):
        unit = DIMENSIONLESS_UNIT
    else:
        unit = y_unit if x_unit.seconds > y_unit.seconds else x_unit
    return [replace(x, units=(unit,)), replace(y, units=(unit,))]
