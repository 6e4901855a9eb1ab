"""CRC-32, at the speed of memory."""

import numpy as np
from deflate import crc32

from streamsketch.linalg.arrays import Array


def checksum(values: Array) -> int:
    return int(crc32(np.ascontiguousarray(values).ravel().view(np.uint8).data))
