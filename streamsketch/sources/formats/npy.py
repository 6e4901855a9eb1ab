"""NumPy's .npy files."""

from contextlib import AbstractContextManager, nullcontext

from numpy.lib import format as npy

from streamsketch.sources.chunked import Layout, damaged
from streamsketch.sources.containers import Container, Node
from streamsketch.sources.described import Described
from streamsketch.sources.flat import FlatSource
from streamsketch.sources.stores.base import Location


class NpyFile(Container, Node):
    shape: tuple[int, ...]

    def __init__(self, file: Location) -> None:
        self._file, self.name = file, file.name
        with file.file() as stream:
            try:
                major, _ = npy.read_magic(stream)
                read_header = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
                self.shape, self._fortran, self.dtype = read_header(stream)
            except ValueError as error:
                raise damaged(self.name, str(error)) from None
            size = stream.tell()
            stream.seek(0)
            self._header = stream.read(size)

    def root(self) -> AbstractContextManager[Node]:
        return nullcontext(self)

    def source(self, strict: bool) -> Described:
        layout = Layout.contiguous(self.shape, self.dtype, fortran=self._fortran)
        return FlatSource(self._file, self.name, layout, len(self._header), header=self._header)
