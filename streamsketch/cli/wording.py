"""Rewrites the library's advice, which names Python arguments, for someone at a terminal."""

import re
from collections.abc import Collection

_PHRASES = {
    "overwrite=True (--overwrite)": "--overwrite",
    "key= (--key on the command line)": "--key",
    "open_matrix(source).select(...)": "--rows or --columns",
    "open_matrix(source).select(columns=...)": "--columns",
    ", with open_matrix(source).weight(columns=factor)": "",
    "out with select.": "out with --rows or --columns.",
    "normalize_rows needs": "--normalize needs",
    "and call client.wait_for_workers(n) first": "first",
    "without compute_u=False": "without --no-u or --no-scores",
    "with out= or .save()": "with --out",
    "to out= or save": "to --out",
    "storage_options": "--storage-option",
    "kernel_matrix(points)": "--kernel",
    "either rank, the number of components, or energy,": "either --rank, the number of components, or --energy,",
}
# `name=value` as a word of its own, so that a path such as runs/seed=1/a.h5 stays as it is.
_ARGUMENT = re.compile(r"""(?<![^\s(])([a-z_]+)=(?:"([^"]*)"|([^\s/]*?))(?=[.,;)]*(?:\s|$))""")
# A bare name that can only be an argument.
_ADVISED = re.compile(
    r"(?<!\S)(?:(?:(?<=[Rr]aise )|(?<=larger ))[a-z]+|oversample|[a-z]+_[a-z]+)\b(?![=/.]\S)"
)


def in_options(message: str, options: Collection[str]) -> str:
    """Spell each argument that ``message`` names as its option, if that is one of ``options``."""

    def spelled(match: re.Match[str]) -> str:
        name, *values = match.groups("") or [match[0]]
        option, value = "--" + name.replace("_", "-"), "".join(values)
        if option not in options:
            return match[0]
        return option if value in ("", "True") else f"{option} {value}"

    for python, shell in _PHRASES.items():
        message = message.replace(python, shell)
    return _ADVISED.sub(spelled, _ARGUMENT.sub(spelled, message))
