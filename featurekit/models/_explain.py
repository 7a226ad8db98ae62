"""Heat maps by occlusion: wipe part of a slice, and see how far the decision moves."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, TypeAlias

import cv2
import numpy as np
from scipy.ndimage import distance_transform_edt
from sklearn.pipeline import Pipeline

from featurekit._core.estimators import best_of, walk
from featurekit._core.fitting import score
from featurekit._core.images import ArraySlice, Images, Slice
from featurekit._core.lesions import AXIAL, BaseLesion, Crop, DerivedLesion
from featurekit._core.masks import own_masks
from featurekit._core.patches import Patch
from featurekit._core.pixels import bounds, disk
from featurekit._core.progress import progress
from featurekit.datasets import as_images
from featurekit.models._calibration import CalibratedModel
from featurekit.preprocessing import LesionCropper, LungSegmenter

Cell: TypeAlias = tuple[slice, slice]  # Its rows and its columns.

_GRID = 4
#: How many of each round's cells are quartered for the next: 16 + 24 + 20 copies in all.
_REFINED = (6, 5, 0)


@dataclass(frozen=True, eq=False)
class Explanation:
    """What moved a model's decision on one slice.

    Attributes
    ----------
    heat : ndarray of the slice's shape, float32
        Positive where wiping the slice weakens the model's margin for ``label``, negative where
        that strengthens it. The largest magnitude is 1, unless nothing moved the decision.
    label : the model's answer for the slice
    lung_share : float
        The share of all heat, of either sign, that lies in the lungs. A mass on their edge
        counts as lung if it leaves a narrow dent; a broad one, or one that merges with the heart,
        counts only in part. NaN with no lungs or no heat. It is NaN for a lesion too: features are
        pooled at its centre, so heat lies there whether or not the model has learnt anything.
    """

    heat: np.ndarray
    label: Any
    lung_share: float


def explain(model: Any, images: Any) -> list[Explanation]:
    """Map what a fitted pipeline or ``CalibratedModel`` relies on in each slice.

    Each cell of a 4×4 grid in turn is wiped to the plain grey of lung, body or air, and the cells
    that matter most are quartered, twice. The change in the margin is shared among the pixels that
    the wiping changed. A slice costs at most 60 more passes through the whole model, and a
    segmenter in it keeps the region that it found in the intact slice. So the map cannot show what
    a model reads from that region's outline. A lesion's map is of its axial crop, wiped to lung.

    Parameters
    ----------
    model : fitted classifier that takes images
        The model whose answers are to be explained.
    images : slices or lesions
        The images to explain.

    Returns
    -------
    list of Explanation
        One for each image.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import FunctionTransformer
    >>> from featurekit.classifiers import KernelSVM
    >>> from featurekit.datasets import make_phantoms
    >>> data = make_phantoms(6, 1, size=64)
    >>> pixels = FunctionTransformer(lambda X: np.array([image.ravel() for image in X]))
    >>> model = make_pipeline(pixels, KernelSVM("linear")).fit(data.images, data.labels)
    >>> explain(model, data.images[:1])[0].heat.shape
    (64, 64)
    """
    slices = as_images(images)
    stacked = getattr(images, "ndim", 1) == 3
    labels = np.asarray(model.predict(images if stacked else slices)).tolist()
    scorer = best_of(model.estimator_ if isinstance(model, CalibratedModel) else model)
    explanations = []
    for item, label in zip(progress(slices.slices, "Heat maps"), labels, strict=True):
        if isinstance(item, BaseLesion):
            explanations.append(_explain_lesion(scorer, item, label))
        else:
            explanations.append(_explain_slice(scorer, item, label, stacked))
    return explanations


def _explain_slice(model: Any, item: Slice, label: Any, stacked: bool) -> Explanation:
    stages = LungSegmenter().stages(item)
    pixels, wiped, lungs = stages["slice"], _wiped(stages), _with_dents(stages["lungs"] > 0)
    scores, seen = _scorer_with_fixed_masks(model, item, stacked)
    column = np.asarray(model.classes_).tolist().index(label)

    def margins(cells: list[Cell]) -> np.ndarray:
        copies = [pixels.copy() for _ in cells]
        for copy, cell in zip(copies, cells, strict=True):
            copy[cell] = wiped[cell]
        return class_margins(scores(copies))[:, column]

    heat = occlusion_map(margins, cv2.absdiff(pixels, wiped) * seen, bounds(seen))
    heat = cv2.GaussianBlur(heat, (0, 0), max(pixels.shape) / 64) * seen
    size = np.abs(heat)
    share = size[lungs].sum() / size.sum() if size.any() and lungs.any() else np.nan
    return Explanation(heat / (size.max() or 1), label, min(float(share), 1.0))


def _explain_lesion(model: Any, lesion: BaseLesion, label: Any) -> Explanation:
    """A cell of the axial crop is wiped to lung at every height, so that each plane loses it."""
    shown, patch = lesion.with_crop(Crop()), lesion.patch()
    pixels, offsets = shown.load(), patch.offsets()
    rows, columns = np.moveaxis((offsets[..., 1:] / patch.field_mm + 0.5) * len(pixels), -1, 0)
    column = np.asarray(model.classes_).tolist().index(label)
    for cropper in (part for part in walk(model) if isinstance(part, LesionCropper)):
        lesion = cropper.centred(lesion)  # Once, or each wiping would move the crop too.

    def wiped(cell: Cell) -> BaseLesion:
        (top, bottom), (left, right) = ((side.start or 0, side.stop) for side in cell)
        where = (rows >= top) & (rows < bottom) & (columns >= left) & (columns < right)
        return DerivedLesion(lesion, partial(Patch.wiped, where=where), f"wiped {cell}")

    def margins(cells: list[Cell]) -> np.ndarray:
        return class_margins(score(model, Images(map(wiped, cells))).scores)[:, column]

    frame = np.s_[0 : len(pixels), 0 : len(pixels)]
    change = cv2.absdiff(pixels, Crop(planes=AXIAL).pictures(patch.wiped(np.True_))[0])
    heat = cv2.GaussianBlur(occlusion_map(margins, change, frame), (0, 0), len(pixels) / 64)
    return Explanation(heat / (np.abs(heat).max() or 1), label, np.nan)


def _scorer_with_fixed_masks(
    model: Any, item: Slice, stacked: bool
) -> tuple[Callable[[list[np.ndarray]], np.ndarray], np.ndarray]:
    """A scorer of altered copies that keeps the masks of ``item``, and the pixels it can see."""
    intact = Images([item])
    segmenter = next((part for part in walk(model) if isinstance(part, LungSegmenter)), None)
    mask = (LungSegmenter().lungs(intact) if segmenter is None else segmenter.regions(intact))[0]
    segments_first = isinstance(model, Pipeline) and model[0] is segmenter
    seen = np.ones(mask.shape, bool)
    if segments_first and mask.any() and model[0].roi in ("mask", "crop"):
        seen[:] = False
        seen[mask > 0 if model[0].roi == "mask" else bounds(mask > 0)] = True

    @own_masks()
    def scores(copies: list[np.ndarray]) -> np.ndarray:
        if stacked and segmenter is None:
            return score(model, np.stack(copies)).scores
        region = ArraySlice(mask)
        X = Images(ArraySlice(copy, region) for copy in copies)
        if not segments_first:
            return score(model, X).scores
        # Later steps work inside the lungs proper, which the wider region must not replace.
        X, lungs = model[0].transform(X), model[0].transform(intact).slices[0].mask
        return score(model[1:], Images(ArraySlice(shown, lungs) for shown in X)).scores

    return scores, seen


def _wiped(stages: dict[str, np.ndarray]) -> np.ndarray:
    """The slice in three plain greys. The whole region turns to lung, so that any mass goes."""
    pixels, lungs, body = stages["slice"], stages["lungs"] > 0, stages["body"] > 0
    chest = lungs | (cv2.erode(stages["region"], disk(max(pixels.shape) / 50)) > 0)
    wiped = pixels.copy()
    for zone, typical in ((~body, ~body), (body, body & ~chest), (chest, lungs)):
        if typical.any():
            wiped[zone] = np.median(pixels[typical])
    return wiped


def _with_dents(lungs: np.ndarray) -> np.ndarray:
    """Close each lung over the dents that masses leave, but not over the heart or mediastinum."""
    if not lungs.any():
        return lungs
    radius, columns = max(lungs.shape) // 12 + 1, bounds(lungs)[1]
    left = np.arange(lungs.shape[1]) < (columns.start + columns.stop) / 2
    closed = lungs.copy()
    for side in (lungs & left, lungs & ~left):
        if side.any():
            grown = distance_transform_edt(~np.pad(side, radius)) <= radius
            closed |= distance_transform_edt(grown)[radius:-radius, radius:-radius] > radius
    return closed


def occlusion_map(
    margins: Callable[[list[Cell]], np.ndarray], change: np.ndarray, frame: Cell
) -> np.ndarray:
    """Sum the rounds' maps. A cell that is not quartered keeps its values in later rounds."""
    total, latest = np.zeros((2, *change.shape), np.float32)
    cells = _divide(frame, _GRID)
    for n_refined in _REFINED:
        cells = [cell for cell in cells if change[cell].any()]
        found = margins([np.s_[:0, :0], *cells])
        drops = found[0] - found[1:]
        for cell, drop in zip(cells, drops, strict=True):
            latest[cell] = change[cell] * (drop / change[cell].sum())
        total += latest
        strongest = np.argsort(-np.abs(drops), kind="stable")[:n_refined]
        cells = [quarter for i in strongest for quarter in _divide(cells[i], 2)]
    return total


def class_margins(scores: np.ndarray) -> np.ndarray:
    """Each class's lead over the mean, on a scale that neither jumps nor saturates."""
    n = scores.shape[1]
    votes = np.rint(scores)
    rest = scores - votes
    if (scores >= 0).all() and np.allclose(scores.sum(axis=1), 1, atol=1e-4):
        scores = np.log(np.maximum(scores, 1e-30))
    elif n > 2 and (votes.sum(axis=1) == n * (n - 1) / 2).all() and (np.abs(rest) < 1 / 3).all():
        # One-against-one SVMs give votes + m / (3 |m| + 3), where m sums the class's margins.
        scores = 3 * rest / (1 - 3 * np.abs(rest))
    return scores - scores.mean(axis=1, keepdims=True)


def _divide(cell: Cell, parts: int) -> list[Cell]:
    def divide(side: slice) -> list[slice]:
        edges = np.linspace(side.start, side.stop, parts + 1, dtype=int)
        return [slice(start, stop) for start, stop in pairwise(edges)]

    rows, columns = cell
    return [(row, column) for row in divide(rows) for column in divide(columns)]
