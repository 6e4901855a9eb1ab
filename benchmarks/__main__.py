"""Run the named suites, or all of them. `report` in place of a suite rewrites docs/performance.md."""

import time
from pathlib import Path

import click

from benchmarks import report, results
from benchmarks.bench import Bench
from benchmarks.suites import SUITES


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice([*SUITES, "report"]))
@click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    default="data",
    help="Where inputs are built and kept: 30 GB, and 32 GB more for `huge`.",
)
@click.option("--only", default="", help="Run only the jobs whose name contains this text.")
@click.option("--prepare", is_flag=True, help="Build the inputs and tune the peers, but time nothing.")
@click.option("--ours-only", is_flag=True, help="Leave out the peers, and save nothing.")
@click.option(
    "--small", is_flag=True, help="Try it all on small inputs, with results and report under --data."
)
def main(names: tuple[str, ...], data: Path, small: bool, **options) -> None:
    folder = (data / "small" if small else data).resolve()
    saved = folder if small else results.FOLDER
    for name in names or SUITES:
        if name == "report":
            report.write(saved, folder if small else report.DOCS)
            continue
        folder.mkdir(parents=True, exist_ok=True)
        start = time.perf_counter()
        SUITES[name](Bench(name, folder, saved / f"{name}.json", small=small, **options))
        print(f"{name} took {time.perf_counter() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
