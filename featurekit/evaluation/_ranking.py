"""Which features the headline used: described in each fold, and then ranked over all of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.pipeline import FeatureUnion, Pipeline

from featurekit._cases.cases import Cases
from featurekit._core.estimators import best_of, blocks_of, names_out
from featurekit._core.fitting import Steps, transform
from featurekit._core.images import Images
from featurekit._core.messages import Message, log
from featurekit.datasets import feature_names
from featurekit.selection import CorrelationPruner, ShannonEntropySelector

#: How the header of features.csv begins. Robustness adds ``icc``, and pruning ``stands_for``.
RANKING_COLUMNS = ["block", "feature", "entropy_score", "share_kept", "higher_in"]
_NO_BLOCK = "features"  # What stands for the block, in a model that has none.


@dataclass(frozen=True)
class _Columns:
    """The training rows between two steps. Either part is None where it is not known."""

    names: Any
    values: Any


def describe_features(
    model: Any, X: Any, train: Cases, outputs: Mapping[str, Any]
) -> pd.DataFrame | None:
    """A line for each named feature of a model that was fitted on ``X``.

    ``outputs`` holds what its steps gave for those rows, by their names, or as ``block__name``.
    """
    model = best_of(model)
    names = None
    if isinstance(X, pd.DataFrame):
        names = list(X)
    elif train.blocks:
        names = train.feature_names()
    is_table = not isinstance(train.X, Images) and train.X.ndim == 2
    if is_table and names is None and not blocks_of(model):
        return None

    # To pass images through again could take as long as the fit did.
    given = _Columns(names, X if is_table else None)
    steps = model.steps[:-1] if isinstance(model, Pipeline) else []
    try:
        tables = list(_describe_steps(None, steps, given, train, outputs))
    except Exception as error:  # The steps are the user's own, and may fail in any way.
        log(
            Message(
                "features_not_listed", "note", f"The model's features cannot be listed: {error}"
            )
        )
        return None
    return _with_known_blocks(pd.concat(tables, ignore_index=True), train) if tables else None


def _describe_steps(
    block: str | None, steps: Steps, columns: _Columns, train: Cases, outputs: Mapping[str, Any]
) -> Iterator[pd.DataFrame]:
    """Describe the input of the last selector, or else each branch of a union, or the output."""
    steps = [(name, step) for name, step in steps if hasattr(step, "transform")]
    earlier, last = _up_to_selection(steps)
    verdicts: list[pd.Series] = []
    for name, step in earlier:
        verdicts += _verdicts(step, columns.names)
        values = outputs.get(name if block is None else f"{block}__{name}")
        if values is None and columns.values is not None:
            values = transform(step, columns.values, train.facts())
        is_matrix = len(getattr(values, "shape", ())) == 2
        columns = _Columns(names_out(step, columns.names), values if is_matrix else None)

    if isinstance(last, FeatureUnion):
        for name, branch in last.transformer_list:
            if not isinstance(branch, str):
                branch_steps = branch.steps if isinstance(branch, Pipeline) else [(name, branch)]
                yield from _describe_steps(name, branch_steps, columns, train, outputs)
        return

    block, names, values = block or _NO_BLOCK, columns.names, columns.values
    if values is not None and (names is None or len(names) != values.shape[1]):
        is_extracted = bool(steps) and steps[0][0] == "extract"
        names = [f"{block}_{place}" for place in range(values.shape[1])] if is_extracted else None
    if names is not None:
        yield _with_verdicts(_describe_block(block, names, last, values, train.labels), verdicts)


def _up_to_selection(steps: Steps) -> tuple[Steps, Any]:
    """The steps before the last selector, or else the last union, and that step itself."""
    selectors = [
        place
        for place, (name, step) in enumerate(steps)
        if name == "select" or hasattr(step, "get_support")
    ]
    unions = [place for place, (_, step) in enumerate(steps) if isinstance(step, FeatureUnion)]
    if not selectors and not unions:
        return steps, None
    place = (selectors or unions)[-1]
    _, last = steps[place]
    if isinstance(last, CorrelationPruner):  # It is described by what it kept.
        return steps[: place + 1], None
    return steps[:place], last


def _describe_block(
    block: str, names: Sequence[Any], selector: Any, X: Any, y: np.ndarray
) -> pd.DataFrame:
    """One line for each column of the training rows ``X``, which a fitted ``selector`` was given.

    An entropy selector has the scores already, and needs no ``X``. Without either, there are none.
    """
    table = pd.DataFrame({"block": block, "feature": np.asarray(names, str)})
    table["kept"] = selector.get_support() if hasattr(selector, "get_support") else True
    k = getattr(selector, "k", None)
    keeps_k = isinstance(k, int) and getattr(selector, "rule", "k") == "k"
    table["k"] = k if keeps_k else np.nan

    if hasattr(selector, "class_means_"):
        scorer = selector
    elif X is not None and not sparse.issparse(X):
        scorer = ShannonEntropySelector().fit(_filled(np.asarray(X)), y)
    else:
        return table.assign(entropy_score=np.nan, higher_in=None)
    highest_class = np.unique(y).astype(str)[scorer.class_means_.argmax(axis=0)]
    higher_in = np.where(scorer.scores_ > 0, highest_class, None)
    return table.assign(entropy_score=scorer.scores_, higher_in=higher_in)


def _filled(X: np.ndarray) -> np.ndarray:
    """With the median in place of all that is no number. Some classifiers take such cells."""
    if X.dtype.kind in "biuf" and not np.isnan(X).any():
        return X
    values = pd.DataFrame(X).apply(pd.to_numeric, errors="coerce")
    return values.fillna(values.median()).fillna(0).to_numpy(float)


def _with_known_blocks(table: pd.DataFrame, train: Cases) -> pd.DataFrame:
    """Where the model has no blocks, each feature gets that of the column which it came from."""
    blocks = {name: block for block, names in feature_names(train.blocks).items() for name in names}
    blocks |= dict.fromkeys(train.clinical, "clinical")
    columns = table["feature"].str.replace(r"^.*?__|=.*$", "", regex=True)  # As in onehot__sex=f.
    known = table["feature"].map(blocks).fillna(columns.map(blocks))
    return table.assign(
        block=table["block"].mask(table["block"].eq(_NO_BLOCK) & known.notna(), known)
    )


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
    described, key = pd.concat(frames), ["block", "feature"]
    features = described.groupby(key, sort=False)
    ranked = features.agg(entropy_score=("entropy_score", "mean"), share_kept=("kept", "sum"))
    ranked["share_kept"] = ranked["share_kept"] / len(folds)
    ranked["higher_in"] = _commonest(described, "higher_in").astype(object)
    if "icc" in described:
        ranked["icc"] = features["icc"].mean()
    if "replaced_by" in described:
        ranked["stands_for"] = _stands_for(described)
    best_first = ["entropy_score", "share_kept"]
    ranked = ranked.sort_values(best_first, ascending=False, kind="stable")
    return ranked.reset_index()


def _commonest(described: pd.DataFrame, column: str) -> pd.Series:
    """For each block and feature, the value that most folds gave it."""
    key = ["block", "feature"]
    votes = described.value_counts([*key, column]).reset_index()
    return votes.drop_duplicates(key).set_index(key)[column]


def _stands_for(described: pd.DataFrame) -> pd.Series:
    """For each feature, those that were dropped for it more often than for any other."""
    replaced = _commonest(described, "replaced_by").reset_index()
    dropped = replaced.groupby(["block", "replaced_by"])["feature"].agg("; ".join)
    return dropped.rename_axis(["block", "feature"])
