"""Which features the headline used: described in each fold, and then ranked over all of them."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.pipeline import FeatureUnion, Pipeline

from featurekit._cases.cases import Cases
from featurekit._core.estimators import blocks_of, names_out
from featurekit._core.fitting import Fitter
from featurekit._core.images import Images
from featurekit._core.routing import call
from featurekit.datasets import feature_names
from featurekit.selection import CorrelationPruner, ShannonEntropySelector

log = logging.getLogger("featurekit")

#: How the header of features.csv begins. Robustness adds ``icc``, and pruning ``stands_for``.
RANKING_COLUMNS = ["block", "feature", "entropy_score", "share_kept", "higher_in"]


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


def describe_features(model: Any, fitter: Fitter, X: Any, train: Cases) -> pd.DataFrame | None:
    """Describe the named features of a model that ``fitter`` fitted on ``X``."""
    model = getattr(model, "best_estimator_", model)
    steps = model.steps[:-1] if isinstance(model, Pipeline) else []
    names = list(X) if isinstance(X, pd.DataFrame) else None
    names = train.feature_names() if train.blocks and names is None else names
    # To pass images through again could take as long as the fit did.
    is_table = not isinstance(train.X, Images) and train.X.ndim == 2
    if is_table and names is None and not blocks_of(model):
        return None
    try:
        frames = list(_branches("features", steps, names, X if is_table else None, fitter))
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


def _branches(block: str, named: Any, names: Any, X: Any, fitter: Fitter) -> Iterator[pd.DataFrame]:
    """Describe the input of the last selector, or else each branch of a union, or the output."""
    named = [(name, step) for name, step in named if hasattr(step, "transform")]
    selectors = [
        at for at, (n, s) in enumerate(named) if n == "select" or hasattr(s, "get_support")
    ]
    unions = [at for at, (_, step) in enumerate(named) if isinstance(step, FeatureUnion)]
    stop = (selectors or unions or [len(named)])[-1]
    last = named[stop][1] if stop < len(named) else None
    if isinstance(last, CorrelationPruner):  # It is described by what it kept.
        stop, last = stop + 1, None
    verdicts: list[pd.Series] = []
    for _, step in named[:stop]:
        verdicts += _verdicts(step, names)
        names, (_, output) = names_out(step, names), fitter.seen_by(step)
        if output is None and X is not None:
            output = call(step, "transform", X, rows=fitter.rows[0])
        X = output if len(getattr(output, "shape", ())) == 2 else None
    if isinstance(last, FeatureUnion):
        for name, branch in last.transformer_list:
            if not isinstance(branch, str):
                own = branch.steps if isinstance(branch, Pipeline) else [(name, branch)]
                yield from _branches(name, own, names, X, fitter)
        return
    is_named = names is not None and (X is None or X.shape[1] == len(names))
    if is_named or (X is not None and named and named[0][0] == "extract"):
        names = names if is_named else [f"{block}_{at}" for at in range(X.shape[1])]
        yield _with_verdicts(describe_block(block, names, last, X, fitter.y), verdicts)


def _verdicts(step: Any, names: Any) -> Iterator[pd.Series]:
    """By feature: the ICC that a step found, or the feature that it kept in its place."""
    if isinstance(step, Pipeline):
        for _, part in step.steps:
            yield from _verdicts(part, names)
            names = names_out(part, names)
    elif hasattr(step, "icc_"):
        yield pd.Series(step.icc_, step.all_feature_names(), name="icc")
    elif isinstance(step, CorrelationPruner) and names is not None:
        kept = np.asarray(names, object)[step.representatives_]
        yield pd.Series(kept, names, name="replaced_by").mask(step.get_support())


def _with_verdicts(frame: pd.DataFrame, verdicts: list[pd.Series]) -> pd.DataFrame:
    """What was dropped before the selector gets a line too, in which ``kept`` is empty."""
    block = frame["block"].iloc[0]
    for verdict in {each.name: each for each in verdicts}.values():
        dropped = verdict.index.difference(frame["feature"], sort=False)
        frame = pd.concat([frame, pd.DataFrame({"block": block, "feature": dropped.astype(str)})])
        frame[verdict.name] = frame["feature"].map(verdict)
    return frame.astype({"kept": float}) if verdicts else frame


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
    ranked = ranked.merge(votes.astype({"higher_in": object}), how="left", on=key)[RANKING_COLUMNS]
    if "icc" in lines:
        ranked = ranked.join(lines.groupby(key)["icc"].mean(), on=key)
    if "replaced_by" in lines:
        ranked["stands_for"] = (
            _stands_for(lines).reindex(pd.MultiIndex.from_frame(ranked[key])).array
        )
    best_first = ["entropy_score", "share_kept"]
    return ranked.sort_values(best_first, ascending=False, kind="stable", ignore_index=True)


def _stands_for(lines: pd.DataFrame) -> pd.Series:
    """For each feature, those that were dropped for it more often than for any other."""
    votes = lines.value_counts(["block", "feature", "replaced_by"]).reset_index()
    usual = votes.drop_duplicates(["block", "feature"])
    return usual.groupby(["block", "replaced_by"])["feature"].agg("; ".join)
