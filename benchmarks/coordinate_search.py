"""Derivative-free fitting of a named tuple of positive constants."""

from markdown_table import print_table

INITIAL_FACTOR = 1.5


def minimize_by_coordinates(compute_loss, parameters, sweep_count):
    """Scale each field in turn while the loss falls. Each sweep halves the step's logarithm."""
    loss = compute_loss(parameters)
    for sweep in range(sweep_count):
        step = INITIAL_FACTOR ** (0.5**sweep)
        for name in parameters._fields:
            for factor in (step, 1 / step):
                while True:
                    candidate = parameters._replace(**{name: getattr(parameters, name) * factor})
                    candidate_loss = compute_loss(candidate)
                    if not candidate_loss < loss * (1 - 1e-4):
                        break
                    parameters, loss = candidate, candidate_loss
    return parameters


def print_parameters(current, fitted):
    """Print the current and the fitted value of each field."""
    print_table(
        ("constant", "current", "fitted"), zip(current._fields, current, fitted, strict=True)
    )
