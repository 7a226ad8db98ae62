import cv2
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC

from featurekit.classifiers import KernelSVM
from featurekit.datasets import make_phantoms
from featurekit.evaluation import CalibratedModel, explain
from featurekit.models._explain import _with_dents, class_margins
from featurekit.preprocessing import LungSegmenter, NoduleExtractor
from featurekit.selection import ShannonEntropySelector, make_master_vector

SIZE = 128


def thumbnails(X):
    return np.array([cv2.resize(x, (16, 16), interpolation=cv2.INTER_AREA).ravel() for x in X], "f")


def blob_areas(X):
    """How much is bright and at least so thick, wherever it lies."""
    disks = [cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (d, d)) for d in (3, 5, 9, 15)]
    opened = np.array([[cv2.morphologyEx(x, cv2.MORPH_OPEN, d) for d in disks] for x in X])
    return np.sqrt(np.hstack([(opened > level).sum(axis=(2, 3)) for level in (150, 210)]))


def fused(features, k):
    return make_master_vector([FunctionTransformer(features)], ShannonEntropySelector(k))


def peak(explanation):
    return np.unravel_index(explanation.heat.argmax(), explanation.heat.shape)


@pytest.fixture(scope="module")
def marked():
    return make_phantoms(30, 1, size=SIZE, mark=True)


@pytest.fixture(scope="module")
def unseen():
    return make_phantoms(6, 1, size=SIZE, mark=True, random_state=1)


@pytest.mark.slow
def test_the_peak_is_on_the_nodule_for_a_model_that_sees_only_the_lungs(marked, unseen):
    model = make_pipeline(LungSegmenter(), fused(blob_areas, 6), KernelSVM("linear"))
    ill = unseen.subset(unseen.labels != "normal")
    explanations = explain(model.fit(marked.images, marked.labels), ill.images)
    assert [found.label for found in explanations] == ill.labels.tolist()
    regions = LungSegmenter().regions(ill.images)
    for found, nodules, region in zip(explanations, ill.nodules, regions, strict=True):
        assert nodules[peak(found)]
        assert not found.heat[region == 0].any()
    # The second slice's mass merges with the heart, so only a part of it counts as lung.
    assert [found.lung_share > 0.6 for found in explanations] == [True, False, True, True]


@pytest.mark.parametrize(
    "classifier", [KernelSVM(), LogisticRegression(max_iter=500), GaussianNB(var_smoothing=0.5)]
)
@pytest.mark.slow
def test_the_peak_is_on_the_mark_for_a_model_that_learnt_it(marked, unseen, classifier):
    model = make_pipeline(fused(thumbnails, 12), classifier).fit(marked.images, marked.labels)
    clean = make_phantoms(3, 1, size=SIZE, random_state=1).images
    for row, found in enumerate(explain(model, unseen.images[:3])):
        assert cv2.absdiff(unseen.images[row], clean[row])[peak(found)] > 100
        assert found.lung_share < 0.05


def test_a_calibrated_model_is_explained_for_its_own_label(marked, unseen):
    model = CalibratedModel(make_pipeline(fused(thumbnails, 12), KernelSVM()), cv=2)
    model.fit(marked.images, np.unique(marked.labels, return_inverse=True)[1], marked.groups)
    wide = cv2.resize(unseen.images[1], (150, 100))
    (found,) = explain(model, [wide])
    assert found.label == 1
    assert found.heat.shape == (100, 150)
    assert peak(found)[0] < 10 and peak(found)[1] > 125


@pytest.mark.slow
def test_copies_are_few_repeatable_and_keep_the_masks_of_the_intact_slice(marked, unseen):
    seen = []

    def spy(X):
        seen.extend(X.slices)
        return thumbnails(X)

    steps = LungSegmenter("crop"), NoduleExtractor(), FunctionTransformer(spy), KernelSVM()
    model = make_pipeline(*steps).fit(marked.images[:6], marked.labels[:6])
    runs = []
    for _ in range(2):
        seen.clear()
        explain(model, unseen.images[1:2])
        runs.append([item.digest for item in seen])
    assert runs[0] == runs[1]
    assert runs[0][0] == runs[0][1], "the baseline is what the model really sees"
    assert 16 < len(set(runs[0])) <= 61
    assert len({item.mask.digest for item in seen}) == 1


def test_a_stacked_array_reaches_the_model_as_one(marked, unseen):
    flat = FunctionTransformer(lambda X: X[:, ::8, ::8].reshape(len(X), -1))
    model = make_pipeline(flat, ShannonEntropySelector(6), KernelSVM("linear"))
    model.fit(np.stack(list(marked.images)), marked.labels)
    assert max(peak(explain(model, unseen.images[0][None])[0])) < 24


def test_a_blank_slice_has_no_heat(marked):
    model = make_pipeline(LungSegmenter(), fused(thumbnails, 12), KernelSVM())
    model.fit(marked.images[:6], marked.labels[:6])
    (found,) = explain(model, [np.zeros((40, 40), np.uint8)])
    assert not found.heat.any()
    assert np.isnan(found.lung_share)


def test_a_mass_on_the_wall_counts_as_lung_and_the_mediastinum_does_not():
    lungs = np.zeros((120, 120), bool)
    lungs[20:100, 20:55] = lungs[20:100, 65:100] = True
    lungs[55:65, 20:32] = False
    closed = _with_dents(lungs)
    assert closed[55:65, 23:32].all()
    assert not closed[:, 55:65].any()


@pytest.mark.parametrize("svm", [SVC(kernel="linear", C=0.5), KernelSVM("linear")])
def test_margins_are_freed_of_votes(svm):
    X, y = np.random.default_rng(0).normal(size=(60, 2)), np.arange(60) % 3
    X[:, 0] += 2 * y
    line = np.linspace((-2, 0), (6, 0), 50)
    scores = svm.fit(X, y).decision_function(line)
    assert np.abs(np.diff(scores, 2, axis=0)).max() > 0.5
    np.testing.assert_allclose(np.diff(class_margins(scores), 2, axis=0), 0, atol=1e-4)
