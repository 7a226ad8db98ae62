"""What a linear model makes of each named feature: its weight, and its part in a row's answer."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline, make_pipeline

from featurekit._core.estimators import blocks_of, learns_from_labels, names_out, walk
from featurekit._core.fitting import flattened
from featurekit._core.routing import call
from featurekit._core.text import in_a_sentence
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
        fitted = model.estimator_ if isinstance(model, CalibratedModel) else model
        steps, classifier = flattened(fitted)
        coefficients = _coefficients(classifier)
        if coefficients is None:
            return None
        slopes = coefficients.slopes
        columns = _describe_columns(steps, classifier)
        if columns is None or len(columns) != slopes.shape[1]:
            return None
        spread = coefficients.spread
        columns["spread"] = _spread_in_blocks(columns, slopes) if spread is None else spread

        pairs = list(combinations(classifier.classes_.tolist(), 2))
        first, second = pairs[0]
        if len(pairs) == 1 and getattr(model, "positive_", second) == second:
            pairs, slopes = [(second, first)], -slopes  # The class to find comes first.
        return cls(steps, pairs, slopes, coefficients.centre, columns)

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
        if len(classes) == 2:
            best, runner_up = np.zeros(len(X), int), np.ones(len(X), int)
        else:
            best, runner_up = np.argsort(-chances, axis=1, kind="stable")[:, :2].T

        all_pairs = list(combinations(range(len(classes)), 2))
        ordered = zip(np.minimum(best, runner_up), np.maximum(best, runner_up), strict=True)
        slopes = self.slopes[[all_pairs.index(pair) for pair in ordered]]
        towards_best = np.sign(runner_up - best)[:, None]
        by_feature = pd.DataFrame((X - self.centre) * slopes * towards_best)
        by_source = by_feature.T.groupby(self.columns["source"], sort=False).sum().T
        return by_source.set_axis([classes[place] for place in best]).rename_axis(columns=None)


def largest(contributions: pd.DataFrame) -> list[str]:
    """Each row's largest contributions, in words."""
    texts = []
    for name, row in contributions.iterrows():
        sources = row.abs().nlargest(_TOLD).index
        parts = ", ".join(f"{each} {row[each]:+.2f}" for each in sources)
        texts.append(f"for {in_a_sentence(name)}: {parts}")
    return texts


@dataclass(frozen=True)
class _Coefficients:
    """Those of a linear classifier. ``spread`` is that of its features, if it knows them."""

    slopes: np.ndarray  # A row for each pair of classes.
    centre: np.ndarray
    spread: np.ndarray | None = None


def _coefficients(classifier: Any) -> _Coefficients | None:
    if isinstance(classifier, KernelSVM) and classifier.kernel == "linear":
        machines = classifier.machines_
        scale = np.asarray(machines["scale"], float)
        spread = scale / np.sqrt(scale.size) if getattr(classifier, "standardise", True) else None
        return _Coefficients(machines["vectors"] / scale, machines["mean"], spread)

    slopes = getattr(classifier, "coef_", None)
    if not isinstance(slopes, np.ndarray):
        return None
    n_classes = len(classifier.classes_)
    if n_classes == 2:
        slopes = -slopes.reshape(1, -1)
    elif not hasattr(classifier, "support_"):  # Those of SVC are by pair already.
        slopes = np.array([slopes[a] - slopes[b] for a, b in combinations(range(n_classes), 2)])
    return _Coefficients(slopes, np.zeros(slopes.shape[1]))


def _describe_columns(steps: list[Any], classifier: Any) -> pd.DataFrame | None:
    """A row for each of the classifier's features. None if some have no name."""
    blocks = blocks_of(make_pipeline(*steps[-1:], classifier))
    if blocks:
        parts = [_describe_block(name, block) for name, block in blocks.items()]
        return None if any(part is None for part in parts) else pd.concat(parts, ignore_index=True)
    names = None if steps else getattr(classifier, "feature_names_in_", None)
    for step in steps:
        names = names_out(step, names)
    return _named_columns("", names)


def _named_columns(block: str, names: Any) -> pd.DataFrame | None:
    if names is None:
        return None
    names = np.asarray(names, str)
    return pd.DataFrame({"block": block, "feature": names, "is_scaled": False, "source": names})


def _describe_block(name: str, block: Pipeline) -> pd.DataFrame | None:
    columns = _named_columns(name, names_out(block))
    if columns is None:
        return None
    columns["is_scaled"] = isinstance(block[-1], BlockScaler)
    extractor = block["extract"]
    is_pretrained = any(hasattr(part, "weights_digest") for part in walk(extractor))
    if is_pretrained or learns_from_labels(extractor):  # A network's features are told together.
        return columns.assign(feature=None, source=name)
    if isinstance(extractor, ClinicalEncoder):  # So are a column's categories.
        owners = {
            f"{column}={category}": column
            for column, categories in extractor.categories_.items()
            for category in categories
        }
        columns["source"] = columns["feature"].replace(owners)
    return columns


def _spread_in_blocks(columns: pd.DataFrame, slopes: np.ndarray) -> pd.Series:
    """A block's scaler shares a variance of 1 among those of its columns that vary."""
    varying = columns["source"].where(slopes.any(axis=0)).mask(columns["feature"].isna())
    n_varying = varying.groupby(columns["block"]).transform("nunique").clip(lower=1)
    return (n_varying**-0.5).where(columns["is_scaled"], 1)
