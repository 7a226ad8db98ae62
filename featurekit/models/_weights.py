"""What a linear model makes of each named feature: its weight, and its part in a row's answer."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from featurekit._core.estimators import blocks_of, learns_from_labels, names_out, walk
from featurekit._core.routing import call
from featurekit.classifiers import KernelSVM
from featurekit.models._calibration import CalibratedModel
from featurekit.selection import BlockScaler, ClinicalEncoder

_TOLD = 3


@dataclass(frozen=True, eq=False)
class Linear:
    """A model whose margin between two classes is ``(features - centre) @ slopes`` and a constant.

    ``slopes`` has a row for each of ``pairs``, which is positive for the pair's first class.
    ``columns`` has each feature's ``block``, its name as ``feature``, the ``source`` under which
    it is told, and its ``spread`` in training. The features of a network have no name.
    """

    steps: list[Any]
    pairs: list[tuple[Any, Any]]
    slopes: np.ndarray
    centre: np.ndarray
    columns: pd.DataFrame

    @classmethod
    def of(cls, model: Any) -> Self | None:
        """None unless the model is linear in features that have names."""
        inner = model.estimator_ if isinstance(model, CalibratedModel) else model
        steps, blocks = [], {}
        while isinstance(inner := getattr(inner, "best_estimator_", inner), Pipeline):
            blocks = blocks_of(inner)
            *front, inner = (step for _, step in inner.steps if step not in (None, "passthrough"))
            steps += [step for step in front if hasattr(step, "transform")]
        if (found := _slopes(inner)) is None:
            return None
        slopes, centre, spread = found
        given = None if steps else getattr(inner, "feature_names_in_", None)
        for step in steps:
            given = names_out(step, given)
        parts = [_block(name, block) for name, block in blocks.items()] or [_columns("", given)]
        if any(part is None for part in parts):
            return None
        columns = pd.concat(parts, ignore_index=True)
        if len(columns) != slopes.shape[1]:
            return None
        # A block's scaler shares a variance of 1 among those of its columns that vary.
        varying = columns["source"].where(slopes.any(axis=0)).mask(columns["feature"].isna())
        shares = varying.groupby(columns["block"]).transform("nunique").clip(lower=1) ** -0.5
        columns["spread"] = shares.where(columns["is_shared"], 1) if spread is None else spread
        pairs = list(combinations(inner.classes_.tolist(), 2))
        if len(pairs) == 1 and getattr(model, "positive_", pairs[0][1]) == pairs[0][1]:
            pairs, slopes = [pairs[0][::-1]], -slopes
        return cls(steps, pairs, slopes, centre, columns)

    def weights(self) -> pd.DataFrame:
        """How far one standard deviation of each named feature moves the margin, largest first."""
        frames = [
            self.columns[["block", "feature"]].assign(
                towards=first, rather_than=second, weight=slopes * self.columns["spread"]
            )
            for (first, second), slopes in zip(self.pairs, self.slopes, strict=True)
        ]
        table = pd.concat(frames).dropna(subset="feature")
        return table.sort_values("weight", key=abs, ascending=False, ignore_index=True)

    def contributions(self, X: Any, rows: pd.DataFrame, chances: np.ndarray) -> pd.DataFrame:
        """Each source's part in each row's margin, indexed by the class that it speaks for.

        Of more than two classes, the margin is that between the two with the highest ``chances``.
        """
        for step in self.steps:
            X = call(step, "transform", X, rows=rows)
        X = X.toarray() if hasattr(X, "toarray") else np.asarray(X, float)
        classes = list(dict.fromkeys(name for pair in self.pairs for name in pair))
        best = np.argsort(-chances, axis=1, kind="stable")[:, :2]
        if len(classes) == 2:
            best = np.tile([0, 1], (len(X), 1))
        places = list(combinations(range(len(classes)), 2))
        pair = [places.index((min(two), max(two))) for two in best.tolist()]
        parts = (X - self.centre) * self.slopes[pair] * np.sign(best[:, 1:] - best[:, :1])
        table = pd.DataFrame(parts.T).groupby(self.columns["source"], sort=False).sum().T
        return table.set_axis([classes[at] for at in best[:, 0]]).rename_axis(columns=None)


def largest(contributions: pd.DataFrame) -> list[str]:
    """Each row's largest contributions, in words."""
    return [
        f"for {name}: "
        + ", ".join(f"{source} {row[source]:+.2f}" for source in row.abs().nlargest(_TOLD).index)
        for name, row in contributions.iterrows()
    ]


def _slopes(classifier: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray | None] | None:
    """The slopes by pair, the centre, and the features' spread if the classifier knows it."""
    if isinstance(classifier, KernelSVM) and classifier.kernel == "linear":
        own = classifier.machines_
        scale = np.asarray(own["scale"], float)
        spread = scale / np.sqrt(scale.size) if getattr(classifier, "standardise", True) else None
        return own["vectors"] / scale, own["mean"], spread
    slopes = getattr(classifier, "coef_", None)
    if not isinstance(slopes, np.ndarray):
        return None
    if (n_classes := len(classifier.classes_)) == 2:
        slopes = -slopes.reshape(1, -1)
    elif not hasattr(classifier, "support_"):  # Those of SVC are by pair already.
        slopes = np.array([slopes[a] - slopes[b] for a, b in combinations(range(n_classes), 2)])
    return slopes, np.zeros(slopes.shape[1]), None


def _columns(block: str, names: Any) -> pd.DataFrame | None:
    if names is None:
        return None
    frame = pd.DataFrame({"block": block, "feature": np.asarray(names, str), "is_shared": False})
    return frame.assign(source=frame["feature"])


def _block(name: str, block: Pipeline) -> pd.DataFrame | None:
    if (frame := _columns(name, names_out(block))) is None:
        return None
    extractor, frame["is_shared"] = block["extract"], isinstance(block[-1], BlockScaler)
    if any(hasattr(part, "weights_digest") for part in walk(extractor)) or learns_from_labels(
        extractor
    ):
        return frame.assign(feature=None, source=name)
    if isinstance(extractor, ClinicalEncoder):
        owners = {f"{n}={c}": n for n, known in extractor.categories_.items() for c in known}
        frame["source"] = frame["feature"].replace(owners)
    return frame
