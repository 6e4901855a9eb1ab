"""``PCA`` and ``TruncatedSVD`` for scikit-learn, on any source that ``open_matrix`` takes."""

import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any, Self, get_args

import numpy as np

from streamsketch.api import decompositions
from streamsketch.api.batches import Batches, Spooled, variances
from streamsketch.core.errors import InputError, require
from streamsketch.core.matrix import UNKNOWN, Matrix
from streamsketch.engine.options import Options, whole_number
from streamsketch.linalg.arrays import Array
from streamsketch.sources.opening import open_matrix

require("sklearn", "sklearn", "streamsketch.estimators")

from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin  # noqa: E402
from sklearn.exceptions import NotFittedError  # noqa: E402
from sklearn.utils.validation import check_array, check_is_fitted, validate_data  # noqa: E402

__all__ = ["PCA", "TruncatedSVD"]

_METHODS = {name: name for name in get_args(decompositions.Method)}
_METHODS |= {"full": "exact", "covariance_eigh": "exact", "randomized": "sketch", "arpack": "auto"}
_LAZY_LIBRARIES = {"anndata", "dask", "h5py", "xarray", "zarr"}


@dataclass
class _Fit:
    """What an estimator has learned. After ``partial_fit``, the result is found when it is first used."""

    batches: Batches | None = None
    result: Any = None
    # For an SVD, which does not find them itself: the variances of the scores, and of the data.
    variances: Array = field(default_factory=lambda: np.zeros(0))
    total_variance: float = 0.0


class _Decomposer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, ABC):  # type: ignore[misc]
    _fit: _Fit
    _least_rows = 1

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add a batch of any number of rows. The order of rows and the sizes of batches do not matter."""
        is_fitted = self.__sklearn_is_fitted__()
        batches = self._fit.batches if is_fitted else None
        X = self._checked(X, reset=not is_fitted)
        self._arguments(X.shape[1])  # refuses bad parameters now, not after the last batch
        if batches is None:
            if is_fitted:
                warnings.warn(
                    "partial_fit starts afresh, since fit and pickling do not keep the earlier rows. "
                    "Give every batch to partial_fit.",
                    stacklevel=2,
                )
            batches = Batches.suited_to(X.shape[1], self.memory)
        self._fit = _Fit(batches)
        if isinstance(X, Matrix):
            batches.read(X, self._options)
        else:
            batches.add(X)
        return self

    def transform(self, X: Any) -> Any:
        """Return the scores of X. One pass."""
        return np.asarray(self.result_.transform(self._checked(X, reset=False), **self._options))

    @property
    def result_(self) -> Any:
        """The streamsketch result, with its ``error`` and ``report``."""
        return self._solved().result

    @property
    def components_(self) -> Array:
        return np.asarray(self.result_.factors[2])

    @property
    def singular_values_(self) -> Array:
        return np.asarray(self.result_.factors[1])

    @property
    def n_components_(self) -> int:
        return len(self.singular_values_)

    @property
    def n_samples_seen_(self) -> int:
        check_is_fitted(self)
        return self._fit.batches.rows if self._fit.batches else int(self.result_.rows.size)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fit")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "_fit" in state and isinstance(self._fit.batches, Spooled):  # its file stays behind
            state["_fit"] = replace(self._solved(), batches=None)
        return state

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    @property
    def _options(self) -> Options:
        return {"memory": self.memory, "threads": self.threads}

    @abstractmethod
    def _solve(self, batches: Batches, arguments: dict[str, Any]) -> None: ...

    @abstractmethod
    def _solver(self) -> tuple[str, int | str | None]:
        """Return the solver and the number of power steps, which the two classes name differently."""

    def _solved(self) -> _Fit:
        check_is_fitted(self)
        if self._fit.result is None and (batches := self._fit.batches):
            if batches.rows < self._least_rows:
                raise NotFittedError("There are too few rows so far. Give partial_fit another batch.")
            self._solve(batches, self._arguments(batches.columns, batches.rows))
        return self._fit

    def _checked(self, X: Any, reset: bool, least_rows: int = 1) -> Any:
        """Return a ``Matrix`` for a source that must not be loaded, or an array that scikit-learn accepts."""
        if not _is_lazy(X):
            return validate_data(
                self, X, reset=reset, accept_sparse=("csr", "csc"), ensure_min_samples=least_rows
            )
        matrix = open_matrix(X)
        if reset:
            self.n_features_in_ = matrix.shape[1]
            self.__dict__.pop("feature_names_in_", None)
        elif self._fit.batches and matrix.shape[1] != self.n_features_in_:
            # A result checks new data itself, after applying any selection that it was fitted with.
            raise InputError(
                f"X has {matrix.shape[1]} features, but the earlier batches had {self.n_features_in_}."
            )
        return matrix

    def _arguments(self, columns: int, rows: int = UNKNOWN) -> dict[str, Any]:
        """Translate the parameters into the arguments of ``ss.svd`` and ``ss.pca``."""
        count, (solver, steps) = self.n_components, self._solver()
        size: dict[str, Any]
        if solver not in _METHODS:
            raise InputError(f"The solver must be one of {', '.join(_METHODS)}, not {solver!r}.")
        if isinstance(count, Real) and not isinstance(count, Integral) and 0 < float(count) < 1:
            size = {"rank": None, "energy": count}
        elif count is None:
            size = {"rank": columns if rows == UNKNOWN else min(rows, columns)}
        elif whole_number("n_components", count) > columns:
            raise InputError(f"n_components={count} is above n_features={columns}. Lower it.")
        else:
            size = {"rank": int(count)}
        seed = self.random_state
        return {
            **size,
            **self._options,
            "method": _METHODS[solver],
            "tol": self.tol or decompositions.TOL,
            "oversample": self.n_oversamples,
            "power_iterations": None if steps == "auto" else steps,
            "seed": int(seed.randint(2**31)) if isinstance(seed, np.random.RandomState) else seed or 0,
        }


class PCA(_Decomposer):
    """Principal component analysis that never loads its input.

    Parameters
    ----------
    n_components
        A number, a share of the variance between 0 and 1, or None for all.
    whiten
        Give each column of the scores unit variance.
    svd_solver
        A ``method`` of ``ss.svd``, or one of scikit-learn's solvers, which maps to the nearest.
    tol
        The relative error allowed in each singular value. 0 means the default of ``ss.svd``.
    iterated_power, n_oversamples, random_state, memory, threads
        ``power_iterations``, ``oversample``, ``seed``, ``memory`` and ``threads`` of ``ss.svd``.
    copy, power_iteration_normalizer
        Have no effect: the input is never changed, and every power step is normalised.
    """

    _least_rows = 2

    def __init__(
        self,
        n_components: float | None = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int | None = None,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        memory: float | str | None = None,
        threads: int | None = None,
    ) -> None:
        self.n_components, self.copy, self.whiten, self.svd_solver = n_components, copy, whiten, svd_solver
        self.tol, self.iterated_power, self.n_oversamples = tol, iterated_power, n_oversamples
        self.power_iteration_normalizer, self.random_state = power_iteration_normalizer, random_state
        self.memory, self.threads = memory, threads

    def fit(self, X: Any, y: Any = None) -> Self:
        self._decompose(X, scores=False)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        return np.asarray(self._decompose(X, scores=True))

    def inverse_transform(self, X: Any) -> Any:
        return self.result_.inverse_transform(check_array(X), **self._options)

    @property
    def mean_(self) -> Array:
        return np.asarray(self.result_.mean)

    @property
    def explained_variance_(self) -> Array:
        return np.asarray(self.result_.explained_variance, self.singular_values_.dtype)

    @property
    def explained_variance_ratio_(self) -> Array:
        return np.asarray(self.result_.explained_variance_ratio, self.singular_values_.dtype)

    @property
    def noise_variance_(self) -> float:
        """The mean variance of the components that were left out."""
        others = min(self.n_samples_, self.n_features_in_) - self.n_components_
        return (
            float(self.result_.total_variance * self.result_.error.frobenius**2 / others)
            if others > 0
            else 0.0
        )

    @property
    def n_samples_(self) -> int:
        return self.n_samples_seen_

    def _decompose(self, X: Any, scores: bool) -> Any:
        self.__dict__.pop("_fit", None)
        X = self._checked(X, reset=True, least_rows=self._least_rows)
        result = decompositions.pca(
            X, whiten=self.whiten, compute_u=scores, **self._arguments(*X.shape[::-1])
        )
        self._fit = _Fit(result=replace(result, scores=None))
        return result.scores

    def _solve(self, batches: Batches, arguments: dict[str, Any]) -> None:
        self._fit.result = batches.pca(self.whiten, **arguments)

    def _solver(self) -> tuple[str, int | str | None]:
        return self.svd_solver, self.iterated_power


class TruncatedSVD(_Decomposer):
    """The truncated SVD, without centring, that never loads its input.

    ``algorithm`` and ``n_iter`` are ``PCA``'s ``svd_solver`` and ``iterated_power``; the other
    parameters are the same. ``fit`` makes one pass more than ``ss.svd``, for the variances.
    """

    def __init__(
        self,
        n_components: float | None = 2,
        *,
        algorithm: str = "auto",
        n_iter: int | None = None,
        n_oversamples: int | None = None,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        tol: float = 0.0,
        memory: float | str | None = None,
        threads: int | None = None,
    ) -> None:
        self.n_components, self.algorithm, self.n_iter = n_components, algorithm, n_iter
        self.n_oversamples, self.power_iteration_normalizer = n_oversamples, power_iteration_normalizer
        self.random_state, self.tol, self.memory, self.threads = random_state, tol, memory, threads

    def fit(self, X: Any, y: Any = None) -> Self:
        self.__dict__.pop("_fit", None)
        if isinstance(X, Iterator):  # its only pass must serve the variances too
            return self.partial_fit(X)
        X = self._checked(X, reset=True)
        result = decompositions.svd(X, compute_u=False, **self._arguments(*X.shape[::-1]))
        self._fit = _Fit(None, result, *variances(open_matrix(X), result, self._options))
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        if isinstance(X, Iterator):
            raise InputError("fit_transform reads X twice. Pass a function that returns the iterator.")
        return self.fit(X).transform(X)

    def inverse_transform(self, X: Any) -> Any:
        return check_array(X) @ self.components_

    @property
    def explained_variance_(self) -> Array:
        return self._solved().variances.astype(self.singular_values_.dtype)

    @property
    def explained_variance_ratio_(self) -> Array:
        return self.explained_variance_ / (self._solved().total_variance or 1)

    def _solve(self, batches: Batches, arguments: dict[str, Any]) -> None:
        result = batches.svd(**arguments)
        self._fit.variances, self._fit.total_variance = batches.variances(result, self._options)
        self._fit.result = result

    def _solver(self) -> tuple[str, int | str | None]:
        return self.algorithm, self.n_iter


def _is_lazy(X: Any) -> bool:
    if isinstance(X, list | tuple):
        return bool(X) and _is_lazy(X[0])
    is_stream = isinstance(X, Iterator) or callable(X)
    return (
        is_stream
        or isinstance(X, str | os.PathLike | Matrix)
        or type(X).__module__.split(".")[0] in _LAZY_LIBRARIES
    )
