"""The methods by name, and what each declares to the planner."""

from collections.abc import Callable
from typing import NamedTuple

from streamsketch.core.job import Job, Phase, Request, Settings
from streamsketch.methods import exact, glance, one_pass, psd, sketched
from streamsketch.methods.solution import Solution


class Needs(NamedTuple):
    phases: Callable[[Request, Settings], list[Phase]]
    least_passes: Callable[[Request, Settings], int]
    usual_passes: Callable[
        [Request, Settings], int
    ]  # if they are allowed, and the first estimate is within `tol`


SOLVERS: dict[str, Callable[[Job, Request, Settings], Solution]] = {
    "sketch": sketched.sketch_svd,
    "glance": glance.glance_svd,
    "sample": sketched.sample_svd,
    "classic": sketched.classic_svd,
    "exact": exact.exact_svd,
    "one-pass": one_pass.one_pass_svd,
}

_SKETCHED = Needs(sketched.phases, sketched.least_passes, sketched.usual_passes)
NEEDS = {
    "sketch": _SKETCHED,
    "glance": Needs(glance.phases, lambda *_: glance.MOST_PASSES, sketched.usual_passes),
    "sample": _SKETCHED,
    "classic": _SKETCHED,
    "exact": Needs(exact.phases, exact.least_passes, exact.least_passes),
    "one-pass": Needs(one_pass.phases, lambda *_: 1, lambda *_: 1),
    "psd": Needs(psd.phases, lambda *_: 1, lambda *_: 2),
}
