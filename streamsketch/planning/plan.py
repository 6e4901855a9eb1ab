"""What a call will do."""

from dataclasses import dataclass

from streamsketch.core.job import Settings
from streamsketch.core.matrix import format_shape
from streamsketch.core.sizes import format_size
from streamsketch.core.summary import Summarized


@dataclass(frozen=True, repr=False)
class Plan(Summarized):
    shape: tuple[int, int]
    rank: int
    passes: int  # if the first error estimate is within `tol`
    peak_memory: int  # bytes, at most, however many passes follow
    memory: int
    settings: Settings
    makes_copy: bool = False  # the data is read once, and the method runs on it in memory

    @property
    def method(self) -> str:
        return self.settings.public_method

    def summary(self) -> tuple[str, dict[str, str]]:
        settings = self.settings
        lines = "whole columns" if settings.transposed else "whole rows"
        facts = {
            "method": self.method + (", on the transpose" if settings.transposed else ""),
            "passes": f"{self.passes}, in {lines if settings.fused and settings.method != 'one-pass' else 'tiles'}",
            "peak memory": f"{format_size(self.peak_memory)} of {format_size(self.memory)}",
        }
        if self.makes_copy:
            facts["passes"] = f"{self.passes}, into memory"
        if settings.method == "glance":
            facts["passes"] += "; the first ends early if a sample is enough"
        if settings.width:
            facts["widths"] = (
                f"sketch_size={settings.sketch_size}, nonzeros={settings.nonzeros}, "
                f"oversample={settings.width - self.rank}, power_iterations={settings.power_iterations}"
                + (", at most" if settings.narrows else "")
            )
        if settings.room == 0:
            facts["factors"] = "the longer one stays on disk"
        return f"Plan for rank {self.rank} of a {format_shape(self.shape)} matrix", facts
