"""`--region`: prediction regions of two columns, as GeoJSON."""

import json

from bandwise._cli.result import Result
from bandwise._serialization.archive import open_atomic_writer


def write_regions(path: str, results: list[Result], level: float) -> None:
    """Write a FeatureCollection with the region of each result that holds `level` of new rows."""
    features = []
    for result in results:
        properties = {"columns": result.columns, "level": level, "estimator": result.estimator}
        if result.group_column is not None:
            properties |= {"by": result.group_column, "group": result.label or None}
        geometry = result.density.region(level).__geo_interface__
        features.append({"type": "Feature", "properties": properties, "geometry": geometry})
    text = json.dumps({"type": "FeatureCollection", "features": features}, allow_nan=False)
    with open_atomic_writer(path) as file:
        file.write(f"{text}\n".encode())
