"""A model in words and in weights, for a paper's methods and for its card."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline

from featurekit._core.estimators import blocks_of, names_out, walk
from featurekit._core.text import listing
from featurekit.models import CLINICAL, ModelInputs
from featurekit.selection import (
    ComBat,
    CorrelationPruner,
    FuzzyEntropySelector,
    NormalScores,
    ShannonEntropySelector,
)
from featurekit.survival._cox import PENALTIES


def describe_model(model: Pipeline, fitted: Sequence[Pipeline]) -> str:
    """Sentences on the steps of ``model``, and on what they did in these fits."""
    return " ".join([*_features(model), *_selection(fitted), *_scaling(model), _cox(model, fitted)])


def _features(model: Pipeline) -> Iterator[str]:
    blocks, inputs = blocks_of(model), ModelInputs.of(model)
    if not blocks:
        yield f"The features passed through {listing(type(s).__name__ for s in model[:-1])}."
        return
    of_features = {name: block for name, block in blocks.items() if name != CLINICAL}
    parts = list(walk(of_features))

    def has(kind: type) -> bool:
        return any(isinstance(part, kind) for part in parts)

    if of_features and inputs.takes_images:
        yield f"Features were extracted from each lesion in the blocks {listing(of_features)}."
    elif of_features:
        yield f"The model took {len(inputs.columns) - len(inputs.clinical):,} features of a table."
    if any(type(part).__name__ == "RobustFeatures" for part in parts):
        yield "Only features on which perturbed lesions agreed were used."
    if has(SimpleImputer):
        yield "Missing features were imputed by the training median."
    if has(NormalScores):
        yield "Each was replaced by the normal quantile of its rank among the training patients."
    if has(ComBat):
        yield "Features were harmonised across sites by ComBat."
    if has(CorrelationPruner):
        yield "Of features with a strong rank correlation, only the most informative was kept."
    if inputs.clinical:
        yield (
            f"The clinical columns ({listing(inputs.clinical, 50)}) formed a block without "
            "selection, in which missing values were imputed by the training median or commonest "
            "category, and categories were one-hot encoded."
        )


def _scaling(model: Pipeline) -> Iterator[str]:
    blocks = blocks_of(model).values()
    if blocks and all("scale" in block.named_steps for block in blocks):
        yield "Each block was standardised and scaled to a total variance of 1."


def _selection(fitted: Sequence[Pipeline]) -> Iterator[str]:
    kinds = ShannonEntropySelector | FuzzyEntropySelector
    selectors = [part for part in walk(list(fitted)) if isinstance(part, kinds)]
    if not selectors:
        return
    first = selectors[0]
    if all(selector.support_.all() for selector in selectors):
        yield f"No feature was dropped by selection, which keeps up to {first.k:,} in each block."
        return
    bins = "overlapping" if isinstance(first, FuzzyEntropySelector) else "quantile"
    kept = f"best {first.k:,}" if first.rule == "k" else "better than average"
    yield (
        f"In each block of features the {kept} were kept, by the information that their "
        f"{first.n_bins} {bins} bins gave about the hazard (the Kullback–Leibler divergence of the "
        "observed from the expected events, which is featurekit's own extension of entropy "
        "selection). Selection was repeated in each inner fold."
    )


def _cox(model: Pipeline, fitted: Sequence[Pipeline]) -> str:
    text = "A Cox model with Breslow's rule for ties was fitted under a ridge penalty"
    if model[-1].penalty is not None:
        return f"{text} of {model[-1].penalty:g}."
    chosen = sorted(pipeline[-1].penalty_ for pipeline in fitted)
    values = " to ".join(dict.fromkeys(f"{float(f'{p:.3g}'):g}" for p in (chosen[0], chosen[-1])))
    return (
        f"{text}, which was chosen among {len(PENALTIES)} values by the partial likelihood in an "
        f"inner {model[-1].cv}-fold cross-validation of the training patients (chosen: {values})."
    )


def rank_features(fitted: Sequence[Pipeline]) -> pd.DataFrame | None:
    """Each feature's mean log hazard ratio for one standard deviation, the largest first."""
    tables = [_weights(pipeline) for pipeline in fitted]
    if any(table is None for table in tables):
        return None
    weights = pd.concat(tables).groupby(["block", "feature"], sort=False)["weight"]
    table = pd.DataFrame(
        {"log_hazard_ratio": weights.sum(), "share_of_folds_kept": weights.size()}
    ) / len(fitted)
    return table.sort_values("log_hazard_ratio", key=np.abs, ascending=False).reset_index()


def _weights(pipeline: Pipeline) -> pd.DataFrame | None:
    cox = pipeline[-1]
    names: dict[str, Any] = {name: names_out(part) for name, part in blocks_of(pipeline).items()}
    if not names or any(own is None for own in names.values()):
        return None
    pairs = [(block, str(name)) for block, own in names.items() for name in own]
    return pd.DataFrame(pairs, columns=["block", "feature"]).assign(weight=cox.coef_ * cox.scale_)
