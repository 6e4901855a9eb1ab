"""Short descriptions, as text and as HTML."""

import html
from abc import ABC, abstractmethod


class Summarized(ABC):
    @abstractmethod
    def summary(self) -> tuple[str, dict[str, str]]:
        """Return a title and a few labelled facts."""

    def __repr__(self) -> str:
        title, facts = self.summary()
        width = max(map(len, facts))
        return printable(
            "\n".join([title, *(f"  {label:<{width}}  {fact}" for label, fact in facts.items())])
        )

    def _repr_html_(self) -> str:
        title, facts = self.summary()
        rows = "".join(
            f'<tr><th>{html.escape(label)}</th><td style="text-align:left">{html.escape(fact)}</td></tr>'
            for label, fact in facts.items()
        )
        return f"<b>{html.escape(title)}</b><table>{rows}</table>"


def printable(text: str) -> str:
    """Escape control characters, with which a name from a file could drive a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
