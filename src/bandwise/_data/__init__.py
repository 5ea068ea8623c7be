"""Conversion of any input to validated chunks of floats, with weights, names and units."""

from bandwise._data.conversion import to_dataset, to_point_array
from bandwise._data.dataset import Chunk, Dataset
from bandwise._data.units import DIMENSIONLESS_UNIT, Unit

__all__ = ["DIMENSIONLESS_UNIT", "Chunk", "Dataset", "Unit", "to_dataset", "to_point_array"]
