"""From a path or a URL to a container, by what the file holds and never by its suffix."""

import glob
import itertools
import os
import re
import zlib
from collections.abc import Mapping
from typing import Any

from streamsketch.core.errors import InputError
from streamsketch.sources.containers import Container
from streamsketch.sources.conventions.recognition import recognise
from streamsketch.sources.described import Described
from streamsketch.sources.faults import parsing
from streamsketch.sources.formats.mat import MatFile
from streamsketch.sources.formats.npy import NpyFile
from streamsketch.sources.formats.zarr import ZarrStore
from streamsketch.sources.stores.base import Location
from streamsketch.sources.stores.local import LocalStore

Options = Mapping[str, Any] | None

_HDF5 = b"\x89HDF\r\n\x1a\n"
_HEAD_BYTES = 2**13 + len(_HDF5)


def locate(path: str | os.PathLike[str], options: Options) -> Location:
    text = os.fspath(path).removeprefix("file://")
    if not text:
        raise InputError("The path is empty. Give the path or URL of a matrix.")
    if "://" not in text:
        return LocalStore(os.path.expanduser(text))
    from streamsketch.sources.stores.remote import RemoteStore

    return RemoteStore(text, options)


def expand(path: str | os.PathLike[str], options: Options) -> list[Location] | None:
    """Return what a glob matches, in natural order, or None if ``path`` is not a glob."""
    text, pattern = os.fspath(path), locate(path, options)
    # The question mark of a web address starts its query.
    if not glob.has_magic(text) or os.path.exists(pattern.name) or text.startswith(("http://", "https://")):
        return None
    if matches := pattern.matches():
        return [matches[number] for number in natural_order([match.name for match in matches])]
    raise InputError(f"No file matches {pattern.name}. Check the folder and the pattern.")


def natural_order(names: list[str]) -> list[int]:
    """Order names by their numbers, unless a point in them can be read in two ways, as in 0.5 and 0.25."""
    from natsort import index_natsorted, natsort_keygen, ns

    order: list[int] = index_natsorted(names)
    as_decimals = list(map(natsort_keygen(alg=ns.FLOAT | ns.NOEXP), (names[number] for number in order)))
    if len(set(as_decimals)) == len(names):  # with both 2000.1 and 2000.10, the point is no decimal one
        for place, (earlier, later) in enumerate(itertools.pairwise(as_decimals)):
            if earlier > later and all(re.search(r"\d\.\d", names[n]) for n in order[place : place + 2]):
                raise InputError(
                    f"It is unclear which of {names[order[place]]} and {names[order[place + 1]]} comes first. "
                    "Pass a list of the files in their order (with --keep-order on the command line)."
                )
    return order


def container_at(location: Location) -> Container:
    size = location.file_size()
    if size is None:
        if not any(location.children("")) and all(
            location.get(f) is None for f in ("zarr.json", ".zarray", ".zgroup")
        ):
            raise InputError(f"{location.name} does not exist or is empty. Check the path.")
        return ZarrStore(location)
    head = location.read(0, _HEAD_BYTES) if size else b""
    if head.startswith(b"\x93NUMPY"):
        return NpyFile(location)
    if head.startswith(b"PK\3\4"):
        from streamsketch.sources.stores.zipped import ZipStore

        archive = ZipStore(location)
        if any(name.endswith(".npy") for name in archive.children("")):
            raise InputError(f"{location.name} is a .npz archive. Load it, or unzip it and pass a .npy file.")
        return ZarrStore(archive)
    if _is_hdf5(location, head, size):
        from streamsketch.sources.formats.hdf5 import Hdf5Tree
        from streamsketch.sources.formats.hdf5_files import StoredFile

        return Hdf5Tree(StoredFile(location), matlab=head.startswith(b"MATLAB"))
    if head[:4] in (b"CDF\1", b"CDF\2", b"CDF\5"):
        from streamsketch.sources.formats.netcdf3 import Netcdf3File

        return Netcdf3File(location)
    if head[124:128] in (b"\0\1IM", b"\1\0MI"):
        return MatFile(location)
    if gzipped := head.startswith(b"\x1f\x8b"):
        with parsing(location.name):
            head = zlib.decompressobj(wbits=31).decompress(head, _HEAD_BYTES)
    if b"%matrixmarket" in head[:32].lower():
        from streamsketch.sources.formats.matrix_market import MatrixMarketFile

        return MatrixMarketFile(location, gzipped=gzipped)
    raise _unknown(location.name, head)


def contained_source(container: Container, key: str | None, strict: bool, group: str = "") -> Described:
    with container.root() as root:
        opened = root.find(group) if group else None
        convention = recognise(container, root, keep_axes=bool(opened and opened.shape))
        return convention.source(convention.choose(key, group), strict)


def _is_hdf5(location: Location, head: bytes, size: int) -> bool:
    """HDF5's signature follows a user block of no bytes, or of a power of two from 512 up."""
    starts = [0, *(2**power for power in range(9, (size - 1).bit_length()))]
    return any((head[s:] if s < len(head) else location.read(s, 8)).startswith(_HDF5) for s in starts)


def _unknown(name: str, head: bytes) -> InputError:
    if not head:
        return InputError(f"{name} is an empty file. Copy or write it again.")
    if b"\0" not in head:
        return InputError(
            f"{name} is a text file, such as CSV, which cannot be read in blocks. Convert it first, "
            'for example with np.save("data.npy", np.loadtxt(path, delimiter=",")).'
        )
    return InputError(
        f"{name} is not a Zarr, HDF5, NetCDF, MATLAB, .npy or Matrix Market file. "
        "Convert it to one of these, or pass an iterator of its row blocks."
    )
