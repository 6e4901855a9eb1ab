"""``svd``, ``pca``, ``nystrom`` and ``plan``."""

from dataclasses import replace
from typing import Any, Literal, TypeAlias, Unpack

from streamsketch.api.driver import checked_request, plan_for, solve, start
from streamsketch.core.errors import InputError
from streamsketch.core.job import Missing, Request, Treatment
from streamsketch.core.matrix import UNKNOWN
from streamsketch.core.vectors import group_labels
from streamsketch.engine.options import Options
from streamsketch.engine.session import Session
from streamsketch.methods.psd import psd_nystrom
from streamsketch.planning.plan import Plan
from streamsketch.planning.widths import Choices
from streamsketch.results.building import deliver, nystrom_result, pca_result, svd_result
from streamsketch.results.nystrom import NystromResult
from streamsketch.results.pca import PCAResult
from streamsketch.results.svd import SVDResult

Method: TypeAlias = Literal["auto", "sketch", "exact", "sample", "classic"]
TOL = 1e-2


class Tuning(Options, total=False):
    """The shared options, and the expert ones that the planner chooses when they are left out."""

    sketch_size: int | None
    nonzeros: int | None
    oversample: int | None
    power_iterations: int | None


def svd(
    source: Any,
    rank: int | None = None,
    *,
    energy: float | None = None,
    passes: int | None = None,
    tol: float = TOL,
    method: Method = "auto",
    compute_u: bool = True,
    missing: Missing = "error",
    **options: Unpack[Tuning],
) -> SVDResult:
    """Return the leading singular values and vectors of a matrix, without loading it.

    Parameters
    ----------
    source
        A ``Matrix``, or anything that ``open_matrix`` takes.
    rank, energy
        The number of values, or the share of the squared Frobenius norm that they must keep.
    passes
        A hard cap on reads of the data. By default two, and more only while ``tol`` is not met.
    tol
        The relative error allowed in each singular value. A miss raises ``AccuracyWarning``.
    method
        ``"sketch"``, ``"exact"``, ``"sample"``, ``"classic"``, or the cheaper of the first two.
    compute_u
        Whether to return U.
    missing
        For NaN in a column that also has values: ``"error"``, fill with the column's ``"mean"``,
        or ``"drop"`` the column.
    **options
        ``key``, ``memory``, ``threads``, ``client``, ``seed``, ``out``, ``overwrite``,
        ``checkpoint``, ``progress`` and the others in the API page.
    """
    session, choices = _open(source, passes, method, options)
    request = checked_request(session, choices, rank, energy, tol, compute_u, Treatment(missing=missing))
    with session:
        return deliver(session, svd_result(session, solve(session, request, choices)), tol)


def pca(
    source: Any,
    rank: int | None = None,
    *,
    scale: bool = False,
    whiten: bool = False,
    groups: Any = None,
    missing: Missing = "error",
    energy: float | None = None,
    passes: int | None = None,
    tol: float = TOL,
    method: Method = "auto",
    compute_u: bool = True,
    **options: Unpack[Tuning],
) -> PCAResult:
    """Return the principal components of the rows of a matrix. Takes the options of ``svd`` too.

    Parameters
    ----------
    scale
        Divide each column by its standard deviation.
    whiten
        Give each column of the scores unit variance.
    groups
        One label per row. Each group's own mean is removed.
    compute_u
        Whether to return the scores, which may take a pass of their own.
    """
    session, choices = _open(source, passes, method, options)
    labels, codes = (None, None) if groups is None else group_labels(groups, session.matrix.row_side)
    request = checked_request(
        session, choices, rank, energy, tol, compute_u, Treatment(True, scale, codes, missing)
    )
    with session:
        return deliver(session, pca_result(session, solve(session, request, choices), labels, whiten), tol)


def nystrom(
    source: Any, rank: int, *, passes: int | None = None, tol: float = TOL, **options: Unpack[Tuning]
) -> NystromResult:
    """Return the leading eigenpairs of a positive semidefinite matrix.

    ``passes=1`` is the sketch-powered Nyström method itself. By default it makes two passes, and
    more while an eigenvalue's estimated relative error is above ``tol``.
    """
    session, choices = _open(source, passes, "sketch", options)
    request = _psd_request(session, choices, rank, tol)
    with session:
        request, settings = start(session, request, replace(choices, method="psd"))
        return deliver(session, nystrom_result(session, psd_nystrom(session, request, settings)), tol)


def plan(
    source: Any,
    rank: int | None = None,
    *,
    of: Literal["svd", "pca", "nystrom"] | None = None,
    scale: bool = False,
    whiten: bool = False,
    groups: Any = None,
    missing: Missing = "error",
    energy: float | None = None,
    passes: int | None = None,
    tol: float = TOL,
    method: Method = "auto",
    compute_u: bool = True,
    **options: Unpack[Tuning],
) -> Plan:
    """Return what the function that ``of`` names would do with these arguments. Reads no data.

    By default that is ``svd``, or ``pca`` given ``scale``, ``whiten`` or ``groups``.
    """
    needs_pca = scale or whiten or groups is not None
    of = of or ("pca" if needs_pca else "svd")
    session, choices = _open(source, passes, method, options)
    if session.single_pass:
        raise InputError(
            "Planning would consume an iterator's first block. Pass a function that returns the iterator."
        )
    if of == "nystrom":
        return plan_for(session, _psd_request(session, choices, rank, tol), replace(choices, method="psd"))
    if of != "pca" and (of != "svd" or needs_pca):
        raise InputError('of must be "svd", "pca" or "nystrom"; scale, whiten and groups need of="pca".')
    codes = None if groups is None else group_labels(groups, session.matrix.row_side)[1]
    treatment = Treatment(of == "pca", scale, codes, missing)
    return plan_for(
        session, checked_request(session, choices, rank, energy, tol, compute_u, treatment), choices
    )


def _open(source: Any, passes: int | None, method: str, options: Tuning) -> tuple[Session, Choices]:
    choices = Choices.checked(
        method,
        options.pop("sketch_size", None),
        options.pop("nonzeros", None),
        options.pop("oversample", None),
        options.pop("power_iterations", None),
    )
    return Session(source, options, passes), choices


def _psd_request(session: Session, choices: Choices, rank: int | None, tol: float) -> Request:
    request = checked_request(session, choices, rank, None, tol, True, Treatment())
    rows, columns = session.matrix.shape
    if rows not in (columns, UNKNOWN):
        raise InputError(
            f"nystrom needs a square matrix, not {rows} x {columns}. Use svd, or kernel_matrix(points)."
        )
    return request
