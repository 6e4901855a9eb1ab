"""NumPy's .npy files."""

from numpy.lib import format as npy

from streamsketch.sources.chunked import Layout
from streamsketch.sources.containers import SingleFile
from streamsketch.sources.described import Described
from streamsketch.sources.faults import parsing
from streamsketch.sources.flat import FlatSource
from streamsketch.sources.stores.base import Location


class NpyFile(SingleFile):
    shape: tuple[int, ...]

    def __init__(self, file: Location) -> None:
        super().__init__(file)
        with file.file() as stream, parsing(self.name):
            major, _ = npy.read_magic(stream)
            read_header = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
            self.shape, self._fortran, self.dtype = read_header(stream)
            self._header = file.read(0, stream.tell())

    def source(self, strict: bool) -> Described:
        layout = Layout.contiguous(self.shape, self.dtype, fortran=self._fortran)
        return FlatSource(self.file, self.name, layout, len(self._header), header=self._header)
