"""The figures of docs/performance.md."""

from pathlib import Path

from benchmarks import results
from benchmarks.contenders.paper import CURVES, TARGET_ERROR, points
from benchmarks.results import OURS, Jobs

_BLUE, _GREY = "#1f6fb4", "#a9afb6"
# A suite, a part of a job's name, and the title of its panel.
_HEADLINES = (
    ("headline", "Zarr, rank 40, 1 GiB, error", "Dense, 30000 x 15000, Zarr, rank 40"),
    ("huge", "", "Dense, 32 GB, HDF5, cold cache, rank 40"),
    ("real-data", "XLM-R", "XLM-R embeddings, 250002 x 768, rank 50"),
    ("user-files", "x 2000 genes", "Sparse, 100000 cells x 2000 genes, PCA"),
    ("user-files", "20000 genes", "Sparse, 100000 cells x 20000 genes, PCA"),
    ("user-files", "NetCDF", "Climate field, 50 NetCDF files, 20 modes"),
)


def headline(suites: dict[str, Jobs], path: Path) -> None:
    """Draw streamsketch beside every peer, with a panel for each of the main jobs."""
    panels = {
        title: [rows[OURS], *results.peers(rows)]
        for suite, part, title in _HEADLINES
        for name, rows in suites.get(suite, {}).items()
        if part in name and "seconds" in rows[OURS]
    }
    if not panels:
        return
    pairs = [list(panels.values())[start : start + 2] for start in range(0, len(panels), 2)]
    heights = [max(map(len, pair)) for pair in pairs]
    figure = _figure(11, 0.5 + sum(0.45 + 0.3 * height for height in heights))
    cells = figure.add_gridspec(len(pairs), 2, height_ratios=heights, hspace=0.1)
    for i, (title, rows) in enumerate(panels.items()):
        axes, seconds = figure.add_subplot(cells[i]), [row["seconds"] for row in rows]
        bars = axes.barh([row["label"] for row in rows], seconds, color=[_BLUE] + [_GREY] * (len(rows) - 1))
        axes.bar_label(bars, list(map(_caption, rows)), padding=4, fontsize=9)
        axes.set(xlim=(0, 1.55 * max(seconds)), ylim=(heights[i // 2] - 0.5, -0.5), xticks=[], frame_on=False)
        axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
        axes.tick_params(length=0, labelsize=9)
    figure.supxlabel("Time and peak memory. Shorter is faster; each panel has its own scale.", fontsize=9)
    figure.savefig(path, bbox_inches="tight")


def error_against_time(jobs: Jobs, path: Path) -> None:
    if not jobs:
        return
    figure = _figure(4.5 * len(jobs), 3.4)
    for axes, (job, rows) in zip(figure.subplots(1, len(jobs), squeeze=False)[0], jobs.items(), strict=True):
        for curve in CURVES:
            line = points(rows, curve)
            axes.semilogy([p["seconds"] for p in line], [p["error"] for p in line], "o-", label=curve)
        axes.axhline(TARGET_ERROR, color="grey", linestyle=":")
        axes.set(title=job, xlabel="seconds", ylabel="‖A − QQᵀA‖₂ / σₖ₊₁ − 1", xlim=0)
        axes.legend()
    figure.savefig(path, bbox_inches="tight")


def grid(comparisons: dict[str, tuple[dict, dict, dict]], path: Path) -> None:
    if not comparisons:
        return
    figure = _figure(10, 1 + 0.28 * len(comparisons))
    axes = figure.subplots()
    for i, (label, marker) in enumerate([("streamsketch", "o"), ("floor", "|"), ("best peer", "s")]):
        seconds = [rows[i].get("seconds", float("nan")) for rows in comparisons.values()]
        axes.semilogx(seconds, list(comparisons), marker, label=label, markeredgewidth=2)
    axes.set(xlabel="seconds")
    axes.invert_yaxis()
    axes.tick_params(axis="y", labelsize=8)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper right", ncols=3)
    figure.savefig(path, bbox_inches="tight")


def _caption(row: dict) -> str:
    caveat = f", error {row['error']:.0e}" if "error" in row.get("missed", ()) else ""
    return f"{row['seconds']:.3g} s, {row['peak_mib']} MiB{caveat}"


def _figure(width: float, height: float):
    from matplotlib.figure import Figure

    return Figure((width, height), dpi=110, layout="constrained")
