"""The density of the logarithms of a model that is not itself on a log scale."""

from dataclasses import replace
from typing import cast

import numpy as np

from bandwise._analysis.evaluation import evaluate_log_pdf
from bandwise._models.protocol import ModeSeeds, MultivariateModel
from bandwise._models.transform import MIN_POSITIVE_FLOAT, CoordinateTransform
from bandwise._types import Floats, Ints


def take_logarithms(model: MultivariateModel, columns: list[int]) -> MultivariateModel:
    """Return the density per log unit in `columns`, for finding regions and their contours only."""
    return cast(MultivariateModel, _LogarithmDensity(model, columns)) if columns else model


class _LogarithmDensity:
    """The members of `MultivariateModel` that `level_sets` and `contours` read."""

    def __init__(self, model: MultivariateModel, columns: list[int]) -> None:
        self._model, self._columns = model, columns
        self.sample, self.effective_size = model.sample, model.effective_size
        axes = enumerate(model.transform.support)
        support = tuple(replace(axis, log=True) if j in columns else axis for j, axis in axes)
        self.transform = CoordinateTransform.from_support(support).remove_logarithms()

    def compute_log_pdf(self, points: Floats) -> Floats:
        values = points.copy()
        with np.errstate(over="ignore"):
            values[:, self._columns] = np.exp(points[:, self._columns])
        return evaluate_log_pdf(self._model, values) + points[:, self._columns].sum(axis=1)

    def compute_holdout_log_pdf(self, indices: Ints) -> Floats:
        logarithms = self._convert_points(self._model.get_sample_points(indices))[:, self._columns]
        return self._model.compute_holdout_log_pdf(indices) + logarithms.sum(axis=1)

    def draw_quasi_random(self, count: int) -> Floats:
        return self._convert_points(self._model.draw_quasi_random(count))

    def get_mode_seeds(self) -> ModeSeeds:
        seeds = self._model.get_mode_seeds()
        return seeds._replace(points=self._convert_points(seeds.points))

    def _convert_points(self, points: Floats) -> Floats:
        """Take logarithms. A value that has none gets the lowest, and so lies in no region."""
        values = self._model.transform.invert_points(points).copy()
        values[:, self._columns] = np.log(np.maximum(values[:, self._columns], MIN_POSITIVE_FLOAT))
        return values
