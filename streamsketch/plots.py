"""Draws a decomposition from its arrays."""

import io
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from streamsketch.core.errors import require
from streamsketch.core.labels import Side
from streamsketch.core.summary import printable
from streamsketch.linalg.arrays import Array

require("matplotlib", "plot", "Plotting")

from matplotlib.figure import Figure  # noqa: E402
from matplotlib.ticker import MaxNLocator, PercentFormatter  # noqa: E402

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MODES = 3  # components that are drawn
MOST_POINTS = 5000  # in a scatter plot or along a line
MOST_PIXELS = 600  # along a side of a map
SERIES_ROWS = 200  # up to here, scores are drawn in the order of their rows


@dataclass(frozen=True)
class Picture:
    title: str
    values: Array
    errors: Array  # relative, of each value
    shares: Array  # of the squared norm, or of the trace, that each value holds
    left: Any  # (m, k), perhaps on disk, or None
    right: Any  # (k, n), perhaps on disk
    columns: Side
    is_psd: bool = False


class ShownFigure(Figure):
    """A figure that a notebook shows once, and that pyplot neither tracks nor needs a screen for."""

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        self.savefig(png, format="png", dpi=80)
        return png.getvalue()


def draw(picture: Picture) -> Figure:
    figure = ShownFigure(figsize=(11, 6.2), layout="constrained")
    figure.suptitle(f"{picture.title}, rank {len(picture.values)}", parse_math=False)
    upper, lower = np.ravel(figure.subfigures(2, 1, squeeze=False))
    has_scores = picture.left is not None and not picture.is_psd  # eigenvectors are both factors
    spectrum, errors, shares, *scores = upper.subplots(1, 3 + has_scores)
    _spectrum(spectrum, picture)
    _errors(errors, picture)
    _shares(shares, picture)
    for axes in (spectrum, errors, shares):
        axes.set(xlabel="component", xlim=(0.5, len(picture.values) + 0.5))
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    if has_scores:
        _scores(scores[0], picture.left)
    modes = min(MODES, len(picture.values))
    for mode, axes in enumerate(lower.subplots(1, modes, squeeze=False)[0]):
        values = np.asarray(picture.right[mode])
        axes.set_title(f"Component {mode + 1} ({picture.shares[mode]:.1%}){_part(values)}", fontsize="medium")
        _component(axes, values.real, picture.columns)
    return figure


def _spectrum(axes: "Axes", picture: Picture) -> None:
    values = picture.values.astype(np.float64)
    numbers, spread = np.arange(1, len(values) + 1), values * np.minimum(picture.errors, 1)
    axes.errorbar(numbers, values, spread, fmt=".-", ecolor="tab:red", linewidth=1)
    if values[-1] > 0 and values[0] > 10 * values[-1]:
        axes.set_yscale("log")
    else:
        axes.set_ylim(0, 1.05 * (values + spread).max() or 1)
    axes.set_title("Eigenvalues" if picture.is_psd else "Singular values", fontsize="medium")


def _errors(axes: "Axes", picture: Picture) -> None:
    """Error bars are usually too short to see, so the estimates get axes of their own."""
    (known,) = np.nonzero(np.isfinite(picture.errors) & (picture.errors > 0))
    axes.plot(known + 1, picture.errors[known], ".-", color="tab:red", linewidth=1)
    if len(known):
        decades = np.log10(picture.errors[known])
        axes.set(
            yscale="log", ylim=10.0 ** np.array([np.floor(decades.min() - 0.1), np.ceil(decades.max() + 0.1)])
        )
    axes.set_title("Estimated relative error", fontsize="medium")


def _shares(axes: "Axes", picture: Picture) -> None:
    axes.plot(np.arange(1, len(picture.shares) + 1), np.cumsum(picture.shares), ".-", linewidth=1)
    axes.set_ylim(0, 1.04)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    whole = "trace" if picture.is_psd else "variance" if picture.title == "PCA" else "squared norm"
    axes.set_title(f"Cumulative {whole}", fontsize="medium")


def _scores(axes: "Axes", left: Any) -> None:
    rows, rank = left.shape
    step = math.ceil(rows / MOST_POINTS)
    scores = np.asarray(left[::step, : min(rank, 2)])
    if rank > 1 and rows > SERIES_ROWS:
        size = np.clip(4000 / len(scores), 2, 12)
        axes.scatter(scores[:, 0].real, scores[:, 1].real, s=size, alpha=0.5, linewidths=0, rasterized=True)
        axes.set(xlabel="component 1", ylabel="component 2")
        axes.locator_params(nbins=4)
    else:
        axes.plot(np.arange(0, rows, step), scores.real, linewidth=1)
        axes.legend(["1", "2"][:rank], ncols=2, fontsize="small", handlelength=1, columnspacing=1)
        axes.set_xlabel("row")
    thinned = f", 1 row in {step}" if step > 1 else ""
    axes.set_title(f"Scores{thinned}{_part(scores)}", fontsize="medium")


def _component(axes: "Axes", values: Array, side: Side) -> None:
    field = side.unflatten(values)
    long = [axis for axis, length in enumerate(field.shape) if length > 1]
    if len(long) < 2:
        _line(axes, field.ravel(), side, long[0] if long else 0)
        return
    # The two longest axes make the picture. Of the others, such as colour or depth, it shows one slice.
    vertical, horizontal = sorted(sorted(long, key=field.shape.__getitem__)[-2:])
    planes = np.moveaxis(field, (vertical, horizontal), (-2, -1))
    weights = np.nansum(planes**2, axis=(-2, -1))
    index = np.unravel_index(weights.argmax(), weights.shape)
    others = [axis for axis in range(field.ndim) if axis not in (vertical, horizontal)]
    if at := [
        f"index {i} of {_name(side, axis)}" for axis, i in zip(others, index, strict=True) if axis in long
    ]:
        axes.set_title(f"{axes.get_title()}\n{', '.join(at)}", fontsize="medium", parse_math=False)
    if _name(side, vertical).lower().startswith("lon"):
        _map(axes, planes[index].T, side, horizontal, vertical)
    else:
        _map(axes, planes[index], side, vertical, horizontal)


def _line(axes: "Axes", values: Array, side: Side, axis: int) -> None:
    positions = _positions(side, axis)
    positions = np.arange(len(values)) if positions is None else positions
    if len(values) > MOST_POINTS:  # an envelope, since thinning would lose the peaks
        starts = np.arange(0, len(values), math.ceil(len(values) / MOST_POINTS))
        extremes = [extreme.reduceat(values, starts) for extreme in (np.fmin, np.fmax)]
        positions, values = np.repeat(positions[starts], 2), np.column_stack(extremes).ravel()
    axes.axhline(0, color="0.8", linewidth=0.8)
    if side.kept is None and np.isfinite(values).all():
        axes.plot(positions, values, linewidth=1, marker="." if len(values) < 50 else "")
    else:  # a line would not show a value between two gaps
        axes.plot(positions, values, ".", markersize=3)
    axes.set_xlabel(_name(side, axis) if side.dims else "column", parse_math=False)


def _map(axes: "Axes", plane: Array, side: Side, vertical: int, horizontal: int) -> None:
    shown = np.isfinite(plane)
    rows, columns = (_span(np.asarray(shown.any(axis=axis))) for axis in (1, 0))
    limit = float(np.abs(plane[shown]).max()) or 1.0
    style: dict[str, Any] = {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit, "rasterized": True}
    y, x = _positions(side, vertical), _positions(side, horizontal)
    if y is None and x is None:
        axes.set_aspect("equal" if 0.2 < plane.shape[0] / plane.shape[1] < 5 else "auto")
    if y is None:
        axes.invert_yaxis()  # an image has its first row on top
    y = np.arange(plane.shape[0]) if y is None else y
    x = np.arange(plane.shape[1]) if x is None else x
    mesh = axes.pcolormesh(x[columns], y[rows], plane[rows, columns], shading="nearest", **style)
    axes.set_facecolor("0.6")  # where values are missing
    axes.figure.colorbar(mesh, ax=axes, shrink=0.8)
    if side.dims:
        axes.set_xlabel(_name(side, horizontal), parse_math=False)
        axes.set_ylabel(_name(side, vertical), parse_math=False)


def _span(shown: Array) -> slice:
    """Return the positions from the first that is shown to the last, thinned to fit."""
    start, stop = int(shown.argmax()), len(shown) - int(shown[::-1].argmax())
    if stop - start == 1:  # a cell takes its size from its neighbours
        start, stop = max(start - 1, 0), stop + 1
    return slice(start, stop, math.ceil((stop - start) / MOST_PIXELS))


def _positions(side: Side, axis: int) -> Array | None:
    """Return an axis's coordinate, if it has one that only rises or only falls."""
    coordinate = side.coords.get(side.dims[axis]) if side.dims else None
    if coordinate is None or coordinate.values.dtype.kind not in "iuf" or coordinate.values.ndim != 1:
        return None
    values = coordinate.values.astype(np.float64)
    return values if (np.diff(values) > 0).all() or (np.diff(values) < 0).all() else None


def _name(side: Side, axis: int) -> str:
    return printable(side.dims[axis]) if side.dims else f"axis {axis + 1}"


def _part(values: Array) -> str:
    return ", real part" if np.iscomplexobj(values) else ""
