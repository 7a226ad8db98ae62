"""Draw the manual's pictures into docs/pictures/, from the phantoms that the tutorials use.

python docs/draw_pictures.py
"""

import io
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image
from sklearn.metrics import RocCurveDisplay

from featurekit import detect, follow, make_model, predict, train
from featurekit.datasets import Volume, load_lesions, make_follow_up, make_phantoms
from featurekit.detection import Detection, outline
from featurekit.evaluation import evaluate
from featurekit.preprocessing import LesionCropper, LungSegmenter

FOLDER = Path(__file__).parent / "pictures"
ORANGE = "#ff7800"
LUNG = {"vmin": -1250, "vmax": 250}


def save(figure: Figure, path: Path) -> None:
    """Write a small file: a JPEG, or for a chart a PNG of few colours."""
    figure.savefig(drawn := io.BytesIO(), dpi=100, bbox_inches="tight")
    plt.close(figure)
    picture = Image.open(drawn).convert("RGB")
    if path.suffix == ".png":
        picture = picture.quantize(128, Image.Quantize.MAXCOVERAGE, kmeans=5)
    picture.save(path, optimize=True, quality=85)


def show(axes: Axes, image: np.ndarray, title: str = "", **settings: float) -> None:
    axes.imshow(image, cmap="gray", **({"vmin": 0, "vmax": 255} | settings))
    axes.set_title(title, fontsize=11)
    axes.set_axis_off()


def findings(found: Detection, scan: int) -> list[tuple[np.ndarray, pd.Series]]:
    """Each listed finding of a scan, with the picture that the report has of it."""
    rows = [row for _, row in found.nodules.loc[[scan]].iterrows()]
    views = found.examined[scan].findings[: len(rows)]
    return [
        (np.asarray(Image.open(io.BytesIO(view.picture))), row)
        for view, row in zip(views, rows, strict=True)
    ]


def scan_to_nodules(scan: Volume, listed: list[tuple[np.ndarray, pd.Series]]) -> Figure:
    figure, axes = plt.subplot_mosaic(
        [["scan", "arrow", *range(len(listed))]],
        figsize=(9, 3.1),
        width_ratios=[2.4, 0.7] + [1] * len(listed),
        layout="constrained",
    )
    _, y, _ = scan.to_index(listed[0][1][["x_mm", "y_mm", "z_mm"]].to_numpy(float))
    aspect = scan.spacing[0] / scan.spacing[2]
    show(axes["scan"], scan.array[::-1, round(y)], "A scan (synthetic)", aspect=aspect, **LUNG)
    axes["arrow"].set_axis_off()
    axes["arrow"].annotate("", (0.95, 0.5), (0.05, 0.5), arrowprops={"color": ORANGE, "width": 3})
    axes["arrow"].text(0.5, 0.57, "detect", ha="center", family="monospace", fontsize=11)
    for at, (views, row) in enumerate(listed):
        side = len(views)
        axial, coronal = views[:, :side], views[:, side + 3 : 2 * side + 3]
        title = f"{row.mean_diameter_mm:.0f} mm, {row.volume_mm3 / 1000:.1f} ml"
        show(axes[at], np.vstack([axial, np.full((3, side, 3), 255, np.uint8), coronal]), title)
    return figure


def report_rows(listed: list[tuple[np.ndarray, pd.Series]]) -> Figure:
    figure, axes = plt.subplots(len(listed), figsize=(6, 1.75 * len(listed)), layout="constrained")
    for each, (views, row) in zip(axes, listed, strict=True):
        title = f"{row.mean_diameter_mm:.0f} mm, nodule score {row.nodule_score:.2f}"
        show(each, views, title)
    return figure


def click_to_outline(scan: Volume, point: tuple[float, float, float]) -> Figure:
    figure, (left, right) = plt.subplots(1, 2, figsize=(4.6, 2.5), layout="constrained")
    z, y, x = np.round(scan.to_index(point)).astype(int)
    near = z, slice(y - 25, y + 26), slice(x - 25, x + 26)
    show(left, scan.array[near], "The click", **LUNG)
    left.plot(25, 25, "+", color=ORANGE, markersize=14, markeredgewidth=2)
    show(right, scan.array[near], "Its outline", **LUNG)
    right.contour(outline(scan, point)[near], [0.5], colors=ORANGE)
    return figure


def then_and_now() -> Figure:
    scans = make_follow_up()
    growth = follow(scans.earlier, scans.later, days=365)
    statuses = growth.nodules["status"].tolist()
    figure, rows = plt.subplots(3, 2, figsize=(6.4, 5.6), layout="constrained")
    for (left, right), status in zip(rows, ("grown", "new", "gone"), strict=True):
        pictures = growth.compared[0].pictures[statuses.index(status)]
        show(left, np.asarray(Image.open(io.BytesIO(pictures.earlier))), f"{status}: earlier")
        show(right, np.asarray(Image.open(io.BytesIO(pictures.later))), f"{status}: later")
    return figure


def crops() -> Figure:
    data = make_phantoms(6, 2, unit="lesion")
    pictures = LesionCropper().fit_transform(data.images)
    figure, rows = plt.subplots(2, 6, figsize=(7.2, 2.9), layout="constrained")
    for axes, label in zip(rows, ("benign", "malignant"), strict=True):
        for each, row in zip(axes, np.flatnonzero(data.labels == label), strict=True):
            show(each, pictures[row], label)
    return figure


def roc_curves() -> Figure:
    with tempfile.TemporaryDirectory() as folder:
        make_phantoms(24, 2, unit="lesion").save(f"{folder}/ours")
        make_phantoms(12, 2, unit="lesion", random_state=1).save(f"{folder}/theirs")
        ours, theirs = (load_lesions(f"{folder}/{name}/points.csv") for name in ("ours", "theirs"))
        model = make_model(ours, backbones=["profile", "size"], memory=folder)
        tested = evaluate(model, ours).predictions
        answers = predict(train(model, ours, sensitivity=0.9), theirs).rows
    figure, (left, right) = plt.subplots(1, 2, figsize=(7.6, 3.8), layout="constrained")
    curves = []
    names = {tested["model"].iloc[0]: "headline", "control/size": "diameter alone"}
    for name, words in (names | {"control/lesion_blanked": "lesion blanked"}).items():
        rows = tested[tested["model"] == name]
        curves.append((left, words, rows["label"], rows["score_malignant"]))
    curves.append((right, "locked model", theirs.labels, answers["probability_malignant"]))
    curves.append((right, "diameter alone", theirs.labels, answers["diameter_mm"]))
    for axes, name, labels, scores in curves:
        RocCurveDisplay.from_predictions(labels, scores, pos_label="malignant", name=name, ax=axes)
    for axes, title in ((left, "Ours, cross-validated"), (right, "Theirs")):
        axes.plot([0, 1], [0, 1], ":", color="grey")
        axes.set(title=title, xlabel="1 − specificity", ylabel="sensitivity")
        axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
        axes.legend(loc="lower right", fontsize=8, framealpha=1)
    return figure


def slices() -> Figure:
    data = make_phantoms(3, 1)
    figure, (above, below) = plt.subplots(2, 3, figsize=(5.4, 3.9), layout="constrained")
    for at, lungs in enumerate(LungSegmenter().fit_transform(data.images)):
        show(above[at], data.images[at], data.labels[at])
        show(below[at], lungs)
    return figure


def draw(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    scans = make_phantoms(2, 2, unit="scan").scans
    found = detect(scans)
    save(scan_to_nodules(scans["chest-001"], findings(found, 1)[:3]), folder / "detect.jpg")
    save(report_rows(findings(found, 0)[:4]), folder / "findings.jpg")
    save(click_to_outline(scans["chest-001"], (86, 31, -313)), folder / "outline.jpg")
    save(then_and_now(), folder / "growth.jpg")
    save(crops(), folder / "crops.jpg")
    save(roc_curves(), folder / "roc.png")
    save(slices(), folder / "slices.jpg")


if __name__ == "__main__":
    draw(FOLDER)
