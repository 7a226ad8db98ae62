import tracemalloc

import numpy as np
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import ShuffleSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from featurekit.classifiers import (
    KERNELS,
    KernelSVM,
    _machines,
    _smo,
    cross_val_predict_kernels,
    predict_kernels,
)
from featurekit.evaluation import StratifiedGroupSplit

pytestmark = pytest.mark.slow

P = 8
AS_SVC = {
    "linear": {"kernel": "linear", "C": 1 / P},
    "quadratic": {"kernel": "poly", "degree": 2, "coef0": 1, "gamma": 1 / P},
    "fine_gaussian": {"gamma": 16 / P},
    "medium_gaussian": {"gamma": 1 / P},
    "coarse_gaussian": {"gamma": 1 / (16 * P)},
}


def reference(kernel, C=1, **settings):
    svc = SVC(**AS_SVC[kernel], **settings)
    return make_pipeline(StandardScaler(), svc.set_params(C=svc.C * C))


def blobs(kind="overlapping", n_classes=3, n_train=240):
    """Training rows, their labels, and 1,000 test rows."""
    rng = np.random.default_rng(0)
    shares = 4.0 ** np.arange(n_classes) if kind == "unbalanced" else np.ones(n_classes)
    y = rng.choice(n_classes, n_train + 1000, p=shares / shares.sum())
    centres = rng.normal(size=(n_classes, P)) * (4 if kind == "separable" else 0.5)
    X = (centres[y] + rng.normal(size=(len(y), P))) * np.logspace(-2, 2, P) + 50
    if kind == "duplicated":  # some copies keep their label, and some do not
        X[100:200], y[100:180] = X[:100], y[:80]
    return X[:n_train], y[:n_train], X[n_train:]


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Take the branches that a GPU takes for large problems, on whichever device JAX has."""
    monkeypatch.setattr(_machines, "on_gpu", lambda: True)
    monkeypatch.setattr(_machines, "_MOST_ON_HOST", 0)
    monkeypatch.setattr(_machines._libsvm, "_MOST_ROWS", 0)
    monkeypatch.setattr(_machines._libsvm, "solve", None)
    monkeypatch.setattr(_machines, "kernel_sums", None)


def test_a_small_svm_stays_on_the_host_without_asking_for_a_device(monkeypatch):
    X, y, test = blobs()
    expected = reference("quadratic").fit(X, y).predict(test)
    monkeypatch.setattr(_machines, "on_gpu", None)
    assert np.mean(KernelSVM("quadratic").fit(X, y).predict(test) == expected) > 0.99


# One check wants repeated and weighted rows to agree within 1e-7, so the solver must get that far.
@parametrize_with_checks([KernelSVM(tol=1e-10)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("settings", [{}, {"C": 3, "class_weight": "balanced"}])
def test_equals_scaler_and_svc(kernel, n_classes, settings):
    X, y, test = blobs(n_classes=n_classes)
    y = np.array(["normal", "benign", "malignant", "other"])[y]
    ours = KernelSVM(kernel, tol=1e-6, **settings).fit(X, y)
    theirs = reference(kernel, tol=1e-6, **settings).fit(X, y)
    assert_array_equal(ours.predict(test), theirs.predict(test))
    assert_allclose(ours.decision_function(test), theirs.decision_function(test), atol=1e-4)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_columns_are_scaled_as_by_standard_scaler(dtype):
    rng = np.random.default_rng(0)
    X = rng.normal(100, rng.uniform(1, 9, 700), (400, 700)).astype(dtype)  # Several bands.
    X[:, 0], X[:, 1], X[:, 2] = 0, 0.1, rng.choice([0.3, 0.1 + 0.2], 400)
    weights = rng.integers(0, 3, 400)
    X[weights == 0, 1] = 7
    machines = KernelSVM("linear").fit(X, np.arange(400) % 2, weights).machines_
    scaler = StandardScaler().fit(np.repeat(X.astype(float), weights, axis=0))
    np.testing.assert_allclose(machines["mean"], scaler.mean_, rtol=1e-12)
    np.testing.assert_allclose(machines["scale"], scaler.scale_ * np.sqrt(700), rtol=1e-9)


def test_two_points_on_paper():
    # Standardised to ∓1, the widest margin is f(x) = x.
    svm = KernelSVM("linear").fit([[10], [20]], [False, True])
    assert_allclose(svm.decision_function([[10], [15], [30]]), [-1, 0, 3], atol=1e-9)
    assert_allclose(svm.pair_margins([[30]]), [[-3]])


@pytest.mark.parametrize("solver", ["libsvm", "smo"])
def test_weights_equal_repeated_rows(solver):
    X, y, test = blobs(n_train=100)
    weights = np.arange(100) % 4
    svm = KernelSVM(solver=solver, class_weight="balanced", tol=1e-7)
    repeated = svm.fit(X.repeat(weights, axis=0), y.repeat(weights)).pair_margins(test)
    assert_allclose(svm.fit(X, y, weights).pair_margins(test), repeated, atol=1e-4)


@pytest.mark.parametrize("kind", ["separable", "overlapping", "duplicated", "unbalanced"])
@pytest.mark.parametrize("memory_gb", [4, 6e-4], ids=["gram", "on-demand"])
def test_batched_smo_equals_libsvm(kind, memory_gb, as_on_a_gpu):
    X, y, test = blobs(kind, n_train=300)
    settings = {"C": 2, "class_weight": "balanced" if kind == "unbalanced" else None}
    X, test = X.astype(np.float32), test.astype(np.float32)
    machines = _machines.fit_machines(X, y, KERNELS, memory_gb=memory_gb, **settings)
    margins = _machines.pair_margins(machines, test)
    for k, (labels, _) in enumerate(_machines.apply_machines(machines, test)):
        svc = reference(KERNELS[k], decision_function_shape="ovo", **settings).fit(X, y)
        assert_allclose(margins[k], svc.decision_function(test), atol=0.01, rtol=0.01)
        assert (labels == svc.predict(test)).mean() >= 0.998


@pytest.mark.parametrize("solver", ["libsvm", "smo"])
def test_a_solver_that_gives_up_warns(solver):
    with pytest.warns(ConvergenceWarning, match="max_iter=3"):
        KernelSVM(solver=solver, max_iter=3).fit(*blobs(n_train=100)[:2])


def test_no_square_matrix_past_the_budget(monkeypatch):
    X, y, test = blobs("separable", n_classes=2, n_train=3000)
    needs = []

    def measured(*arguments, solve=_smo._solve_batch):
        memory = solve.lower(*arguments).compile().memory_analysis()
        needs.append(memory.temp_size_in_bytes + memory.argument_size_in_bytes)
        return solve(*arguments)

    monkeypatch.setattr(_smo, "_solve_batch", measured)
    svm = KernelSVM(memory_gb=0.01).fit(X, y)  # the Gram matrix would take 0.072
    assert 0 < max(needs) < 1e7
    expected = reference("quadratic").fit(X, y).decision_function(test)
    assert_allclose(svm.decision_function(test), expected, atol=0.01)


@pytest.mark.slow
def test_a_large_pair_of_classes_gets_no_copy_of_its_kernel():
    X, y, test = blobs("separable", n_classes=2, n_train=7100)
    tracemalloc.start()
    svm = KernelSVM().fit(X.astype(np.float32), y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e8, "libsvm's copy would take 4e8"
    expected = reference("quadratic").fit(X, y).decision_function(test)
    assert_allclose(svm.decision_function(test), expected, atol=0.01)


def test_prediction_holds_no_matrix_of_rows_by_vectors():
    X, y, test = blobs(n_classes=2, n_train=1300)
    svm, many = KernelSVM("fine_gaussian").fit(X, y), np.tile(test, (10, 1))
    tracemalloc.start()
    scores = svm.decision_function(many)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(many) * len(svm.machines_["vectors"]) * 8 / 5
    expected = reference("fine_gaussian").fit(X, y).decision_function(test)
    assert_allclose(scores, np.tile(expected, 10), atol=2e-3)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_predict_kernels_equals_each_svm(n_classes):
    X, y, test = blobs(n_classes=n_classes)
    results = predict_kernels(X, y, test, class_weight="balanced")
    assert tuple(results) == KERNELS
    for kernel, (labels, scores) in results.items():
        svm = KernelSVM(kernel, class_weight="balanced").fit(X, y)
        own = svm.decision_function(test)
        assert_array_equal(labels, svm.predict(test))
        assert_allclose(scores, np.c_[-own, own] if n_classes == 2 else own, atol=1e-9)


@pytest.mark.parametrize("grouped", [False, True])
def test_sweep_equals_cross_val_predict(grouped):
    X, y, _ = blobs(n_train=600)
    X, y = X.astype(np.float32), np.array(list("cab"))[y]
    groups = np.arange(600) % 37 if grouped else None
    cv = StratifiedGroupSplit(5) if grouped else 5
    for kernel, labels in cross_val_predict_kernels(X, y, groups=groups).items():
        expected = cross_val_predict(reference(kernel), X, y, groups=groups, cv=cv)
        assert (labels == expected).mean() >= 0.998


def test_sweep_cannot_recognise_a_patient_given_groups():
    groups = np.tile(np.arange(60), 5)
    X, y = np.random.default_rng(0).normal(size=(60, 50))[groups], groups % 2
    assert (cross_val_predict_kernels(X, y)["quadratic"] == y).all()
    assert (cross_val_predict_kernels(X, y, groups=groups)["quadratic"] == y).mean() < 0.7


def test_sweep_on_a_dask_cluster_equals_the_local_one():
    distributed = pytest.importorskip("distributed")
    X, y, _ = blobs()
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster) as client,
        parallel_config(backend="dask"),
    ):
        spread = cross_val_predict_kernels(X, y)
        assert any(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    np.testing.assert_equal(spread, cross_val_predict_kernels(X, y))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kernels": ["rbf"]}, "'rbf'.*fine_gaussian"),
        ({"solver": "newton"}, "'newton'"),
        ({"C": 0}, "C=0"),
        ({"solver": "libsvm", "memory_gb": 1e-6}, "memory_gb=1e-06"),
        ({"class_weight": {0: 0}}, "class 0 is zero"),
        ({"sample_weight": -np.ones(240)}, "Negative"),
        ({"sample_weight": np.ones(7)}, r"\(7,\)"),
        ({"groups": np.arange(240) % 3}, "each of 5 folds. There are 3 groups"),
        ({"cv": ShuffleSplit(2, random_state=0)}, "each row exactly once"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        cross_val_predict_kernels(*blobs()[:2], **settings)
