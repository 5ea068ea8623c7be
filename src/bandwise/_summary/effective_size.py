"""The effective sample size that selection, intervals, bands, regions and tests all read."""

from typing import NamedTuple


class EffectiveSampleSize(NamedTuple):
    """The number of independent, equally weighted rows that would give the same variance.

    Each factor is the ratio by which one cause raises the variance of the estimate.
    """

    weighted: float  # Kish's (sum of weights)^2 / (sum of squared weights)
    repeat_factor: float = 1.0  # from duplicate rows
    serial_factor: float = 1.0  # from serial dependence, for the kernel in use
    subsample_factor: float = 1.0  # from estimating on a subsample of the rows
    block_length: int = 1  # rows at least this far apart are nearly independent
    serial_exponent: float = 0.0  # the derivative of log `serial_factor` by log h

    @property
    def inflation(self) -> float:
        """The variance of the estimate, relative to that for `weighted` independent rows.

        The serial factor includes consecutive duplicates, as in a Metropolis chain, so it is not
        multiplied by the repeat factor. Subsampling noise is independent of both, and adds.
        """
        return max(self.repeat_factor, self.serial_factor) + self.subsample_factor - 1

    def rescale_for_factor(self, factor: float) -> "EffectiveSampleSize":
        """Return the size for the bandwidth times `factor`. A wider kernel is more correlated."""
        serial_factor = self.serial_factor * min(factor, self.block_length) ** self.serial_exponent
        return self._replace(serial_factor=min(max(serial_factor, 1.0), self.block_length))

    @property
    def value(self) -> float:
        """The effective number of rows."""
        return max(self.weighted / self.inflation, 1.0)
