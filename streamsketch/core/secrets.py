"""Keeps credentials out of names and error messages."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar
from urllib.parse import unquote

from streamsketch.core.errors import InputError

T = TypeVar("T")

# A password may hold a slash, as AWS secret keys do, but a port followed by a path is not one.
_USER = re.compile(r"(?<=://)(?:[^/@:\s]*:(?!\d+/)[^@\s]*|[^/@\s]*)@")
_QUERY = re.compile(r"\?[^\s'\"]*=[^\s'\"]*")
_PUBLIC_OPTIONS = {"endpoint_url", "region_name", "host"}


def public(text: str) -> str:
    """Remove user names, passwords and signed queries from the URLs in ``text``."""
    return _QUERY.sub("", _USER.sub("", text))


class Guard:
    """Runs requests, and reports their failures without the credentials that they used."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._name = public(url)
        parts = re.split(r"[:@?&]", ":".join(_USER.findall(url) + _QUERY.findall(url)))
        secrets = {*parts, *map(unquote, parts), *_strings(options)}
        secrets |= {piece for secret in secrets for piece in secret.split("/")}
        self._secrets = sorted((secret for secret in secrets if len(secret) > 3), key=len, reverse=True)

    def scrub(self, text: str) -> str:
        text = public(text)
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text

    def run(self, request: Callable[[], T]) -> T:
        try:
            return request()
        except Exception as error:
            reason = self.scrub(f"{type(error).__name__}: {error}")
        # Raised outside the handler, so that the original is not chained to it.
        raise InputError(
            f"{self._name} could not be read ({reason}). Check the address, the network and storage_options."
        )


def _strings(option: Any) -> Iterator[str]:
    if isinstance(option, str):
        yield option
    elif isinstance(option, Mapping):
        yield from _strings([value for name, value in option.items() if name not in _PUBLIC_OPTIONS])
    elif isinstance(option, list | tuple):
        for item in option:
            yield from _strings(item)
