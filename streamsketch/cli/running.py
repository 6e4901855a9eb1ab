"""Calls a public function, on a cluster if one is asked for, and reports what it returned."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import click

from streamsketch.cli.options import take
from streamsketch.cli.terminal import note, show, show_json
from streamsketch.cli.wording import in_options
from streamsketch.core.errors import InputError, require
from streamsketch.core.matrix import Matrix
from streamsketch.engine.options import default_threads, whole_number

LOOPBACK = "127.0.0.1"
# A terminal sends Ctrl-C to the workers too. They wait to be stopped, rather than each print a traceback.
_IGNORE_CTRL_C = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"


def call(function: Callable[..., Any], given: Mapping[str, Any], *arguments: Any) -> Any:
    options = take(dict(given), *given)
    options.pop("as_json")
    with _client(options) as client:
        return function(*arguments, client=client, **options)


def report(
    given: Mapping[str, Any],
    matrix: Matrix | None,
    summary: tuple[str, Mapping[str, object]],
    facts: Mapping[str, object],
) -> None:
    """Print ``summary``, or ``facts`` as JSON, with where the data came from and where the result went."""
    title, lines = summary
    name, out = matrix and matrix.source.name, given.get("out")
    if given["as_json"]:
        show_json({**facts, "input": name, "out": out})
    else:
        if "absent chunks" in lines:
            lines = {**lines, "absent chunks": in_options(str(lines["absent chunks"]), ["--strict"])}
        show(title, {"input": name, **lines, **({"saved to": out} if out else {})})


@contextmanager
def _client(options: dict[str, Any]) -> Iterator[Any]:
    address, workers = options.pop("scheduler", None), options.pop("workers", None)
    if address is None and workers is None:
        yield None
        return
    if address is not None and workers is not None:
        raise click.UsageError("Give either --scheduler or --workers.")
    distributed = require("distributed", "cluster", "A cluster")
    with ExitStack() as stack:
        if workers is not None:
            address = stack.enter_context(_local_cluster(distributed, workers, options))
        try:
            client = distributed.Client(address)
        except (OSError, ValueError) as error:
            raise InputError(
                f"No dask scheduler answers at {address} ({error}). Give the address that `dask scheduler` prints."
            ) from error
        stack.callback(client.close)
        yield client


@contextmanager
def _local_cluster(distributed: Any, workers: int, options: Mapping[str, Any]) -> Iterator[Any]:
    threads = whole_number("threads", options.get("threads", max(1, default_threads() // workers)))
    environment = dict(os.environ)
    try:
        with distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=threads,
            # Dask would pause workers that stay within a budget above its own share of the machine.
            memory_limit=None if "memory" in options else "auto",
            host=LOOPBACK,
            dashboard_address=f"{LOOPBACK}:0",
            worker_dashboard_address=f"{LOOPBACK}:0",
            preload=[_IGNORE_CTRL_C],
            silence_logs=logging.CRITICAL,
        ) as cluster:
            note(f"Dashboard: {cluster.dashboard_link}")
            yield cluster
    finally:  # dask leaves its workers' OPENBLAS_NUM_THREADS=1 and the like behind
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
