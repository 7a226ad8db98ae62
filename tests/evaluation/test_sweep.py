"""The engine on images, with stand-in backbones that cost nothing."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import ClassVar
from unittest.mock import Mock

import cv2
import numpy as np
import pydicom
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.decomposition import PCA
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from featurekit import make_model
from featurekit._core.fitting import score
from featurekit._core.lesions import ArrayLesion
from featurekit._core.patches import Patch
from featurekit.classifiers import KERNELS, KernelSVM
from featurekit.datasets import (
    FeatureBlock,
    FeatureTable,
    as_frame,
    as_images,
    load_images,
    make_phantoms,
)
from featurekit.evaluation import (
    CONTROLS,
    CalibratedModel,
    EntropySweep,
    evaluate,
    extract_features,
)
from featurekit.evaluation._cross_validation import shuffle_between_groups
from featurekit.preprocessing import Augmenter
from featurekit.selection import FuzzyEntropySelector, ShannonEntropySelector
from tests.told import codes

pytestmark = pytest.mark.slow


class Pixels(TransformerMixin, BaseEstimator):
    name = "pixels"

    def __init__(self, size=12):
        self.size = size

    def fit(self, X, y=None):
        return self

    def transform(self, X):
        shape = (self.size, self.size)
        small = [cv2.resize(image, shape, interpolation=cv2.INTER_AREA) for image in as_images(X)]
        return np.array(small, np.float32).reshape(len(X), -1)

    def get_feature_names_out(self, input_features=None):
        return [f"{self.name}_{i}" for i in range(self.size**2)]


class Noise(Pixels):
    """Thousands of columns that mean nothing, of which some always happen to fit the labels."""

    name = "noise"

    def get_feature_names_out(self, input_features=None):
        return [f"noise_{i}" for i in range(4000)]

    def transform(self, X):
        seeds = [int(digest, 16) for digest in as_images(X).digests]
        return np.array([np.random.default_rng(seed).normal(size=4000) for seed in seeds])


class Memoriser(Pixels):
    """A network at its worst: it knows its training images' labels by heart, and nothing else."""

    name = "memoriser"
    __metadata_request__fit: ClassVar = {"groups": True}
    fits: ClassVar = []

    def fit(self, X, y, groups=None):
        self.known_ = dict(zip(X.digests, np.unique(y, return_inverse=True)[1], strict=True))
        self.fits.append((X, y, groups))
        return self

    def transform(self, X):
        return np.eye(self.size**2)[[self.known_.get(digest, 3) for digest in X.digests]]


@pytest.fixture(scope="module")
def phantoms():
    return make_phantoms(30, 3, size=96)


def entropies(k=20):
    return {"shannon": ShannonEntropySelector(k), "fuzzy": FuzzyEntropySelector(k)}


def sweep(*extractors, k=20, lungs=False):
    if not lungs:
        return EntropySweep({each.name: each for each in extractors}, entropies(k))
    return EntropySweep(make_model("slice", backbones=extractors, k=k))


@pytest.mark.parametrize("extractor", [Noise(), Memoriser()], ids=["selection", "training"])
def test_shuffled_labels_score_at_chance_unless_learning_leaves_the_fold(phantoms, extractor):
    y = shuffle_between_groups(phantoms.labels, phantoms.groups, np.random.default_rng(0))
    honest = evaluate(sweep(extractor, k=100), phantoms, y, controls=False)
    assert honest.results["balanced_accuracy"].max() < 0.5

    outside = extractor.fit_transform(phantoms.images, y)
    outside = ShannonEntropySelector(100).fit_transform(outside, y)
    outside += np.random.default_rng(0).normal(0, 0.01, outside.shape)
    leaky = evaluate(KernelSVM(), outside, y, groups=phantoms.groups, controls=False)
    assert leaky.headline["balanced_accuracy"] > 0.5


def test_a_real_network_scores_at_chance_on_shuffled_labels(phantoms):
    from featurekit.extractors import LungCFEx24Extractor

    y = shuffle_between_groups(phantoms.labels, phantoms.groups, np.random.default_rng(0))
    network = LungCFEx24Extractor(input_size=32, epochs=4)
    result = evaluate(sweep(network, k=100), phantoms, y, n_folds=3, controls=False)
    assert result.headline["intervals"]["balanced_accuracy"][0] < 1 / 3
    assert result.headline["balanced_accuracy"] < 0.5
    assert "lungcfex24" in result.folds[0].history


def test_the_sweep_equals_its_own_pipeline(phantoms):
    models = sweep(Pixels(), Noise(), lungs=True)
    swept = evaluate(models, phantoms, control_backbone=Pixels())
    plain = evaluate(models.pipeline(), phantoms, controls=False)
    table = [f"{s}/{k}" for s in ("shannon", "fuzzy") for k in KERNELS]
    extra = ["alone/pixels", "alone/noise", "calibrated/shannon/quadratic"]
    assert set(swept.results.index) == {*table, *extra, *CONTROLS} - {
        "control/site",
        "control/size",
        "control/lesion_blanked",
    }
    assert swept.summary["headline"] == "shannon/quadratic"
    ours = swept.predictions.query("model == 'shannon/quadratic'")
    assert ours.predicted.equals(plain.predictions.query("model == 'model'").predicted)
    first = ours[ours.fold == 0]
    assert (swept.folds[0].model.predict(phantoms.images[first.index]) == first.predicted).all()
    same_folds = swept.predictions[~swept.predictions.model.str.contains("slice_split")]
    assert (same_folds.groupby("row").fold.nunique() == 1).all()


@pytest.mark.parametrize("mark", [True, False])
def test_a_mark_outside_the_lungs_is_caught(mark):
    data = make_phantoms(30, 3, size=96, mark=mark)
    result = evaluate(sweep(Pixels(), lungs=True), data, control_backbone=Pixels())
    assert ("class_outside_lungs" in codes(result, "warning")) == mark
    assert "synthetic" in result.warnings[0]


def test_controls_train_nothing_and_copies_come_from_training_rows(phantoms):
    Memoriser.fits.clear()
    result = evaluate(
        sweep(Memoriser()), phantoms, augmenter=Augmenter(40), control_backbone=Pixels()
    )
    lines = result.predictions.query("model == 'shannon/quadratic'")
    assert len(lines) == len(phantoms)
    assert len(Memoriser.fits) == 5
    group_of = dict(zip(phantoms.images.digests, phantoms.groups, strict=True))
    for fold, (X, y, groups) in enumerate(Memoriser.fits):
        assert np.unique(y, return_counts=True)[1].tolist() == [40, 40, 40]
        sources = [getattr(item, "source", item).digest for item in X.slices]
        assert [group_of[digest] for digest in sources] == groups.tolist()
        assert not set(groups) & set(lines[lines.fold == fold].group)


def test_augment_first_leaks_as_the_paper_does_and_says_so(phantoms):
    Memoriser.fits.clear()
    result = evaluate(
        sweep(Memoriser()),
        phantoms,
        augmenter=Augmenter(50),
        split="augment-first",
        control_backbone=Pixels(),
    )
    assert [len(y) for _, y, _ in Memoriser.fits] == [105]
    assert (result.summary["n_images"], result.summary["n_tested"]) == (150, 105)
    assert result.headline["accuracy"] == 1
    assert result.result("holdout/shannon/quadratic")["accuracy"] == pytest.approx(1 / 3)
    assert "leaky_split" in codes(result, "warning")


def test_groups_are_inferred_where_none_are_given_and_the_seed_decides(phantoms):
    data = replace(phantoms, groups=None, group_source=None)
    first, again, other = (
        evaluate(sweep(Pixels()), data, controls=False, seed=s) for s in (0, 0, 1)
    )
    assert first.summary["group_source"] == "inferred"
    assert "groups of similar slices" in str(first) and "patient" not in str(first)
    assert "may be optimistic" in first.summary["sentences"][0]
    assert first.summary["n_groups"] <= 33
    assert first.predictions.equals(again.predictions)
    assert not first.predictions.equals(other.predictions)


def test_the_users_own_folds_are_used(phantoms):
    site = np.char.mod("site %d", np.unique(phantoms.groups, return_inverse=True)[1] % 2)
    lines = evaluate(sweep(Pixels()), replace(phantoms, folds=site), controls=False).predictions
    assert (np.char.mod("site %d", lines.fold) == site[lines.index]).all()


def test_a_test_set_without_ids_is_checked_for_overlap(phantoms):
    data = replace(phantoms, groups=None, group_source=None)
    rows = np.arange(len(data))
    result = evaluate(
        sweep(Pixels()), data.subset(rows[:70]), test=data.subset(rows[69:]), controls=False
    )
    assert result.summary["n_tested"] == 21
    assert "split_overlaps" in codes(result, "warning")


def test_label_trained_features_keep_their_folds(phantoms):
    table = extract_features(phantoms, {"memoriser": Memoriser(), "pixels": Pixels()})
    assert [block.values.shape for block in table.blocks] == [(5, 90, 144), (90, 144)]
    models = EntropySweep(table, entropies())
    stored = evaluate(models, table, seed=7).predictions.query("model == 'shannon/quadratic'")
    direct = evaluate(sweep(Memoriser(), Pixels()), phantoms, controls=False).predictions
    assert stored.predicted.equals(direct.query("model == 'shannon/quadratic'").predicted)
    for settings in ({"split": "slice"}, {"nested": True}, {"repeats": 2}, {"test_size": 0.3}):
        with pytest.raises(ValueError, match="own folds"):
            evaluate(models, table, **settings)
    with pytest.raises(ValueError, match="one matrix for each fold"):
        evaluate(KernelSVM(), table)


def test_one_dicom_patient_in_two_loads_is_one_group(tmp_path, phantoms):
    template = Path(__file__).parents[1] / "fixtures" / "input-cases" / "unsigned_12bit.dcm"
    files = {"train/a": "ppq", "train/b": "rs", "test/a": "p", "test/b": "t"}
    pictures = iter(phantoms.images[::3])  # Each is another phantom's, so pixels link nothing.
    for folder, patients in files.items():
        (tmp_path / folder).mkdir(parents=True)
        for patient in patients:
            file = pydicom.dcmread(template)
            file.set_pixel_data(next(pictures).astype(np.uint16) * 4, "MONOCHROME2", 16)
            file.PatientID, file.StudyInstanceUID = f"secret-{patient}", pydicom.uid.generate_uid()
            file.save_as(tmp_path / folder / f"{len(list(tmp_path.rglob('*')))}.dcm")
    train, test = (load_images(tmp_path / name) for name in ("train", "test"))
    result = evaluate(sweep(Pixels()), train, test=test, controls=False)
    assert "split_overlaps" in codes(result) and result.plan.purged == 2
    assert "secret" not in result.predictions.to_csv() + str(result.summary)


def feature_table(signal, name="t", width=12, seed=0):
    y, X = np.arange(80) // 2 % 2, np.random.default_rng(seed).normal(size=(80, width))
    X[:, 0] += signal * y
    block = FeatureBlock(name, [f"f{i}" for i in range(width)], X)
    return FeatureTable([block], labels=y, groups=np.arange(80) // 2, group_source="given")


@pytest.mark.parametrize("other", [{}, {"name": "other", "width": 7}])
def test_stored_features_are_those_of_the_table_that_is_evaluated(other):
    strong, noise, selectors = feature_table(8), feature_table(0, **other), entropies(3)
    of_table = partial(EntropySweep, baselines=False)
    models = of_table(strong, selectors)
    assert evaluate(models, strong).headline["accuracy"] > 0.9
    expected = evaluate(of_table(noise, selectors), noise)
    assert evaluate(models, noise).predictions.equals(expected.predictions)
    assert expected.headline["accuracy"] < 0.7


def test_a_sweep_of_a_table_takes_a_hold_out_and_equals_its_pipeline():
    train, test = feature_table(2), replace(feature_table(1, seed=1), groups=np.arange(80) + 100)
    models = EntropySweep(train, entropies(3))
    fitted = models.pipeline().fit(as_frame(train), train.labels)
    found = evaluate(models, train, test=test).lines()
    np.testing.assert_allclose(found.score_1, fitted.decision_function(as_frame(test)))


def test_the_only_kernel_is_the_one_kept_permuted_and_controlled():
    table, selectors = feature_table(2), entropies(3)
    only, chosen = (
        evaluate(EntropySweep(model, selectors, **settings), table, permutations=3)
        for model, settings in (
            (table, {"kernels": ("quadratic",)}),
            (make_model(table, classifier="quadratic"), {}),
        )
    )
    assert only.headline["model"] == "shannon/quadratic"
    assert only.folds[0].model[-1].kernel == "quadratic"
    assert only.permutation_test == chosen.permutation_test
    assert only.lines("control/all_features").equals(chosen.lines("control/all_features"))


@pytest.mark.parametrize(
    "selector",
    [RFE(LogisticRegression(), n_features_to_select=3), PCA(3), {"t": ShannonEntropySelector(3)}],
    ids=["no scores", "no mask", "by block"],
)
def test_any_transformer_can_select(selector):
    table = feature_table(8)
    models = EntropySweep(table, {"mine": selector})
    swept, plain = evaluate(models, table), evaluate(models.pipeline(), table)
    np.testing.assert_allclose(swept.lines().score_1, plain.lines().score_1, atol=1e-6)
    assert "mine/quadratic" in swept.to_html()


def test_a_fitted_supervised_pipeline_is_refitted_or_marked(phantoms):
    y = shuffle_between_groups(phantoms.labels, phantoms.groups, np.random.default_rng(0))
    data = replace(phantoms, labels=y)
    fitted = make_pipeline(Noise(), ShannonEntropySelector(100)).fit(data.images, y)

    def accuracy(table, **options):
        models = EntropySweep(table, entropies(100))
        return evaluate(models, table, controls=False, **options).headline["balanced_accuracy"]

    refitted = extract_features(data, {"mine": fitted})
    assert refitted.label_trained and accuracy(refitted) < 0.5
    frozen = extract_features(data, {"mine": FrozenEstimator(fitted)})
    with pytest.raises(ValueError, match="unseen=True"):
        accuracy(frozen)
    assert accuracy(frozen, unseen=True) > 0.6


def test_a_prediction_extracts_once(phantoms, monkeypatch):
    model = CalibratedModel(make_pipeline(Pixels(), KernelSVM()), cv=2)
    model.fit(phantoms.images, phantoms.labels, phantoms.groups)
    expected = model.predict(phantoms.images)
    transform = Mock(side_effect=Pixels().transform)
    monkeypatch.setattr(Pixels, "transform", transform)
    assert (score(model, phantoms.images).labels == expected).all()
    transform.assert_called_once()


def test_numbered_folds_beyond_ten_keep_their_own_features(phantoms):
    table = extract_features(replace(phantoms, folds=np.arange(90) // 3 % 12), {"m": Memoriser()})
    for fold, matrix in zip(np.unique(table.folds), table.blocks[0].values, strict=True):
        assert matrix[table.folds == fold, 3].all()  # The column of unknown images.


def test_a_sweep_trained_on_single_slices_scores_volumes_as_its_pipeline_does():
    volumes = make_phantoms(6, 1, unit="lesion")
    patches = [lesion.patch() for lesion in volumes.images.slices[:4]]
    planes = [
        p.volume.crop((slice(z := round(p.centre[0]), z + 1), *[slice(0, None)] * 2))
        for p in patches
    ]
    train = replace(
        volumes.subset(np.arange(4)), images=[ArrayLesion(Patch.around(p)) for p in planes]
    )
    test = volumes.subset([4, 5])
    means = FunctionTransformer(
        lambda X: np.array([[np.mean(x.planes()), np.std(x.planes())] for x in X.slices])
    )
    sweep = EntropySweep(make_model(train, backbones={"means": means}), baselines=False)
    lines = evaluate(sweep, train, test=test, controls=False).lines()
    expected = sweep.pipeline(train).fit(train.images, train.labels).decision_function(test.images)
    np.testing.assert_allclose(lines["score_malignant"], expected, atol=1e-5)
