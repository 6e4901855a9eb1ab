"""The methods by name, and what each declares to the planner."""

from collections.abc import Callable

from streamsketch.core.job import Job, Phase, Request, Settings
from streamsketch.methods import exact, glance, one_pass, psd, sketched
from streamsketch.methods.solution import Solution

SOLVERS: dict[str, Callable[[Job, Request, Settings], Solution]] = {
    "sketch": sketched.sketch_svd,
    "glance": glance.glance_svd,
    "sample": sketched.sample_svd,
    "classic": sketched.classic_svd,
    "exact": exact.exact_svd,
    "one-pass": one_pass.one_pass_svd,
}

PHASES: dict[str, Callable[[Request, Settings], list[Phase]]] = {
    "sketch": sketched.phases,
    "glance": glance.phases,
    "sample": sketched.phases,
    "classic": sketched.phases,
    "exact": exact.phases,
    "one-pass": one_pass.phases,
    "psd": psd.phases,
}
