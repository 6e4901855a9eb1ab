"""Errors and warnings. A message gives the request, the fact in its way, and something to type."""

import importlib
from types import ModuleType


class StreamsketchError(Exception):
    """Base class of every error that streamsketch raises."""


class InputError(StreamsketchError, ValueError):
    """The data or an argument is wrong."""


class BudgetError(StreamsketchError):
    """The job cannot fit ``memory`` or ``passes``."""


class MissingExtraError(StreamsketchError, ImportError):
    """An optional dependency is not installed."""


class AccuracyWarning(UserWarning):
    """A result's estimated error is above ``tol``."""


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs {module}, which comes with the extra streamsketch[{extra}]. "
            f'In the streamsketch folder, run: pip install ".[{extra}]"'
        ) from error
