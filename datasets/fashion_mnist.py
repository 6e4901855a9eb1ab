"""Zalando Research's Fashion-MNIST (MIT licence): 70000 images of 28 x 28 bytes, one in each row."""

import gzip
from pathlib import Path

import click
import numpy as np

from datasets.writing import target_argument, write

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
FILES = ("train-images-idx3-ubyte.gz", "t10k-images-idx3-ubyte.gz")
HEADER_BYTES = 16


def load(folder: Path = DEBIAN_FOLDER) -> np.ndarray:
    """Return the training images, then the test images."""
    for name in FILES:
        if not (folder / name).is_file():
            raise click.UsageError(
                f"{folder} has no {name}. Run `apt install dataset-fashion-mnist`, or download the images "
                "from https://github.com/zalandoresearch/fashion-mnist and pass --folder."
            )
    parts = [gzip.decompress((folder / name).read_bytes())[HEADER_BYTES:] for name in FILES]
    return np.frombuffer(b"".join(parts), np.uint8).reshape(-1, 28 * 28)


@click.command(help=__doc__, context_settings={"show_default": True})
@target_argument
@click.option("--folder", type=click.Path(path_type=Path), default=DEBIAN_FOLDER, help="Holds the .gz files.")
def main(target, folder):
    images = load(folder)
    write(images, target, (10000, images.shape[1]) if target.suffix == ".zarr" else None)


if __name__ == "__main__":
    main()
