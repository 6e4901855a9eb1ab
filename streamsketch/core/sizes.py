"""Numbers of bytes, as people write them."""

import math
from numbers import Real

from streamsketch.core.errors import InputError

MiB = 2**20


def parse_size(size: float | str) -> int:
    parsed = float(size) if isinstance(size, Real) else 0.0
    if isinstance(size, str) and any(character.isdigit() for character in size):
        from humanfriendly import InvalidSize
        from humanfriendly import parse_size as parse

        try:
            parsed = parse(size)
        except InvalidSize:
            parsed = 0
    if not 0 < parsed < float("inf"):
        raise InputError(
            f'memory must be a number of bytes or a size such as "512MiB" or "2GB", not {size!r}.'
        )
    return int(parsed)


def format_size(size: float) -> str:
    from humanfriendly import format_size as format_binary

    return str(format_binary(int(size), binary=True))


def quoted_size(size: float) -> str:
    """Return a little more than ``size``, as a user would type it."""
    return f'"{math.ceil(1.02 * size / MiB)}MiB"'
