"""One variable with the rows at some values marked as missing."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bandwise._data.dataset import ArrayDataset, Chunk, Dataset, S
from bandwise._data.row_copy import is_in_memory
from bandwise._support import Axis
from bandwise._types import Floats, Ints, make_readonly_view


def remove_log_transform(dataset: Dataset) -> Dataset:
    """Return one variable with its values in the data's units. Angles stay wrapped."""
    axis = dataset.axes[0]
    return replace(dataset, support=(replace(axis, log=False),)) if axis.log else dataset


def match_values(values: Floats, targets: Floats) -> Ints:
    """Return the index of the increasing `targets` that each value equals, or -1.

    A value also equals a target that it represents in single precision.
    """
    indices = (targets[:-1] / 2 + targets[1:] / 2).searchsorted(values)
    with np.errstate(over="ignore"):
        single = targets.astype(np.float32).astype(np.float64)
    # A whole number, such as a count of seconds, is not confused with a neighbor.
    single = np.where((targets == np.rint(targets)) | ~(np.abs(single) > 0), targets, single)
    return np.where((values == targets[indices]) | (values == single[indices]), indices, -1)


def mask_values(dataset: Dataset, targets: Floats) -> Dataset:
    """Return `dataset` with NaN in place of `targets`, which are in the data's units."""
    if is_in_memory(dataset):
        values = np.array(dataset.read_values(slice(None)), np.float64)
        axis = replace(dataset.axes[0], log=False)
        values[match_values(axis.transform_values(values[:, 0]), targets) >= 0] = np.nan
        masked: ArrayDataset = replace(dataset, values=values)
        return masked
    return _MaskedDataset(
        names=dataset.names,
        units=dataset.units,
        support=dataset.support,
        source=remove_log_transform(dataset),
        targets=targets,
    )


@dataclass(frozen=True, kw_only=True)
class _MaskedDataset(Dataset):
    source: Dataset
    targets: Floats

    def fold(self, task: Callable[[Chunk], S], merge: Callable[[S, S], S]) -> S:
        source = self.source.with_weight_scale(self.source.weight_scale * self.weight_scale)
        return source.fold(partial(_run_on_masked_chunk, task, self.axes[0], self.targets), merge)


def _run_on_masked_chunk(
    task: Callable[[Chunk], S], axis: Axis, targets: Floats, chunk: Chunk
) -> S:
    values = np.where(match_values(chunk.values, targets) >= 0, np.nan, chunk.values)
    values = axis.transform_values(values) if axis.log else values
    return task(chunk._replace(values=make_readonly_view(values)))
