"""Raw values at a fixed place in a file: .npy, NetCDF-3 and memory maps."""

from streamsketch.sources.chunked import ChunkedSource, Layout, Locator
from streamsketch.sources.faults import changed, damaged
from streamsketch.sources.fingerprints import digest
from streamsketch.sources.stores.base import Extent, Fetcher, Location


class FlatSource(ChunkedSource):
    """Chunks of whole rows, the first at ``offset`` and the rest ``step`` bytes apart.

    ``header`` is how the file must start for that to hold.
    """

    def __init__(
        self, file: Location, name: str, layout: Layout, offset: int, step: int = 0, header: bytes = b""
    ) -> None:
        super().__init__(file, name, layout, strict=True)
        self._file, self.offset, self._step, self._header = file, offset, step, header
        needed, size = offset + step * (self.shape[0] - 1) + layout.chunk_bytes, file.file_size() or 0
        if size < needed and all(self.shape):
            raise damaged(name, f"it has {size} bytes, and its shape needs {needed}")

    def locator(self, fetcher: Fetcher) -> Locator:
        if self._file.read(0, len(self._header) or 1)[: len(self._header)] != self._header:
            raise changed(self.name)
        size, decoder = self.layout.chunk_bytes, self.layout.decoder
        return lambda chunks: [(Extent("", self.offset + c[0] * self._step, size), decoder) for c in chunks]

    def fingerprint(self) -> str:
        return digest(
            [(self._file.fingerprint(), self.offset, self.shape, self.dtype.str, self.layout.order)]
        )
