import re
from dataclasses import replace
from html.parser import HTMLParser

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from featurekit import make_model
from featurekit._core.provenance import json_ready
from featurekit.classifiers import KernelSVM
from featurekit.datasets import make_phantoms, read_features
from featurekit.evaluation import EntropySweep, Experiment, Explanation, KeptFeatures, evaluate
from featurekit.extractors import BACKBONES
from featurekit.extractors._runtime.weights import WEIGHTS
from featurekit.preprocessing import Augmenter
from featurekit.report import _pictures, render, write_comparison_plot, write_explanations
from featurekit.report._charts import reliability
from featurekit.report._steps import phrase
from featurekit.report._tables import selection_rows, worst_mistakes
from featurekit.selection import FuzzyEntropySelector, ShannonEntropySelector
from tests.told import logged

pytestmark = pytest.mark.slow

ODD = {"benign": "$x^$", "malignant": "<b>bold</b>", "normal": "_a 正常"}
X, y = load_iris(return_X_y=True)
GROUPS = np.arange(150) // 5


class Thumbnails(TransformerMixin, BaseEstimator):
    name = "thumbnails"

    def fit(self, X, y=None):
        self.history_ = {"loss": [1.0, 0.5], "accuracy": [0.4, 0.8], "val_loss": [1.1, 0.9]}
        return self

    def transform(self, X):
        return np.array(
            [cv2.resize(x, (8, 8), interpolation=cv2.INTER_AREA).ravel() for x in X], "f"
        )


class Page(HTMLParser):
    """The words, tags, addresses and sections of a page."""

    def __init__(self, html):
        super().__init__()
        self.html, self.words, self.tags, self.sources, self.sections = html, [], set(), [], []
        self.feed(re.sub(r"<style>.*?</style>", "", html, flags=re.S))
        self.text = " ".join(" ".join(self.words).split())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.sources += [value for key, value in attrs if key in ("src", "href")]
        self.sections += [dict(attrs)["id"]] if tag == "section" else []

    def handle_data(self, data):
        self.words.append(data)

    def table(self, name):
        table = re.search(rf'<table id="{name}".*?<tbody>(.*?)</tbody>', self.html, re.S)[1]
        rows = [re.findall(r"<td.*?>(.*?)</td>", row, re.S) for row in table.split("</tr>")[:-1]]
        return [[Page(cell).text for cell in row] for row in rows]

    @property
    def methods(self):
        return Page(re.search(r"<blockquote>.*</blockquote>", self.html, re.S)[0]).text


def page_of(evaluation, **options):
    page = Page(render(evaluation, **options))
    assert not re.search(r"\b(nan|NaN|None)\b", page.text)
    return page


def sweep():
    selectors = {"shannon": ShannonEntropySelector(7), "fuzzy": FuzzyEntropySelector(rule="mean")}
    return EntropySweep(make_model("slice", backbones=[Thumbnails()], roi="crop"), selectors)


@pytest.fixture(scope="module")
def data():
    data = make_phantoms(12, 2, size=64)
    paths = np.array([f"/home/me/scans/<script>{row}.png" for row in range(24)])
    return replace(data, labels=np.array([ODD[label] for label in data.labels]), paths=paths)


@pytest.fixture(scope="module")
def evaluation(data):
    return evaluate(sweep(), data, n_folds=2, control_backbone=Thumbnails())


@pytest.fixture(scope="module")
def page(evaluation):
    return page_of(evaluation)


def test_a_full_report_opens_with_the_findings_and_has_every_section(evaluation, page):
    assert " ".join(page.sections) == (
        "results controls classes training selection segmentations heat-maps mistakes audit methods"
    )
    top = Page(page.html.split("<main>")[0]).text
    for kind in ("sentences", "warnings", "notes"):
        assert all(sentence in top for sentence in evaluation.summary[kind])
    assert "Calibration" in page.text


def test_it_needs_no_network_and_names_stay_text(page):
    assert page.sources and all(source.startswith("data:image/") for source in page.sources)
    assert not page.tags & {"script", "b", "link"}
    assert all(name in page.text for name in ODD.values())
    assert "scans/<script>" in page.text and "/home/me" not in page.text


def test_the_tables_agree_with_the_predictions(evaluation, page):
    lines = dict(list(evaluation.predictions.groupby("model")))
    own = lines["shannon/quadratic"]
    counts = [[int(cell.split()[0]) for cell in row] for row in page.table("confusion")]
    assert counts == confusion_matrix(own["label"], own["predicted"]).tolist()
    kernels = "linear", "quadratic", "fine_gaussian", "medium_gaussian", "coarse_gaussian"
    for selector, row in zip(("shannon", "fuzzy"), page.table("grid"), strict=True):
        for kernel, cell in zip(kernels, row, strict=True):
            own = lines[f"{selector}/{kernel}"]
            assert cell.startswith(f"{(own['label'] == own['predicted']).mean():.1%}")


def test_without_images_no_slice_is_even_read(evaluation, monkeypatch):
    monkeypatch.setattr("featurekit._core.images.ArraySlice.load", None)
    page = page_of(evaluation, images=False)
    assert all(source.startswith("data:image/svg") for source in page.sources)
    assert "mistakes" in page.sections and "heat-maps" not in page.sections


def test_heat_maps_show_slices_that_the_model_was_not_trained_on(evaluation):
    lines = evaluation.predictions.query("model == 'shannon/quadratic'")
    cards = _pictures.heat_maps(evaluation, lines)
    tested = lines[lines["fold"] == 0].set_index("path")["predicted"]
    assert len(cards) == 3
    assert all(card["predicted"] == tested[card["path"]] for card in cards)


def test_a_model_that_cannot_be_explained_keeps_its_report(evaluation, caplog):
    folds = [replace(evaluation.folds[0], model=object()), *evaluation.folds[1:]]
    sections = page_of(replace(evaluation, folds=folds)).sections
    assert "segmentations" in sections and "heat-maps" not in sections
    assert "no_heat_maps" in logged(caplog)


def test_the_methods_follow_the_settings(page):
    for words in (
        "cropping to the lung region",
        "Features came from Thumbnails.",
        "Shannon entropy selection of up to 7 features",
        "fuzzy membership entropy selection of the features above the mean score",
        "2-fold cross-validation",
        "logistic regression",
    ):
        assert words in page.methods
    assert "augmented" not in page.methods and "inner" not in page.methods


def test_nested_and_augmented_runs_say_so():
    data = make_phantoms(18, 1, size=48)
    models = replace(sweep(), kernels=("linear", "quadratic"))
    options = {"n_folds": 2, "controls": False, "augmenter": Augmenter(7)}
    page = page_of(result := evaluate(models, data, nested=True, **options))
    assert "nested, as fitted in the first fold" in page.text
    first = result.lines().query("fold == 0")  # The heat maps are of the model that was chosen.
    scores = result.folds[0].model.decision_function(data.images[first.index])
    np.testing.assert_allclose(scores, first.filter(like="score_"), atol=1e-5)
    assert "inner cross-validation" in page.methods and "primary" not in page.methods
    assert "no test rows, were augmented to 7 slices a class" in page.methods
    leaky = page_of(evaluate(models, data, split="augment-first", **options), images=False)
    assert "before they were split" in leaky.methods and "no test rows" not in leaky.methods
    assert "holdout/shannon/quadratic" in leaky.text


def test_a_table_with_repeats_integer_labels_and_its_own_probabilities():
    model = make_pipeline(StandardScaler(), LogisticRegression())
    labels = np.array([2, 10, 11])[y]
    page = page_of(evaluate(model, X, labels, groups=GROUPS, repeats=2, controls=False))
    assert page.sections == ["results", "classes", "mistakes", "methods"]
    assert page.table("confusion")[0] == ["100 100.0%", "0", "0"]
    assert "Calibration" in page.text and "summed over 2 repeats" in page.text
    assert re.search(r"standardisation, then logistic regression \((C|alpha) = 1\)", page.methods)
    assert "Controls" not in page.methods


def test_a_sweep_over_a_feature_file_with_one_hold_out(tmp_path):
    frame = pd.DataFrame(X).add_prefix("x").assign(label=np.array(list("abc"))[y], group=GROUPS)
    frame.to_csv(tmp_path / "features.csv", index=False)
    table = read_features(tmp_path / "features.csv", label="label", group="group")
    models = EntropySweep(table, {"shannon": ShannonEntropySelector(2)})
    page = page_of(evaluate(models, table, test_size=0.3))
    assert "selection" in page.sections and "Stability" not in page.text
    assert "precomputed features" in page.methods and "up to 2 features" in page.methods
    assert "Preprocessing" not in page.methods and "30% hold-out" in page.methods


def test_two_classes_without_a_mistake():
    page = page_of(evaluate(KernelSVM("linear"), X, y, groups=GROUPS, positive=0))
    assert page.table("confusion") == [["50 100.0%", "0"], ["0", "100 100.0%"]]
    assert "mistakes" not in page.sections
    assert "Sensitivity and specificity took class '0' as positive." in page.methods


@pytest.mark.parametrize("stop", [50, 100])
def test_a_hold_out_that_lacks_classes(stop, tmp_path):
    evaluation = evaluate(KernelSVM(), X[::2], y[::2], test=(X[1:stop:2], y[1:stop:2]))
    page = page_of(evaluation)
    assert page.table("per-class")[2][0] == "–"
    assert "Calibration" not in page.text
    assert ("ROC curves" in page.text) == (stop == 100)
    write_comparison_plot(evaluation, tmp_path / "plot.png")


def test_published_and_unmeasured_models_and_their_plot(tmp_path):
    models = {"$x^$": LogisticRegression(max_iter=500), "svm": KernelSVM()}
    paper = Experiment("paper", {"svm": 0.9827, "xception": 0.9524}, {"xception": "no <weights>"})
    evaluation = evaluate(models, X, y, groups=GROUPS, experiment=paper)
    first, second, absent = page_of(evaluation).table("models")
    assert (first[2], second[2]) == ("–", "98.27%")
    assert absent[2:] == ["95.24%", "Not measured: no <weights>"]
    write_comparison_plot(evaluation, tmp_path / "new" / "plot.png")
    assert Image.open(tmp_path / "new" / "plot.png").format == "PNG"


def test_selection_figures_on_paper(evaluation):
    def fold(kept):
        blocks = {"a": ([4, 3, 2, 1], kept), "b": ([0.5, 0.1], [True, False])}
        arrays = {
            name: KeptFeatures(np.array(scores), np.array(mask), np.arange(len(mask)))
            for name, (scores, mask) in blocks.items()
        }
        return replace(evaluation.folds[0], selection={"s": arrays})

    folds = [fold([True, True, False, False]), fold([True, False, True, False])]
    a, b = selection_rows(replace(evaluation, folds=folds))
    assert (a["share"], a["top"], a["overlap"], a["chance"]) == (2 / 3, 1, 0.5, 0.5)
    assert (b["share"], b["top"], b["overlap"]) == (1 / 3, 0, 1)


def test_the_worst_mistakes_come_first_and_once_a_group():
    columns = ["group", "label", "predicted", "score_a", "score_b"]
    rows = [[1, "a", "b", 0, 1], [1, "a", "b", 0, 3], [2, "b", "a", 5, 0], [3, "a", "a", 9, 0]]
    assert worst_mistakes(pd.DataFrame(rows, columns=columns), ["a", "b"]).index.tolist() == [2, 1]


def test_reliability_on_paper():
    bins = reliability(pd.Series([False, True, True, True]), pd.Series([0, 0.1, 0.9, 1]))
    np.testing.assert_allclose(bins, [[0.05, 0.5, 2], [0.95, 1, 2]])


def test_heat_map_files_never_collide_or_leave_their_folder(tmp_path):
    names = ["a/x.png", "b/x.png", "../../x.png", "X.dcm", ".."]
    images = np.zeros((5, 8, 8), np.uint8)
    found = [Explanation(np.full((8, 8), sign, "f"), "<b>", 0.5) for sign in (1, -1, 0, 0, 0)]
    paths = write_explanations(images, found, names, tmp_path / "out")
    assert sorted(tmp_path.rglob("*.png")) == paths and len(paths) == 5
    assert [np.argmax(Image.open(path).getpixel((768, 256))) for path in paths[:2]] == [0, 2]
    with pytest.raises(ValueError, match="4 names"):
        write_explanations(images, found, names[:4], tmp_path)


def test_two_classes_get_one_roc_curve_a_decision_curve_and_predictive_values():
    labels = np.array(["cancer", "control"])[y[50:] - 1]
    result = evaluate(
        KernelSVM("linear"),
        X[50:, :2],
        labels,
        groups=GROUPS[50:],
        classes=["control", "cancer"],
        controls=False,
    )
    page = page_of(result)
    assert re.findall(r"(\w+), AUC", page.text) == ["cancer"] and "Decision curve" in page.text
    (hits, _), (alarms, cleared) = confusion_matrix(
        labels[result.lines().index], result.lines().predicted
    )
    tested, *others = page.table("predictive")
    tested = [cell.split()[0] for cell in tested]
    assert tested == [
        "50.0%",
        f"{hits / (hits + alarms):.1%}",
        f"{cleared / (100 - hits - alarms):.1%}",
    ]
    assert others[-1] == tested
    assert others[0][:2] == ["1.0%", f"{hits / (hits + 99 * alarms):.1%}"]
    assert len(page.table("folds")) == 5 and page.table("cohort")[0][:2] == ["20", "100"]
    assert "patient-level 5-fold cross-validation" in page.methods


def test_the_methods_name_the_weights_and_input_size_that_the_networks_use():
    for name in ("vgg16", "resnet50", "inception_v3"):
        record, words = WEIGHTS[name], phrase(json_ready(BACKBONES[name]()))
        assert record.repository in words and f"input {record.input_size}×" in words
