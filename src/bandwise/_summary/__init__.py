"""Mergeable summaries of a dataset, each computed in one pass over its chunks."""
