"""The entropy paper's protocol, which leaks by design. Only ``split="augment-first"`` runs it.

Copies are made before any split. Networks are trained once, on a random 70%, and selection and
SVMs are then cross-validated inside that same 70%.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from featurekit._cases.cases import Cases
from featurekit._cases.plan import Plan, Protocol, draw_splits
from featurekit.evaluation._cross_validation import CrossValidator
from featurekit.evaluation._models import ModelSet

_HELD_OUT = 0.3


def with_copies(cases: Cases, protocol: Protocol) -> Cases:
    """The slices and their augmented copies, each as a row of its own."""
    assert cases.images is not None
    X, _ = protocol.augmenter.fit_resample(cases.X, cases.labels)
    sources = protocol.augmenter.sample_indices_
    rows = cases.rows.iloc[sources].drop(columns=["fold", "split"], errors="ignore")
    # The report shows a copy by its source.
    return replace(cases, X=X, rows=rows.reset_index(drop=True), images=cases.images[sources])


def plan_inside_training_rows(copies: Cases, protocol: Protocol) -> Plan:
    """A random hold-out, and random folds of the rows that it leaves."""
    y, units = copies.labels, np.arange(len(copies))
    (holdout,) = draw_splits(y, units, 2, protocol.seed, protocol.test_size or _HELD_OUT)
    inside = holdout.train
    folds = draw_splits(y[inside], inside, protocol.n_folds, protocol.seed, None, protocol.repeats)
    splits = [replace(fold, train=inside[fold.train], test=inside[fold.test]) for fold in folds]
    description = (
        f"{protocol.n_folds}-fold cross-validation inside a random {len(inside) / len(y):.0%} of "
        "the augmented slices"
    )
    return Plan(splits, units, description, holdout=holdout)


def with_trained_networks(models: ModelSet, copies: Cases, plan: Plan) -> ModelSet:
    """Train every network once, on all the rows that the folds will then test."""
    assert plan.holdout is not None
    train = copies.assign(group=plan.units).subset(plan.holdout.train)
    return models.with_stored_features(copies, train, train_networks=True)


def predict_held_out(
    validator: CrossValidator, models: ModelSet, copies: Cases, plan: Plan
) -> pd.DataFrame:
    """The headline's predictions for the rows that no network saw."""
    assert plan.holdout is not None
    headline = models.headline
    model = replace(headline, name=f"holdout/{headline.name}", role="holdout")
    return validator.predict(models.only([model]), copies, replace(plan, splits=[plan.holdout]))
