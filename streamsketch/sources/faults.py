"""The errors that every format reports in the same words."""

from collections.abc import Iterator
from contextlib import contextmanager

from streamsketch.core.errors import InputError, StreamsketchError


def damaged(name: str, fact: str) -> InputError:
    return InputError(f"{name} is damaged or incomplete: {fact}. Copy or write it again.")


def absent_chunk(name: str, chunk: tuple[int, ...], strict: bool) -> InputError:
    advice = (
        "strict=True refuses that. Leave it out to read such chunks as the fill value"
        if strict
        else "the array has no fill value to stand for it. Copy it again, or set its fill_value"
    )
    return InputError(f"Chunk {chunk} of {name} is absent, and {advice}.")


def changed(name: str) -> InputError:
    return InputError(f"{name} is not the array that was opened: its shape or layout differs. Open it again.")


@contextmanager
def parsing(name: str) -> Iterator[None]:
    """Report whatever a library raises on a file that it cannot parse."""
    try:
        yield
    except (StreamsketchError, MemoryError, ImportError):
        raise
    except Exception as error:
        raise damaged(name, str(error).rstrip(".")) from error
