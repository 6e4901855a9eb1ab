"""The command line: options become arguments of the public functions, and results become text."""

import signal
from collections.abc import Sequence

import click

from streamsketch.cli import decompositions, demo, info, models, sampling
from streamsketch.cli.terminal import Program

program = Program(
    "streamsketch",
    [
        decompositions.svd,
        decompositions.pca,
        decompositions.nystrom,
        info.info,
        models.transform,
        models.reconstruct,
        models.plot,
        sampling.sample,
        sampling.norm,
        sampling.max_cut,
        demo.demo,
    ],
    help="SVD, PCA and low-rank approximation of matrices larger than RAM. Try: streamsketch demo",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
click.version_option(package_name="streamsketch")(program)


def main(arguments: Sequence[str] | None = None) -> None:
    # A batch system's SIGTERM should remove scratch files and stop workers, as Ctrl-C does.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        program.main(arguments, "streamsketch", windows_expand_args=False)
    finally:
        signal.signal(signal.SIGTERM, previous)
