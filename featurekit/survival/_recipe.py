"""A model in words and in weights, for a paper's methods and for its card."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline

from featurekit._cases.cases import Cases
from featurekit._core.estimators import blocks_of, names_out, walk
from featurekit._core.text import counted, listing
from featurekit.models import CLINICAL, ModelInputs
from featurekit.selection import (
    ComBat,
    CorrelationPruner,
    FuzzyEntropySelector,
    NormalScores,
    ShannonEntropySelector,
)
from featurekit.survival._cox import PENALTIES
from featurekit.survival._endpoint import spellings


def describe_model(model: Pipeline, fitted: Sequence[Pipeline]) -> str:
    """Sentences on the steps of ``model``, and on what they did in these fits."""
    steps = [*_features(model), *_selection(model, fitted), *_clinical(model), *_scaling(model)]
    return " ".join([*steps, _cox(model, fitted)])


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
        yield (
            f"From each lesion, {counted(len(of_features), 'block')} of features "
            f"{'was' if len(of_features) == 1 else 'were'} extracted ({listing(of_features)})."
        )
    elif of_features:
        n_features = len(inputs.columns) - len(inputs.clinical)
        yield f"The model used {counted(n_features, 'precomputed feature')}."
    if any(type(part).__name__ == "RobustFeatures" for part in parts):
        yield "Only features that stayed stable when the lesions were perturbed were used."
    if has(SimpleImputer):
        yield "Missing values were imputed with the median of the training patients."
    if has(NormalScores):
        yield "Each feature was converted to normal scores by its ranks in the training patients."
    if has(ComBat):
        yield "Features were harmonised across sites by ComBat."
    if has(CorrelationPruner):
        yield "Of features with a strong rank correlation, only the most informative was kept."


def _clinical(model: Pipeline) -> Iterator[str]:
    clinical = ModelInputs.of(model).clinical
    if clinical and CLINICAL in blocks_of(model):
        yield (
            f"The clinical variables ({listing(clinical, 50)}) formed a block of their own, and "
            "were all kept. Their missing values were imputed with the median or the commonest "
            "category of the training patients, and categories were one-hot encoded."
        )


def _scaling(model: Pipeline) -> Iterator[str]:
    blocks = blocks_of(model).values()
    if blocks and all("scale" in block.named_steps for block in blocks):
        yield "Each block of inputs was standardised and scaled to a total variance of 1."


def _selection(model: Pipeline, fitted: Sequence[Pipeline]) -> Iterator[str]:
    kinds = ShannonEntropySelector | FuzzyEntropySelector
    selectors = [part for part in walk(list(fitted)) if isinstance(part, kinds)]
    if not selectors:
        return
    first = selectors[0]
    if all(selector.support_.all() for selector in selectors):
        yield "Feature selection kept every feature."
        return
    bins = "overlapping" if isinstance(first, FuzzyEntropySelector) else "quantile"
    kept = f"the best {first.k:,}" if first.rule == "k" else "those with a score above the mean"
    yield (
        f"For feature selection, each feature was divided into {first.n_bins} {bins} bins, and "
        "scored by the Kullback–Leibler divergence of the observed from the expected events in "
        "those bins. This score is featurekit's own extension of entropy selection to censored "
        f"times. Of each block's features, {kept} were kept."
    )
    if model[-1].penalty is None:
        yield "Selection was repeated in each of the inner folds that chose the penalty."


def _cox(model: Pipeline, fitted: Sequence[Pipeline]) -> str:
    text = "A Cox proportional hazards model (Breslow's method for ties) was fitted with a ridge"
    if model[-1].penalty is not None:
        return f"{text} penalty of {model[-1].penalty:g}."
    chosen = sorted(pipeline[-1].penalty_ for pipeline in fitted)
    lowest, highest = (f"{float(f'{penalty:.3g}'):g}" for penalty in (chosen[0], chosen[-1]))
    outcome = f"was {lowest}" if lowest == highest else f"ranged from {lowest} to {highest}"
    return (
        f"{text} penalty. The penalty was chosen from {len(PENALTIES)} values, by the partial "
        f"likelihood in an inner {model[-1].cv}-fold cross-validation of the training patients. "
        f"The chosen penalty {outcome}."
    )


def category_names(cases: Cases, rows_as_written: pd.DataFrame) -> dict[str, str]:
    """From a model's name for each clinical category, ``stage=iiia``, to ``stage=IIIa``."""
    names = {}
    for column in cases.clinical:
        if column in rows_as_written and cases.rows[column].dtype == "category":
            for category, written in spellings(rows_as_written[column]).items():
                names[f"{column}={category}"] = f"{column}={written}"
    return names


def rank_features(fitted: Sequence[Pipeline], names: Mapping[str, str]) -> pd.DataFrame | None:
    """Each feature's mean log hazard ratio for one standard deviation, the largest first."""
    tables = [_weights(pipeline) for pipeline in fitted]
    if any(table is None for table in tables):
        return None
    weights = pd.concat(tables).groupby(["block", "feature"], sort=False)["weight"]
    table = pd.DataFrame(
        {"log_hazard_ratio": weights.sum(), "share_of_folds_kept": weights.size()}
    ) / len(fitted)
    table = table.sort_values("log_hazard_ratio", key=np.abs, ascending=False).reset_index()
    return table.assign(feature=[names.get(name, name) for name in table["feature"]])


def _weights(pipeline: Pipeline) -> pd.DataFrame | None:
    cox = pipeline[-1]
    names: dict[str, Any] = {name: names_out(part) for name, part in blocks_of(pipeline).items()}
    if not names or any(own is None for own in names.values()):
        return None
    pairs = [(block, str(name)) for block, own in names.items() for name in own]
    return pd.DataFrame(pairs, columns=["block", "feature"]).assign(weight=cox.coef_ * cox.scale_)
