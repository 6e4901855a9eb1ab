"""Low-rank factors of the RBF kernel of Fashion-MNIST images."""

import numpy as np

from benchmarks.contenders.ours import warm_up
from benchmarks.job import Job
from benchmarks.stopwatch import Stopwatch

_IMAGES = 20000
_CHECKED = 3000


def streamsketch(job: Job, passes: int) -> dict:
    import streamsketch as ss

    X, gamma = _images(job)
    warm_up()
    with Stopwatch() as watch:
        result = ss.nystrom(
            ss.kernel_matrix(X, "rbf", gamma), job.rank, passes=passes, memory=f"{job.memory}MiB"
        )
    features = result.eigenvectors * np.sqrt(result.eigenvalues)
    return watch.row(error=_error(X, gamma, features), reads=result.report.passes)


def scikit_learn(job: Job, landmarks_per_rank: int) -> dict:
    """Use ``Nystroem``, and truncate to the job's rank if it was given more landmarks than that."""
    from sklearn.kernel_approximation import Nystroem

    X, gamma = _images(job)
    landmarks = landmarks_per_rank * job.rank
    with Stopwatch() as watch:
        features = Nystroem(gamma=gamma, n_components=landmarks, random_state=0).fit_transform(X)
        if landmarks > job.rank:
            features = features @ np.linalg.eigh(features.T @ features).eigenvectors[:, -job.rank :]
    return watch.row(error=_error(X, gamma, features), reads=landmarks / len(X))


def _images(job: Job) -> tuple[np.ndarray, float]:
    X = job.data.open()[:_IMAGES].astype(np.float32) / 255
    return X, float(1 / (X.shape[1] * X.var()))


def _error(X: np.ndarray, gamma: float, features: np.ndarray) -> float:
    """Return the relative Frobenius error on a random principal submatrix."""
    from sklearn.metrics.pairwise import rbf_kernel

    chosen = np.random.default_rng(1).permutation(len(X))[:_CHECKED]
    K, F = rbf_kernel(X[chosen].astype(np.float64), gamma=gamma), features[chosen]
    return float(np.linalg.norm(K - F @ F.T) / np.linalg.norm(K))
