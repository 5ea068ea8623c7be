"""The steps from a dataset to a `Density`, for each kind of estimate."""
