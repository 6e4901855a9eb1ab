"""The options that commands share. One that is left out is not passed on, so the library's default holds."""

import json
from collections.abc import Callable
from typing import Any, TypeAlias, get_args

import click

from streamsketch.api.decompositions import Method
from streamsketch.core.job import Missing

Command: TypeAlias = Callable[..., None]


def together(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def take(given: dict[str, Any], *names: str) -> dict[str, Any]:
    """Remove these options from ``given``, and return those that the user set."""
    return {name: value for name in names if (value := given.pop(name, None)) is not None}


def _row_dims(_: click.Context, __: click.Parameter, text: str | None) -> int | list[str] | None:
    if text is None:
        return None
    return int(text) if text.isdecimal() else text.split(",")


def _storage_options(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any] | None:
    options = {}
    for name, equals, text in (pair.partition("=") for pair in pairs):
        if not (name and equals):  # not repeated in the message, since it may be a secret
            raise click.BadParameter("give NAME=VALUE, such as anon=true.")
        try:
            options[name] = json.loads(text)
        except ValueError:
            options[name] = text
    return options or None


as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else.")
model = click.argument("model")
inputs = click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
overwrite = click.option("--overwrite", is_flag=True, help="Replace an earlier result at --out.")
storage = click.option(
    "--storage-option",
    "storage_options",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_storage_options,
    help="For URLs, such as anon=true. Repeatable.",
)

opening = together(
    click.option("--key", metavar="NAME", help="The array inside a file that holds several."),
    click.option(
        "--row-dims",
        metavar="N|NAMES",
        callback=_row_dims,
        help="The axes that are rows: a count, or names such as time,member. With 0, each file is one row.",
    ),
    click.option("--transpose", is_flag=True, help="Swap rows and columns first, as for genes by cells."),
    click.option("--keep-order", is_flag=True, help="Stack step10 before step2, if they are given so."),
    click.option("--strict", is_flag=True, help="Refuse absent chunks, which otherwise mean the fill value."),
)

selecting = together(
    click.option(
        "--rows",
        metavar="CHOICE",
        multiple=True,
        help="Keep these rows: 0:1000, obs/passed, obs/batch=a,b or time.year=1980:2010. Repeatable.",
    ),
    click.option(
        "--columns",
        metavar="CHOICE",
        multiple=True,
        help="Keep these columns: 0:1000, var/highly_variable or lat=-20:20. Repeatable.",
    ),
)

preprocessing = together(
    click.option("--normalize", type=float, metavar="TOTAL", help="First scale each row to this sum."),
    click.option("--log1p", is_flag=True, help="Then replace each x by log(1 + x)."),
    selecting,
    click.option(
        "--latitude-weights",
        metavar="NAME",
        help="Weight columns by sqrt(cos(latitude)), from this coordinate in degrees.",
    ),
)

groups = click.option(
    "--groups", metavar="NAME", help="Remove each group's own mean, such as time.month or obs/batch."
)

running = together(
    click.option("--memory", metavar="SIZE", help="The budget, such as 2GiB. Per worker on a cluster."),
    click.option("--threads", type=int, metavar="N", help="Threads in all, or for each worker."),
    click.option("--scheduler", metavar="ADDRESS", help="Run on this dask cluster."),
    click.option("--workers", type=click.IntRange(1), metavar="N", help="Start a dask cluster on 127.0.0.1."),
    click.option("--checkpoint", metavar="DIR", help="Save progress here; the same command resumes."),
    click.option("--checkpoint-interval", type=float, metavar="SECONDS", help="The time between saves."),
    click.option("--progress/--no-progress", default=None, help="A bar for each pass, on standard error."),
    storage,
    as_json,
)

seed = click.option("--seed", type=int, metavar="N", help="Of the random numbers.")
passes = click.option("--passes", type=int, metavar="N", help="A hard cap on reads of the data.")
tol = click.option("--tol", type=float, metavar="T", help="The relative error allowed in each value.")

accuracy = together(
    tol,
    passes,
    seed,
    click.option("--sketch-size", type=int, metavar="N", help="Expert: the width of the sketch."),
    click.option("--nonzeros", type=int, metavar="N", help="Expert: entries in each row of the embedding."),
    click.option("--oversample", type=int, metavar="N", help="Expert: vectors beyond the rank."),
    click.option("--power-iterations", type=int, metavar="N", help="Expert: steps on the sketch."),
    click.option("--plan", is_flag=True, help="Show the method, passes and memory, and read no data."),
)

rank_or_energy = together(
    click.option("-k", "--rank", type=int, metavar="K", help="The number of components."),
    click.option("--energy", type=float, metavar="SHARE", help="Or the share of the squared norm to keep."),
    click.option("--method", type=click.Choice(get_args(Method)), help="auto takes the cheapest."),
    click.option("--missing", type=click.Choice(get_args(Missing)), help="What to do about scattered NaN."),
)


def output(*, required: bool = False) -> Callable[[Command], Command]:
    out = click.option("-o", "--out", metavar="PATH", required=required, help="A .zarr or .h5 to write.")
    return together(out, overwrite)
