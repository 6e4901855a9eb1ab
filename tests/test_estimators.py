import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr
from sklearn import decomposition
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import streamsketch as ss
from streamsketch.api import batches
from streamsketch.estimators import PCA, TruncatedSVD
from tests.matrices import lapack_values, prescribed

SHARED = ["components_", "singular_values_", "explained_variance_", "explained_variance_ratio_"]
both = pytest.mark.parametrize("kind", [PCA, TruncatedSVD])


@pytest.fixture(params=["folded", "spooled"])
def keeping(request, monkeypatch):
    """Both ways in which partial_fit keeps rows."""
    if request.param == "spooled":
        monkeypatch.setattr(batches, "WIDEST_TRIANGLE", 0)


def data(seed=0):
    return prescribed(120, 15, 30 * 0.7 ** np.arange(15), seed=seed) + np.linspace(-1, 2, 15)


def reference(kind, X, count, **parameters):
    if kind is PCA:
        return decomposition.PCA(count, svd_solver="full", **parameters).fit(X)
    return decomposition.TruncatedSVD(count, algorithm="arpack", random_state=0).fit(X)


def assert_same(ours, theirs, X, atol=1e-8):
    extra = ["mean_", "noise_variance_", "n_components_", "n_samples_"] if isinstance(ours, PCA) else []
    for name in [*SHARED, *extra, "n_features_in_"]:
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=atol, err_msg=name)
    scores = theirs.transform(X)
    np.testing.assert_allclose(ours.transform(X), scores, atol=atol)
    np.testing.assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=atol)


def fed(estimator, blocks):
    for block in blocks:
        estimator.partial_fit(block)
    return estimator


@both
@pytest.mark.filterwarnings("ignore:partial_fit starts afresh")
def test_passes_the_checks_of_scikit_learn(kind):
    check_estimator(kind(), on_skip=None)


@both
def test_takes_every_parameter_of_scikit_learn(kind):
    theirs = getattr(decomposition, kind.__name__)().get_params()
    assert kind(**theirs).fit(data()).components_.shape[1] == 15


@both
@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_matrix, scipy.sparse.csc_array])
def test_fit_equals_scikit_learn(kind, convert):
    X = data()
    ours, theirs = kind(4), reference(kind, X, 4)
    np.testing.assert_allclose(ours.fit_transform(convert(X)), theirs.transform(X), atol=1e-8)
    assert_same(ours, theirs, X)


@pytest.mark.parametrize("count", [0.9, None])
def test_whitening_and_a_share_of_the_variance(count):
    X = data()
    theirs = reference(PCA, X, count, whiten=True)
    assert_same(PCA(count, whiten=True).fit(X), theirs, X)
    assert_same(fed(PCA(count, whiten=True), np.array_split(X, 7)), theirs, X)


@both
def test_any_source(kind, tmp_path):
    X, path = data(), tmp_path / "a.zarr"
    stored = zarr.create_array(path, data=X, chunks=(50, 4))
    theirs = reference(kind, X, 3)
    blocks = np.array_split(X, 5)
    for source in (path, str(path), stored, ss.open_matrix(path), iter(blocks), lambda: iter(blocks)):
        assert_same(kind(3).fit(source), theirs, X)
    np.testing.assert_allclose(kind(3).fit(X).transform(path), theirs.transform(X), atol=1e-8)
    np.testing.assert_allclose(kind(3).fit_transform(path), theirs.transform(X), atol=1e-8)


@both
def test_in_a_pipeline_from_a_path_and_in_a_search(kind, tmp_path):
    X = data()
    y = reference(PCA, X, 2).transform(X)[:, 1] > 0
    np.save(path := tmp_path / "a.npy", X)
    pipeline = make_pipeline(kind(4), LogisticRegression())
    assert pipeline.fit(path, y).score(path, y) > 0.9
    name = f"{kind.__name__.lower()}__n_components"
    assert GridSearchCV(pipeline, {name: [1, 4]}, cv=2).fit(X, y).best_params_ == {name: 4}


def test_data_frames_keep_their_names():
    frame = pd.DataFrame(data()[:, :3], columns=["chunks", "obs", "c"])
    pca = PCA(2).set_output(transform="pandas")
    assert list(pca.fit_transform(frame).columns) == ["pca0", "pca1"]
    with pytest.raises(ValueError, match="feature names"):
        pca.transform(frame[["c", "obs", "chunks"]])


@both
@pytest.mark.parametrize("seed", range(3))
def test_partial_fit_takes_batches_of_any_size_in_any_order(kind, seed, keeping):
    X, rng = data(seed), np.random.default_rng(seed)
    blocks = np.split(rng.permutation(X), [1, 2, 4, *np.sort(rng.choice(range(5, 120), 4, replace=False))])
    blocks[seed] = scipy.sparse.csr_array(blocks[seed])
    ours = fed(kind(5), blocks)
    assert ours.n_samples_seen_ == 120
    assert_same(ours, reference(kind, X, 5), X)


def test_partial_fit_keeps_a_direction_that_is_weak_at_first(keeping):
    X, signs = np.zeros((1000, 3)), np.resize([1, -1], 1000)
    X[:100, 0], X[100:, 1] = 2 * signs[:100], 0.9 * signs[100:]
    ours = fed(PCA(1), np.split(X, 10))
    np.testing.assert_allclose(ours.singular_values_, [27])
    np.testing.assert_allclose(ours.components_, [[0, 1, 0]], atol=1e-12)


@both
def test_a_large_mean_does_not_cancel(kind, keeping):
    X = (prescribed(2000, 20, 1999**0.5 * np.linspace(2, 0.1, 20), centred=True) + 101325).astype("f4")
    theirs = reference(kind, X.astype("f8"), 3)
    for ours in (fed(kind(3), np.split(X, 20)), kind(3).fit(X)):
        assert ours.components_.dtype == np.float32
        np.testing.assert_allclose(ours.explained_variance_[0], theirs.explained_variance_[0], rtol=1e-3)


def test_results_can_be_used_between_batches(keeping):
    X, ours = data(), PCA(5, whiten=True)
    with pytest.raises(NotFittedError, match="another batch"):
        ours.partial_fit(X[:1]).transform(X)
    assert np.abs(ours.partial_fit(X[1:3]).transform(X[:3])).max() < 2  # null components stay zero
    np.testing.assert_allclose(ours.singular_values_[:2], lapack_values(X[:3], centred=True)[:2])
    assert_same(ours.partial_fit(X[3:]), reference(PCA, X, 5, whiten=True), X)


@both
def test_partial_fit_takes_paths(kind, keeping, tmp_path):
    X = data()
    for index, block in enumerate(np.split(X, 2)):
        np.save(tmp_path / f"{index}.npy", block)
    assert_same(fed(kind(3), tmp_path.glob("*.npy")), reference(kind, X, 3), X)


def test_memory_does_not_grow_with_the_rows(keeping):
    rng, ours = np.random.default_rng(0), PCA(2)
    ours.partial_fit(rng.random((500, 50)))
    tracemalloc.start()
    try:
        fed(ours, (rng.random((500, 50)) for _ in range(60)))
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 2 * 500 * 50 * 8


def test_wide_sparse_batches_stay_sparse():
    X = scipy.sparse.random_array((60, 50000), density=2e-3, rng=0, format="csr")
    X = scipy.sparse.diags_array(0.8 ** np.arange(60)) @ X
    ours = fed(TruncatedSVD(3), (X[start : start + 7] for start in range(0, 60, 7)))
    np.testing.assert_allclose(ours.singular_values_, lapack_values(X.toarray())[:3], rtol=1e-2)


@both
def test_a_pickled_copy_gives_the_same_scores(kind, keeping):
    X = data()
    assert_same(pickle.loads(pickle.dumps(fed(kind(3), np.split(X, 3)))), reference(kind, X, 3), X)


def test_a_pickled_copy_goes_on():
    X = data()
    copy = pickle.loads(pickle.dumps(PCA(3).partial_fit(X[:50])))
    assert_same(copy.partial_fit(X[50:]), reference(PCA, X, 3), X)


def test_partial_fit_after_fit_says_that_it_starts_afresh():
    ours = PCA(2).fit(data())
    with pytest.warns(UserWarning, match="afresh"):
        assert ours.partial_fit(data()[:9]).n_samples_seen_ == 9


def test_a_refused_batch_changes_nothing(keeping, tmp_path):
    X = data()
    ours = PCA(3, memory="8MiB").partial_fit(X)
    np.save(tmp_path / "narrow.npy", X[:, :4])
    np.save(tmp_path / "holed.npy", np.vstack([*[X] * 1000, X * np.nan]))  # fails after several blocks
    for bad in (X[:, :4], X * np.nan, tmp_path / "narrow.npy", tmp_path / "holed.npy"):
        with pytest.raises(ValueError, match=r"features|NaN"):
            ours.partial_fit(bad)
    assert_same(ours, reference(PCA, X, 3), X)


@pytest.mark.parametrize(
    "parameters", [{"n_components": 0}, {"n_components": 16}, {"n_components": "mle"}, {"svd_solver": "x"}]
)
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_bad_parameters_are_refused_at_once(parameters, method):
    with pytest.raises(ss.InputError, match=r"n_components|solver"):
        getattr(PCA(**parameters), method)(data())
