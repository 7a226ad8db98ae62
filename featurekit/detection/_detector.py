"""The detector as an estimator."""

import logging
from dataclasses import dataclass
from typing import Any, Self

import joblib
import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from featurekit._core.cache import Cache, Memory
from featurekit._core.checks import check_count, check_range
from featurekit._core.lesions import POINT
from featurekit._core.messages import warn
from featurekit._core.patches import Patch
from featurekit._core.shipped import LUNG_FINDER, OUTLINER, SHIPPED, check_shipped
from featurekit._core.text import option
from featurekit._core.volumes import Volume
from featurekit.datasets import Dataset, list_scans
from featurekit.detection._chest import Chest
from featurekit.detection._features import VERSION, Candidates, find_candidates
from featurekit.detection._learning import (
    PASSES,
    Lesson,
    count_taught,
    fit_pass,
    pasted_lessons,
    strongest,
)
from featurekit.detection._marks import marks_of
from featurekit.detection._pasting import dealt
from featurekit.detection._scans import each_scan
from featurekit.detection._studies import Opened, Study, studies_of
from featurekit.persistence import load_model

LISTED = 0.5  # The least ``nodule_score`` of a finding that is listed.
_MOST_CANDIDATES = {"nodule": 150, "mass": 30}


@dataclass(eq=False, repr=False, kw_only=True)
class NoduleDetector(BaseEstimator):
    """Find nodules and masses: blobs in the lungs, features of rays from each, and two SVMs.

    One pass looks for nodules of 4 to 30 mm, and one for masses. `shipped` is ready to use.

    Parameters
    ----------
    false_per_scan : float
        ``fit`` scales the scores so that about this many false findings a scan reach 0.5, in
        scans that it held out. Their copies with pasted nodules count too, and have more.
    copies : int
        With ``nodules`` to paste: how many copies of each scan get some.
    lung_finder, outliner : str
        The names of the shipped weights that find the lungs and outline the findings: by default
        the newest.
    memory : path, joblib.Memory or None
        Where to cache each scan's candidates.
    n_jobs : int or None
        Scans to work on at once. By default, one for every four cores.
    random_state : int
        The seed for ``fit``.

    Attributes
    ----------
    svms_, scalings_ : dict
        For ``nodule`` and ``mass``: the SVM, and the slope and offset from its margin to log odds.

    Examples
    --------
    >>> from featurekit.datasets import make_phantoms
    >>> chests = make_phantoms(1, 1, unit="scan")
    >>> best = NoduleDetector.shipped().predict(chests.scans).iloc[0]
    >>> mark = chests.marks.iloc[0]
    >>> bool(abs(best["x_mm"] - mark["x_mm"]) < mark["diameter_mm"] / 2)
    True
    """

    false_per_scan: float = 2.0
    copies: int = 4
    lung_finder: str = LUNG_FINDER
    outliner: str = OUTLINER
    memory: Memory = None
    n_jobs: int | None = None
    random_state: int = 0

    @classmethod
    def shipped(cls, **settings: Any) -> Self:
        """Load the fitted detector that comes with featurekit.

        Parameters
        ----------
        **settings
            Parameters to set on it, such as ``memory`` or ``n_jobs``.

        Returns
        -------
        NoduleDetector
            The detector, ready to use.
        """
        return load_model(SHIPPED / "detector.fk").set_params(**settings)

    def fit(self, X: Any, y: Any, ignore: Any = None, nodules: Dataset | None = None) -> Self:
        """Learn from scans in which every nodule is marked.

        The pass for masses needs masses in three scans, either marked or pasted. With fewer, the
        shipped pass is kept.

        Parameters
        ----------
        X : path, table, Volume, or a list of these
            The scans, as for `detect`.
        y : path or DataFrame
            The marks of all their nodules, as for `froc`.
        ignore : path or DataFrame, optional
            Marks of findings that count as neither true nor false.
        nodules : Dataset, optional
            Lesions with masks. They are pasted into the scans, to give more examples.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self.fit_lessons(self.lessons(X, y, ignore, nodules))

    def lessons(
        self, X: Any, y: Any, ignore: Any = None, nodules: Dataset | None = None
    ) -> list[list[Lesson]]:
        """Find each scan's candidates, and label them. This is the first half of ``fit``.

        No patient's nodules are pasted into two scans.

        Parameters
        ----------
        X, y, ignore, nodules
            As for ``fit``.

        Returns
        -------
        list of list
            For each scan, the labelled candidates of the scan and of its copies. Pass some or all
            of the scans to ``fit_lessons``.
        """
        check_count("copies", self.copies)
        self.check_weights()
        scans = list_scans(X)
        studies = studies_of(scans, marks_of(scans, y, ignore))
        work = zip(studies, dealt(nodules, len(studies)), range(len(studies)), strict=True)
        return list(each_scan(self._lessons, list(work), self.n_jobs))

    def fit_lessons(self, scans: list[list[Lesson]]) -> Self:
        """Learn from labelled candidates. This is the second half of ``fit``.

        The halves are separate so that a cross-validation needs to find the candidates only once.

        Parameters
        ----------
        scans : list of list
            What ``lessons`` returned, for the training scans.

        Returns
        -------
        self
            The fitted estimator.
        """
        check_range("false_per_scan", self.false_per_scan, 0, 15)
        self.svms_, self.scalings_, self.version_ = {}, {}, VERSION
        for name in PASSES:
            taught = np.flatnonzero(count_taught(scans, name))
            if len(taught) >= 3:
                # So that every fold has some to learn from.
                ordered = [
                    *(scans[at] for at in taught),
                    *(s for at, s in enumerate(scans) if at not in taught),
                ]
                self.svms_[name], self.scalings_[name] = fit_pass(
                    ordered, name, self.false_per_scan, self.random_state
                )
            elif name == "mass":
                logging.getLogger("featurekit").info("Too few masses: the shipped pass is kept.")
                shipped = self.shipped()
                self.svms_[name], self.scalings_[name] = (
                    shipped.svms_[name],
                    shipped.scalings_[name],
                )
            else:
                raise ValueError(
                    f"a detector needs marked nodules in three scans or more, and candidates hit "
                    f"those of {len(taught)}. Check that the marks are in DICOM's patient axes, or "
                    f"give {option('nodules')} to paste"
                )
        return self

    def predict(self, X: Any) -> pd.DataFrame:
        """Find and score the candidates in each scan.

        Parameters
        ----------
        X : path, table, Volume, or a list of these
            The scans, as for `detect`.

        Returns
        -------
        DataFrame
            Each scan's candidates, best first, with their points and their ``nodule_score``.
        """
        check_is_fitted(self)
        self.check_weights()
        work = [(study,) for study in studies_of(list_scans(X))]
        return pd.concat(each_scan(self._predict, work, self.n_jobs), ignore_index=True)

    def check_weights(self) -> None:
        """Refuse the name of weights that do not ship."""
        check_shipped("lung_finder", self.lung_finder)
        check_shipped("outliner", self.outliner)

    def candidates(self, scan: Volume, chest: Chest) -> dict[str, Candidates]:
        """Find one scan's candidates, or read them from the cache.

        Parameters
        ----------
        scan : Volume
            The scan.
        chest : Chest
            The part of the scan around its lungs, as the detector has prepared it.

        Returns
        -------
        dict
            For the passes ``nodule`` and ``mass``, the candidates' points, radii and features.
        """
        cache = Cache.open(self.memory, "candidates", version=VERSION, lungs=self.lung_finder)
        own_lungs = chest.lungs.shares.array if chest.lungs.are_given else None
        key = joblib.hash((scan.array, scan.affine, own_lungs)) if cache.folder else ""
        if (entry := cache.load(key)) is None:
            found = find_candidates(chest)
            entry = {
                f"{name} {part}": values
                for name in found
                for part, values in found[name]._asdict().items()
            }
            cache.save(key, entry)
        return {
            name: Candidates(*(entry[f"{name} {part}"] for part in Candidates._fields))
            for name in PASSES
        }

    def rank(self, candidates: dict[str, Candidates]) -> pd.DataFrame:
        """Score the candidates of both passes, and put them in one ranking.

        A candidate inside a listed mass counts as part of that mass. Any other candidate is dropped
        if it lies inside a better one.

        Parameters
        ----------
        candidates : dict
            What ``candidates`` returned for one scan.

        Returns
        -------
        DataFrame
            The candidates, best first. Each has its point, ``radius``, ``is_mass`` and
            ``nodule_score``.
        """
        if self.version_ > VERSION:
            raise ValueError("this detector was fitted on newer features: upgrade featurekit")
        frames = []
        for name, (points, radii, features) in candidates.items():
            svm, margins = self.svms_[name], np.empty(0)
            if len(points):
                margins = svm.decision_function(features[:, : svm.n_features_in_])
            odds = self.scalings_[name] @ [margins, np.ones(len(points))]
            frame = pd.DataFrame(points, columns=POINT).assign(
                radius=radii, odds=odds, is_mass=name == "mass"
            )
            frames.append(frame.iloc[strongest(points, radii, odds, _MOST_CANDIDATES[name])])
        found = pd.concat(frames, ignore_index=True)
        points, radii, odds = (
            found[POINT].to_numpy(),
            found["radius"].to_numpy(),
            found["odds"].to_numpy(),
        )
        is_listed_mass = found["is_mass"].to_numpy() & (odds > 0)
        # A mass that is not listed must hide no nodule.
        reaches = np.where(found["is_mass"] & ~is_listed_mass, 0, radii)
        # The pass for masses is allowed fewer false findings, so what it lists is the likelier.
        ratio = PASSES["nodule"].false_share / PASSES["mass"].false_share
        found["odds"] = odds + is_listed_mass * np.log(ratio)
        found = found.iloc[strongest(points, reaches, odds + 1000 * is_listed_mass, len(found))]
        found = found.sort_values("odds", ascending=False, kind="stable", ignore_index=True)
        return found.assign(nodule_score=expit(found["odds"])).drop(columns="odds")

    def _predict(self, study: Study) -> pd.DataFrame:
        opened = self._opened(study)
        listed = opened.series.listed
        found = self.rank(self.candidates(opened.scan, opened.chest))
        found = found.assign(path=listed.path, patient=listed.patient)
        return found[["path", "patient", *POINT, "nodule_score"]]

    def _lessons(self, study: Study, nodules: list[Patch], at: int) -> list[Lesson]:
        opened = self._opened(study)
        marks = opened.series.marks
        sentence = opened.empty_marks()
        if sentence:
            warn("points_miss", sentence, opened.series.listed.path)
        lessons = [Lesson(self.candidates(opened.scan, opened.chest), marks)]
        if nodules:
            rng = np.random.default_rng([self.random_state, at])
            lessons += pasted_lessons(opened, nodules, self.copies, self.lung_finder, rng)
        return lessons

    def _opened(self, study: Study) -> Opened:
        try:
            return study.open(self.lung_finder)
        except ValueError as error:
            raise ValueError(f"{study.choices[0].listed.path}: {error}") from None
