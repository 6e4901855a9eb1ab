"""From INPUT and the preprocessing options to a ``Matrix``."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamsketch.cli.options import take
from streamsketch.cli.terminal import note
from streamsketch.core.errors import InputError
from streamsketch.core.labels import Side
from streamsketch.core.matrix import Matrix
from streamsketch.linalg.arrays import Array
from streamsketch.sources.annotations import annotation
from streamsketch.sources.files import natural_order
from streamsketch.sources.opening import open_matrix

_SLICE = re.compile(r"(-?\d+)?:(-?\d+)?(?::(-?0*[1-9]\d*)?)?")


def open_input(given: dict[str, Any]) -> Matrix:
    """Open and preprocess the input, and remove the options that did so from ``given``."""
    paths = list(given.pop("inputs"))
    if not given.pop("keep_order"):
        paths = _in_order(paths)
    whole = matrix = open_matrix(
        paths if len(paths) > 1 else paths[0],
        storage_options=given["storage_options"],
        **take(given, "key", "row_dims", "strict"),
    )
    if given.pop("transpose"):
        whole = matrix = matrix.T
    if choices := given.pop("rows", ()):
        matrix = matrix.select(rows=_chosen(whole, choices, "--rows"))
    if (total := given.pop("normalize", None)) is not None:
        matrix = matrix.normalize_rows(total)  # before columns are chosen, so that all of them count
    if given.pop("log1p", False):
        matrix = matrix.log1p()
    if choices := given.pop("columns", ()):
        matrix = matrix.select(columns=_chosen(whole.T, choices, "--columns"))
    if (name := given.pop("latitude_weights", None)) is not None:
        matrix = matrix.weight(columns=_latitude_weights(matrix, name))
    if (name := given.get("groups")) is not None:
        given["groups"] = _kept(per_row(matrix, name, "--groups"), matrix.row_side)
    return matrix


def per_row(matrix: Matrix, name: str, option: str) -> Array:
    """Return the stored annotation ``name`` for every row, selected or not."""
    values, side = annotation(matrix, name), matrix.row_side
    if not set(values.dims) <= set(side.dims):
        raise InputError(
            f"{option} needs values along {', '.join(side.dims)}, but {name} runs along {', '.join(values.dims)}."
        )
    return side.spread(np.asarray(values), values.dims)


def as_slice(text: str) -> slice | None:
    match = _SLICE.fullmatch(text)
    return match and slice(*(part and int(part) for part in match.groups()))


def _kept(values: Array, side: Side) -> Array:
    return values if side.kept is None else values[side.kept]


def _chosen(matrix: Matrix, choices: Sequence[str], option: str) -> Array:
    """Return the mask of the rows that meet every choice."""
    mask: Array = np.logical_and.reduce([_mask(matrix, choice, option) for choice in choices])
    return mask


def _mask(matrix: Matrix, choice: str, option: str) -> Array:
    if positions := as_slice(choice):
        mask = np.zeros(matrix.shape[0], bool)
        mask[positions] = True
        return mask
    name, equals, wanted = choice.partition("=")
    values = per_row(matrix, name, option)
    if " since " in str(getattr(matrix.row_side.coords.get(name), "attrs", {}).get("units")):
        raise InputError(f"{name} holds dates. Choose by a part of them, such as {name}.year=1980:2010")
    if not equals:
        if values.dtype.kind not in "biu" or not np.isin(values, (0, 1)).all():
            raise InputError(f"{name} is not true or false. Say what to keep: {option} {name}={values[0]}")
        return values.astype(bool)
    if values.dtype.kind in "iuf" and ":" in wanted:
        low, _, high = wanted.partition(":")
        least, most = sorted([_number(low or "-inf", name), _number(high or "inf", name)])
        return (least <= values) & (values <= most)
    return np.asarray(np.logical_or.reduce([_equal(values, label, name) for label in wanted.split(",")]))


def _equal(values: Array, label: str, name: str) -> Array:
    if values.dtype.kind == "b":
        label = label.capitalize()
    mask: Array = (
        values == _number(label, name) if values.dtype.kind in "iuf" else values.astype(str) == label
    )
    if not mask.any():
        known = np.unique(values).astype(str)
        raise InputError(
            f"{name} is never {label!r}. It has: {', '.join(known[:20])}{', ...' * (len(known) > 20)}"
        )
    return mask


def _number(text: str, name: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{name} holds numbers, and {text!r} is not one.") from None


def _latitude_weights(matrix: Matrix, name: str) -> Array:
    degrees = _kept(per_row(matrix.T, name, "--latitude-weights"), matrix.column_side)
    if degrees.dtype.kind not in "iuf" or not (np.abs(degrees) <= 90).all():
        raise InputError(f"{name} is not a latitude: its values must be degrees from -90 to 90.")
    weights: Array = np.sqrt(np.cos(np.deg2rad(degrees.astype(np.float64))))
    return weights


def _in_order(paths: list[str]) -> list[str]:
    """Undo a shell's alphabetical expansion of ``step*``, which puts step10 before step2."""
    # Most locales ignore case and punctuation.
    alphabets = (str, str.casefold, lambda path: re.sub(r"[\W_]", "", path).casefold())
    if not any(paths == sorted(paths, key=key) for key in alphabets):
        return paths
    series: dict[str, list[int]] = {}
    for place, path in enumerate(paths):
        series.setdefault(re.sub(r"\d+", "0", path), []).append(place)
    ordered = paths.copy()
    for places in (places for places in series.values() if len(places) > 1):
        for place, number in zip(places, natural_order([paths[place] for place in places]), strict=True):
            ordered[place] = paths[places[number]]
    if moved := [(due, path) for due, path in zip(ordered, paths, strict=True) if due != path]:
        note(
            "Stacking the files by their numbers, with {} before {}. --keep-order keeps the order given.".format(
                *moved[0]
            )
        )
    return ordered
