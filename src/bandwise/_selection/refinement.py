"""Grid refinement: repeat a selection until the grid resolves its result."""

from collections.abc import Callable
from typing import TypeVar

Resolution = TypeVar("Resolution")
Attempt = TypeVar("Attempt")


def refine_until_resolved(
    resolution: Resolution,
    solve: Callable[[Resolution], Attempt],
    propose_resolution: Callable[[Resolution, Attempt], Resolution | None],
    max_attempts: int,
) -> Attempt:
    """Return the first attempt that needs no other resolution, or else the last one.

    Args:
        resolution: The description of the first grid.
        solve: Bins the data at a resolution and runs the selector.
        propose_resolution: Returns the next resolution, or None if the attempt is resolved.
        max_attempts: The maximum number of calls to `solve`.
    """
    attempt = solve(resolution)
    for _ in range(max_attempts - 1):
        proposal = propose_resolution(resolution, attempt)
        if proposal is None:
            break
        resolution, attempt = proposal, solve(proposal)
    return attempt
