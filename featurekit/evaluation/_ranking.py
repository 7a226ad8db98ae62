"""Which features the headline used: described in each fold, and then ranked over all of them."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.pipeline import FeatureUnion, Pipeline

from featurekit._core.images import Images
from featurekit.datasets import feature_names
from featurekit.evaluation._cases import Cases
from featurekit.selection import ShannonEntropySelector

log = logging.getLogger("featurekit")

#: The header of features.csv.
COLUMNS = ["block", "feature", "entropy_score", "share_kept", "higher_in"]


def describe_block(
    block: Any, names: Sequence[Any], selector: Any, X: Any, y: np.ndarray
) -> pd.DataFrame:
    """One line for each column of the training rows ``X``, which a fitted ``selector`` was given.

    An entropy selector has the scores already, and needs no ``X``. Without either, there are none.
    """
    scorer = selector if hasattr(selector, "class_means_") else None
    if scorer is None and X is not None and not sparse.issparse(X):
        scorer = ShannonEntropySelector().fit(_filled(np.asarray(X)), y)
    k = getattr(selector, "k", None) if getattr(selector, "rule", "k") == "k" else None
    frame = pd.DataFrame({"block": block, "feature": np.asarray(names, str)})
    frame["kept"] = selector.get_support() if hasattr(selector, "get_support") else True
    frame["k"] = k if isinstance(k, int) else np.nan
    if scorer is None:
        return frame.assign(entropy_score=np.nan, higher_in=None)
    means = scorer.class_means_
    higher = np.where(scorer.scores_ > 0, np.unique(y).astype(str)[means.argmax(axis=0)], None)
    return frame.assign(entropy_score=scorer.scores_, higher_in=higher)


def _filled(X: np.ndarray) -> np.ndarray:
    """With the median in place of all that is no number. Some classifiers take such cells."""
    if X.dtype.kind in "biuf" and not np.isnan(X).any():
        return X
    values = pd.DataFrame(X).apply(pd.to_numeric, errors="coerce")
    return values.fillna(values.median()).fillna(0).to_numpy(float)


def names_out(transformer: Any, given: Any = None) -> np.ndarray | None:
    """The names of a fitted transformer's columns, or None if some step does not say."""
    if isinstance(transformer, Pipeline):  # Steps from images to images have no names to give.
        for _, step in transformer.steps:
            given = given if step in (None, "passthrough") else names_out(step, given)
        return given
    try:
        return np.asarray(transformer.get_feature_names_out(given), object)
    except (AttributeError, ValueError, TypeError):
        return None


def describe_pipeline(model: Any, train: Cases) -> pd.DataFrame | None:
    """Describe the features of a user's fitted model, as far as its steps have names."""
    model, X = getattr(model, "best_estimator_", model), train.model_input()
    steps = [step for _, step in model.steps[:-1]] if isinstance(model, Pipeline) else []
    names = list(X) if isinstance(X, pd.DataFrame) else None
    names = train.feature_names() if train.blocks and names is None else names
    # To pass images through again could take as long as the fit did.
    is_table = not isinstance(train.X, Images) and train.X.ndim == 2
    if is_table and names is None:
        return None
    try:
        frames = list(_branches("features", steps, names, X if is_table else None, train.labels))
    except Exception as error:  # The steps are the user's own, and may fail in any way.
        log.warning("The model's features cannot be listed: %s", error)
        return None
    if not frames:
        return None
    frame = pd.concat(frames, ignore_index=True)
    blocks = {n: block for block, own in feature_names(train.blocks).items() for n in own}
    blocks |= dict.fromkeys(train.clinical, "clinical")
    source = frame["feature"].str.replace(r"^.*?__|=.*$", "", regex=True)
    known = frame["feature"].map(blocks).fillna(source.map(blocks))
    frame["block"] = frame["block"].mask((frame["block"] == "features") & known.notna(), known)
    return frame


def _branches(
    block: str, steps: list[Any], names: Any, X: Any, y: np.ndarray
) -> Iterator[pd.DataFrame]:
    """Describe the input of the last selector, or else each branch of a union, or the output."""
    steps = [step for step in steps if step not in (None, "passthrough")]
    steps = [step for step in steps if not hasattr(step, "fit_resample")]
    selectors = [at for at, step in enumerate(steps) if hasattr(step, "get_support")]
    unions = [at for at, step in enumerate(steps) if isinstance(step, FeatureUnion)]
    stop = (selectors or unions or [len(steps)])[-1]
    last = steps[stop] if stop < len(steps) else None
    for step in steps[:stop]:
        names, X = names_out(step, names), None if X is None else step.transform(X)
    if isinstance(last, FeatureUnion):
        for name, branch in last.transformer_list:
            if not isinstance(branch, str):
                own = [s for _, s in branch.steps] if isinstance(branch, Pipeline) else [branch]
                yield from _branches(name, own, names, X, y)
    elif names is not None and (X is None or X.shape[1] == len(names)):
        yield describe_block(block, names, last, X, y)


def rank_features(folds: Sequence[pd.DataFrame | None]) -> pd.DataFrame | None:
    """Each feature's mean score, the share of folds that kept it, and its usual direction."""
    frames = [frame for frame in folds if frame is not None]
    if not frames:
        return None
    lines, key = pd.concat(frames), ["block", "feature"]
    ranked = lines.groupby(key, sort=False).agg(
        entropy_score=("entropy_score", "mean"), share_kept=("kept", "sum")
    )
    votes = lines.value_counts([*key, "higher_in"]).reset_index().drop_duplicates(key)
    ranked = ranked.assign(share_kept=ranked["share_kept"] / len(folds)).reset_index()
    ranked = ranked.merge(votes.astype({"higher_in": object}), how="left", on=key)[COLUMNS]
    best_first = ["entropy_score", "share_kept"]
    return ranked.sort_values(best_first, ascending=False, kind="stable", ignore_index=True)
