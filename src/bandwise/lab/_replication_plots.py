"""Figures of a replication."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import numpy as np

from bandwise._errors import BandwiseError, import_extra
from bandwise._types import Floats
from bandwise.theory import Limits

_ISE, _CV, _H0 = r"h_\mathrm{ISE}", r"h_\mathrm{cv}", "h_0"
_U, _V = f"$n^r({_ISE} - {_H0})$", f"$n^r({_CV} - {_ISE})$"
_EXCESS = r"$n\,\{\mathrm{ISE}(h) - \mathrm{ISE}(h_\mathrm{ISE})\}$"
_LIMIT_STYLE = {"color": "black", "linewidth": 1, "linestyle": "--"}
_MAX_SCATTER_POINTS = 2_000


class ReplicationLike(Protocol):
    """The members of `Replication` that the figures read."""

    @property
    def density(self) -> str: ...
    @property
    def title(self) -> str: ...
    @property
    def n(self) -> int: ...
    @property
    def limits(self) -> Limits: ...
    @property
    def u(self) -> Floats: ...
    @property
    def v(self) -> Floats: ...
    @property
    def excess_h0(self) -> Floats: ...
    @property
    def excess_cv(self) -> Floats: ...
    @property
    def statistics(self) -> Mapping[str, tuple[str, str, float, float, float]]: ...


def _create_figure(title: str) -> tuple[Any, Any]:
    pyplot = import_extra("matplotlib.pyplot", "plot")
    figure, axes = pyplot.subplots(1, 3, figsize=(10.5, 3.4), layout="constrained")
    figure.suptitle(f"{title} (dashed: the limit)", parse_math=False)
    return figure, axes


def plot_limit_distributions(run: ReplicationLike) -> Any:
    """The laws of Theorems 2.1 and 2.2, and the joint law of Remark 2.3."""
    limit_law = run.limits
    figure, (marginal_ax, joint_ax, tail_ax) = _create_figure(run.title)
    for values, variance, label in ((run.u, limit_law.var_ise, _U), (run.v, limit_law.var_cv, _V)):
        z = np.linspace(-5, 4, 55) * math.sqrt(variance)
        densities = np.histogram(values, z)[0] / (len(values) * np.diff(z))
        marginal_ax.stairs(densities, z, fill=True, alpha=0.55, label=label)
        marginal_ax.plot(
            z, np.exp(-z * z / variance / 2) / math.sqrt(2 * math.pi * variance), **_LIMIT_STYLE
        )
    marginal_ax.set(title="Theorem 2.1", ylabel="density")
    marginal_ax.legend(frameon=False, loc="upper left", fontsize="small")

    joint_ax.plot(
        run.u[:_MAX_SCATTER_POINTS],
        run.v[:_MAX_SCATTER_POINTS],
        ".",
        markersize=2,
        alpha=0.6,
        color="C4",
    )
    cholesky = np.linalg.cholesky(
        [[limit_law.var_ise, limit_law.covariance], [limit_law.covariance, limit_law.var_cv]]
    )
    angle = np.linspace(0, 2 * math.pi, 100)
    for tail_probability in (0.5, 0.05):
        radius = math.sqrt(-2 * math.log(tail_probability))
        joint_ax.plot(*(radius * cholesky @ [np.cos(angle), np.sin(angle)]), **_LIMIT_STYLE)
    joint_ax.set(title="Remark 2.3: 50% and 95% ellipses", xlabel=_U, ylabel=_V)

    exceedance = np.arange(len(run.u), 0, -1) / len(run.u)
    for values, limit, h in (
        (run.excess_h0, limit_law.excess_h0, _H0),
        (run.excess_cv, limit_law.excess_cv, _CV),
    ):
        tail_ax.semilogy(np.sort(values), exceedance, linewidth=2, label=f"$h = {h}$")
        tail_ax.semilogy(limit.isf(exceedance), exceedance, **_LIMIT_STYLE)
    min_exceedance = max(exceedance[-1], 2e-3)
    tail_ax.set(title="Theorem 2.2", xlabel=_EXCESS, ylabel="share above", ylim=(min_exceedance, 1))
    tail_ax.set_xlim(0, 1.5 * limit_law.excess_cv.isf(min_exceedance))
    tail_ax.legend(frameon=False)
    return figure


def plot_convergence(runs: Iterable[ReplicationLike]) -> Any:
    """A matplotlib figure of replications at several sizes, as they approach their limits.

    Args:
        runs: Results of `replicate` for one density and kernel. Bars are two standard errors.

    Examples:
        >>> from matplotlib import pyplot
        >>> from bandwise import lab
        >>> figure = plot_convergence(lab.replicate("gaussian", n, 50) for n in (1e3, 1e6))
        >>> len(figure.axes)
        3
        >>> pyplot.close(figure)
    """
    runs = sorted(runs, key=lambda run: run.n)
    cases = {f"{run.density}, {run.limits.kernel} kernel" for run in runs}
    if len(cases) != 1:
        raise BandwiseError(
            f"runs covers {sorted(cases)}, but a figure shows one density and kernel. "
            "Pass replications that differ only in n."
        )
    figure, axes = _create_figure(cases.pop())
    excesses = {"h0": f"$h = {_H0}$", "cv": f"$h = {_CV}$", "plugin": "plug-in"}
    panels = {
        "Variance": {"var_ise": _U, "var_cv": _V},
        f"Mean {_EXCESS}": {f"excess_{name}": label for name, label in excesses.items()},
        "Correlation and probability": {
            "correlation": "minus the correlation",
            "p_cv_wins": f"${_CV}$ beats ${_H0}$",
        },
    }
    sizes, statistics = [run.n for run in runs], [run.statistics for run in runs]
    for ax, (title, curves) in zip(axes, panels.items(), strict=True):
        for name in (name for name in curves if name in statistics[0]):
            observed, error, limit = np.abs(
                [run_statistics[name][2:] for run_statistics in statistics]
            ).T
            ax.errorbar(sizes, observed, 2 * error, marker="o", markersize=4, label=curves[name])
            ax.axhline(limit[0], **_LIMIT_STYLE)
        ax.set(title=title, xscale="log", xlabel="n")
        ax.set_ylim(bottom=0)
        ax.legend(fontsize="small", framealpha=0.7, edgecolor="none")
    return figure
