"""The figures of docs/performance.md."""

from pathlib import Path

TARGET_ERROR = 0.1


def error_against_time(jobs: dict[str, dict[str, list[dict]]], path: Path) -> None:
    if not jobs:
        return
    figure = _figure(4.5 * len(jobs), 3.4)
    for axes, (job, curves) in zip(
        figure.subplots(1, len(jobs), squeeze=False)[0], jobs.items(), strict=True
    ):
        for curve, points in curves.items():
            axes.semilogy([p["seconds"] for p in points], [p["error"] for p in points], "o-", label=curve)
        axes.axhline(TARGET_ERROR, color="grey", linestyle=":")
        axes.set(title=job, xlabel="seconds", ylabel="‖A − QQᵀA‖₂ / σₖ₊₁ − 1", xlim=0)
        axes.legend()
    figure.savefig(path)


def grid(comparisons: dict[str, tuple[dict, dict, dict]], path: Path) -> None:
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
    figure.savefig(path)


def _figure(width: float, height: float):
    from matplotlib.figure import Figure

    return Figure((width, height), dpi=110, layout="constrained")
