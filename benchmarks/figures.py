"""Draw the pictures in docs/figures: python benchmarks/figures.py [DATA_DIRECTORY].

adaptive.png needs a directory with planets.csv and taxis.csv from seaborn-data, and apipop.csv from
the R package survey. Those files are not part of this repository.
"""

import argparse
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import gaussian_kde
from statsmodels.nonparametric.kernel_density import KDEMultivariate

import bandwise as bw

ROOT = Path(__file__).parents[1]
SPECIES_COLORS = {"Adelie": "#e07b00", "Chinstrap": "#9b4fc4", "Gentoo": "#0f8587"}
LINE_COLOR = "#1f5fa8"


def plot_penguins(penguins):
    figure = Figure(figsize=(12, 3.9), layout="constrained")
    density_ax, criterion_ax, region_ax = figure.subplots(1, 3, width_ratios=(5, 3.4, 4))

    density = bw.kde(penguins["flipper_len"])
    density.plot(density_ax, band=True, interval=True, color=LINE_COLOR)
    density_ax.set(title="The estimate", xlabel="flipper length (mm)")
    density_ax.set_ylim(top=1.05 * density_ax.get_ylim()[1])

    density.bandwidth.plot(criterion_ax, color=LINE_COLOR)
    criterion_ax.set(title="How sure its bandwidth is", xlabel="bandwidth (mm)", yticks=[])

    for species, rows in penguins.groupby("species"):
        joint = bw.kde(rows[["bill_len", "flipper_len"]])
        joint.plot(region_ax, shares=0.9, label=species, color=SPECIES_COLORS[species])
    region_ax.set(
        title="Where the next penguin will be",
        xlabel="bill length (mm)",
        ylabel="flipper length (mm)",
    )
    figure.savefig(ROOT / "docs" / "figures" / "penguins.png", dpi=130)


def plot_groups(penguins):
    results = bw.group_by(penguins["body_mass"], penguins["species"]).fit_density()
    figure = Figure(figsize=(12, 3.5), layout="constrained")
    for ax, kind in zip(figure.subplots(1, 3), ["overlay", "ridge", "violin"], strict=True):
        results.plot(ax, kind=kind)
    figure.savefig(ROOT / "docs" / "figures" / "groups.png", dpi=110)


def plot_peer_defaults(penguins):
    peers = [
        ("bill_len", "scipy's default", lambda x: gaussian_kde(x).covariance[0, 0] ** 0.5),
        ("flipper_len", "statsmodels' cv_ls", lambda x: KDEMultivariate(x, "c", "cv_ls").bw[0]),
    ]
    figure = Figure(figsize=(9.5, 3.4), layout="constrained")
    for ax, (column, name, peer) in zip(figure.subplots(1, 2), peers, strict=True):
        x = penguins[column].dropna().to_numpy(float)
        density, h = bw.kde(x), abs(float(peer(x)))
        t = np.union1d(density.grid(4096).points, x)
        ax.plot(t, bw.kde(x, h).pdf(t), color="#d1495b", lw=1, label=f"{name}, h = {h:.3g}")
        ax.plot(
            t,
            density.pdf(t),
            color=LINE_COLOR,
            lw=2,
            label=f"bandwise, h = {density.bandwidth.h:.3g}",
        )
        ax.set(xlabel=column, yticks=[], ylim=(0, 1.7 * density.pdf(t).max()))
        ax.legend(loc="upper right", framealpha=1)
    figure.savefig(ROOT / "docs" / "figures" / "defaults.png", dpi=110)


def plot_adaptive(penguins, data_directory):
    def read_column(file_name, column):
        return pd.read_csv(data_directory / file_name)[column].dropna()

    panels = [
        (read_column("planets.csv", "orbital_period"), "orbital period of exoplanets (days)", None),
        (read_column("apipop.csv", "meals"), "pupils with subsidized meals (%)", (-10, 110)),
        (read_column("taxis.csv", "fare"), "taxi fare (dollars)", (-3, 60)),
        (penguins["flipper_len"].dropna(), "flipper length of penguins (mm)", (163, 242)),
    ]
    figure = Figure(figsize=(12, 5), layout="constrained")
    for axes, (x, label, limits) in zip(figure.subplots(2, 4).T, panels, strict=True):
        is_log = limits is None
        t = np.geomspace(0.1, 1e5, 20_000) if is_log else np.linspace(*limits, 2000)
        jacobian = t if is_log else 1.0  # on a log axis, area shows probability
        adaptive, kernel = bw.fit_density(x), bw.kde(x, atoms=False)
        top = 1.25 * (adaptive.pdf(t) * jacobian).max()
        for ax, density, color in zip(
            axes, (adaptive, kernel), (LINE_COLOR, "#d1495b"), strict=True
        ):
            ax.fill_between(t, density.pdf(t) * jacobian, color=color, alpha=0.2, lw=0)
            ax.plot(t, density.pdf(t) * jacobian, color=color, lw=1.2)
            ax.set(xscale="log" if is_log else "linear", xlim=t[[0, -1]], ylim=(0, top), yticks=[])
        for location, mass in zip(*adaptive.atoms, strict=True):
            axes[0].plot([location] * 2, [0, top / 2], "o-", color=LINE_COLOR, markevery=[1], ms=4)
            axes[0].annotate(f"{mass:.1%}", (location, 0.54 * top), ha="center", fontsize=9)
        axes[1].set_xlabel(label)
    figure.axes[0].set_ylabel("fit_density", color=LINE_COLOR, fontsize=12)
    figure.axes[4].set_ylabel("one bandwidth", color="#d1495b", fontsize=12)
    figure.savefig(ROOT / "docs" / "figures" / "adaptive.png", dpi=110)


def read_speed_table():
    """Return the job, peer and speed in each row of the first table of the performance page."""
    page = (ROOT / "docs" / "performance.md").read_text(encoding="utf-8").replace("`", "")
    table = page[page.index("| job |") :].split("\n\n")[0]
    rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()[2:])
    return [(job, peer, float(speed.replace(",", ""))) for job, _, peer, speed in rows]


def plot_speeds():
    jobs, peers, speeds = zip(*read_speed_table(), strict=True)
    figure = Figure(figsize=(9.5, 0.3 * len(jobs) + 0.7), layout="constrained")
    ax, speeds = figure.subplots(), np.array(speeds)
    colors = np.where(speeds >= 1, LINE_COLOR, "#d1495b")
    ax.barh(jobs, speeds - 1, left=1, height=0.7, color=colors)
    for row, (peer, speed) in enumerate(zip(peers, speeds, strict=True)):
        label = f"{speed:,g}\N{MULTIPLICATION SIGN}  {peer}"
        ax.annotate(label, (max(speed, 1), row), (4, 0), textcoords="offset points", va="center")
    ax.axvline(1, color="black", lw=0.8)
    ax.set(xscale="log", xlim=(0.3, 60 * speeds.max()), ylim=(len(jobs) - 0.4, -0.6))
    ax.set_xlabel("speed: the peer's time over that of bandwise")
    ax.xaxis.set_major_formatter("{x:,g}")
    ax.tick_params(axis="y", length=0)
    figure.savefig(ROOT / "docs" / "figures" / "speed.png", dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", nargs="?", type=Path)
    data_directory = parser.parse_args().data_directory
    penguins = pd.read_csv(ROOT / "examples" / "penguins.csv")
    matplotlib.rc("axes.spines", top=False, right=False)
    matplotlib.rc("axes", titlelocation="left", titlesize=11)
    plot_penguins(penguins)
    plot_peer_defaults(penguins)
    plot_groups(penguins)
    plot_speeds()
    if data_directory:
        plot_adaptive(penguins, data_directory)


if __name__ == "__main__":
    main()
