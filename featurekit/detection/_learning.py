"""Teaching the detector: labelled candidates of each scan, and an SVM for each pass."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from sklearn.linear_model import LogisticRegression

from featurekit._core.patches import Patch
from featurekit.classifiers import KernelSVM
from featurekit.detection._aorta import with_aorta
from featurekit.detection._chest import Chest
from featurekit.detection._features import Candidates, find_candidates
from featurekit.detection._grids import closed
from featurekit.detection._lungs import Lungs
from featurekit.detection._marks import Marks
from featurekit.detection._pasting import Pasted, rescanned, with_nodules
from featurekit.detection._studies import Opened


class Pass(NamedTuple):
    """What one of the detector's two SVMs is taught. Sizes are diameters in millimetres."""

    smallest: float
    largest: float
    #: A mark below this size is taught as false. Or the pass for masses would take any nodule for
    #: one, and hide those beside it.
    false_below: float
    #: Its share of the false findings that are allowed.
    false_share: float


PASSES = {"nodule": Pass(0, 34, 0, 0.92), "mass": Pass(26, np.inf, 18, 0.08)}
_MOST_POSITIVES, _MOST_NEGATIVES = 9000, 4000
_FOLDS = 4


@dataclass(frozen=True, eq=False)
class Lesson:
    """The candidates of one version of a scan, with its marks. ``pasted`` are among those."""

    candidates: dict[str, Candidates]
    marks: Marks
    pasted: Sequence[Pasted] = ()

    def labels(self, name: str) -> np.ndarray:
        """1 for a candidate that is centred on a nodule of its size, 0 for a false one, else -1."""
        points, radii, _ = self.candidates[name]
        taught = PASSES[name]
        marks = self.marks.of_at_least(taught.false_below)
        sizes = np.where(marks.nodules[:, 3] > 0, marks.nodules[:, 3], 8)
        gaps = np.linalg.norm(points[:, None] - marks.nodules[:, :3], axis=2)
        ratios = 2 * radii[:, None] / sizes
        fits = (gaps <= 0.3 * sizes + 0.5) & (ratios > 0.35) & (ratios < 1.7)
        is_nodule = (fits & (sizes > taught.smallest) & (sizes < taught.largest)).any(axis=1)
        # A mask can be far from round, so the rim of a mark teaches nothing.
        is_false = marks.are_false(points) & (gaps > 0.65 * sizes).all(axis=1)
        return np.select([is_nodule, is_false], [1, 0], -1)


def pasted_lessons(
    opened: Opened,
    nodules: Sequence[Patch],
    copies: int,
    lung_finder: str,
    rng: np.random.Generator,
) -> Iterator[Lesson]:
    """``copies`` of a scan with nodules and masses pasted in.

    All but the first are rescanned. They get a wide aorta and lungs that are too large, in turn.
    """
    marks = opened.series.marks
    for copy in range(copies):
        scan, taken = opened.scan, marks.balls()
        if copy % 2 == 0:
            scan, aorta = with_aorta(scan, opened.chest, Marks(marks.nodules).balls(), rng)
            taken = np.vstack([taken, aorta[::4]])
        scan, pasted = with_nodules(scan, opened.chest, nodules, taken, rng)
        scan = rescanned(scan, rng) if copy else scan
        lungs = Lungs.of(scan, lung_finder)
        candidates = find_candidates(Chest.of(scan, _bulging(lungs, rng) if copy % 2 else lungs))
        added = [[*each.point, each.diameter] for each in pasted]
        yield Lesson(candidates, replace(marks, nodules=np.vstack([marks.nodules, *added])), pasted)


def _bulging(lungs: Lungs, rng: np.random.Generator) -> Lungs:
    """With the dents filled that the aorta, the hilum and the heart make.

    The lung finder can take these for masses, though hardly in a scan that it learnt from.
    """
    shares, is_left = lungs.shares.array, lungs.leftness.array > 0.5
    radius = rng.uniform(25, 60) / lungs.shares.spacing[0]
    sides = [closed((shares > 0.5) & own, radius) for own in (is_left, ~is_left)]
    dents = np.logical_or(*sides) & ~ndimage.binary_dilation(shares > 0.5)
    bulges = ndimage.gaussian_filter(ndimage.maximum_filter(dents, 3).astype(np.float32), 0.6)
    larger = np.maximum(shares, rng.uniform(0.75, 0.95) * bulges)
    return replace(lungs, shares=replace(lungs.shares, array=larger))


def strongest(points: np.ndarray, radii: np.ndarray, scores: np.ndarray, most: int) -> np.ndarray:
    """The best candidates, in order, less each that lies inside a better one."""
    kept: list[int] = []
    for at in np.argsort(-scores, kind="stable"):
        if np.all(np.linalg.norm(points[kept] - points[at], axis=1) > np.maximum(radii[kept], 3)):
            kept.append(at)
        if len(kept) == most:
            break
    return np.array(kept, int)


def fit_pass(
    scans: Sequence[Sequence[Lesson]], name: str, false_per_scan: float, seed: int
) -> tuple[KernelSVM, np.ndarray]:
    """One pass's SVM, and the slope and offset that turn its margins into log odds.

    Those are 0 where scans that it never saw get ``false_per_scan`` false findings.
    """
    folds, false, true = np.arange(len(scans)) % _FOLDS, [], []
    for fold in np.unique(folds):
        svm = _fit_svm([s for s, own in zip(scans, folds, strict=True) if own != fold], name, seed)
        for lesson in (
            lesson for at in np.flatnonzero(folds == fold).tolist() for lesson in scans[at]
        ):
            points, radii, features = lesson.candidates[name]
            margins = svm.decision_function(features) if len(points) else np.empty(0)
            best = strongest(points, radii, margins, 150)
            false.append(margins[best][lesson.marks.are_false(points[best])][:20])
            true.append(margins[best][lesson.labels(name)[best] == 1])
    allowed = round(false_per_scan * PASSES[name].false_share * len(false))
    wrong, right = np.sort(np.concatenate(false))[::-1], np.concatenate(true)
    labels = np.r_[np.zeros(len(wrong)), np.ones(len(right))]
    fitted = LogisticRegression().fit(np.r_[wrong, right][:, None], labels)
    slope = max(float(fitted.coef_[0, 0]), 0.1)
    return _fit_svm(scans, name, seed), slope * np.array([1, -wrong[min(allowed, len(wrong) - 1)]])


def count_taught(scans: Sequence[Sequence[Lesson]], name: str) -> list[int]:
    """For each scan, the candidates of a pass that show what it is to find."""
    return [sum(int((lesson.labels(name) == 1).sum()) for lesson in own) for own in scans]


def _fit_svm(scans: Sequence[Sequence[Lesson]], name: str, seed: int) -> KernelSVM:
    """On some of the false candidates, and again with those that the first fit found hardest."""
    lessons = [lesson for own in scans for lesson in own]
    X = np.vstack([lesson.candidates[name].features for lesson in lessons])
    y = np.concatenate([lesson.labels(name) for lesson in lessons])
    rng, svm = np.random.default_rng(seed), KernelSVM("medium_gaussian", C=3, solver="libsvm")
    true, false = (rng.permutation(np.flatnonzero(y == label)) for label in (1, 0))
    false, rest = false[:_MOST_NEGATIVES], false[_MOST_NEGATIVES:]
    if len(rest):
        rows = np.r_[true[: _MOST_NEGATIVES // 2], false]
        margins = svm.fit(X[rows], y[rows]).decision_function(X[rest])
        false = np.r_[false, rest[np.argsort(-margins, kind="stable")[:_MOST_NEGATIVES]]]
    rows = np.r_[true[:_MOST_POSITIVES], false]
    return svm.fit(X[rows], y[rows])
