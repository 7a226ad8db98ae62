"""The entropy paper's protocol, which leaks by design. Only ``split="augment-first"`` runs it.

Copies are made before any split. Networks are trained once, on a random 70%, and selection and
SVMs are then cross-validated inside that same 70%.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from featurekit._cases.cases import Cases
from featurekit._core.images import Images
from featurekit._core.text import option
from featurekit.evaluation._models import FoldResult, Models
from featurekit.evaluation._plan import Plan, Protocol, Split, draw_splits
from featurekit.evaluation._trial import Trial


@dataclass(frozen=True, repr=False, kw_only=True)
class PaperTrial(Trial):
    """``cases`` holds the copies too. ``copier`` made them from slices with ``original_labels``."""

    holdout: Split
    copier: Any
    original_labels: np.ndarray

    @classmethod
    def prepare(cls, models: Models, cases: Cases, protocol: Protocol, n_jobs: int | None) -> Self:
        if (augmenter := protocol.augmenter) is None or cases.images is None:
            raise ValueError(
                f"{option('split', 'augment-first')} needs copies: add {option('augmenter')}"
            )
        models, X = models.ready_for_copies(cases.X)
        X, y = augmenter.fit_resample(X, cases.labels)
        sources, units, seed = augmenter.sample_indices_, np.arange(len(y)), protocol.seed
        rows = cases.rows.iloc[sources].drop(columns=["fold", "split"], errors="ignore")
        # The report shows a copy by its source.
        copies = replace(cases, X=X, rows=rows.reset_index(drop=True), images=cases.images[sources])

        (holdout,) = draw_splits(y, units, 2, seed, test_size=protocol.test_size or 0.3)
        inside = holdout.train
        splits = [
            replace(split, train=inside[split.train], test=inside[split.test])
            for split in draw_splits(
                y[inside], inside, protocol.n_folds, seed, None, protocol.repeats
            )
        ]
        description = (
            f"{protocol.n_folds}-fold cross-validation inside a random {len(inside) / len(y):.0%} "
            "of the augmented slices"
        )
        models = models.with_features(
            copies, copies.assign(group=units).subset(inside), train_networks=True
        )
        own = {"holdout": holdout, "copier": augmenter, "original_labels": cases.labels}
        plan, protocol = Plan(splits, units, description), replace(protocol, augmenter=None)
        return cls(models, copies, plan, protocol, n_jobs, **own)

    def for_rows(self, images: Images) -> Images:
        return self.copier.fit_resample(images, self.original_labels)[0]

    def predictions(self, folds: list[FoldResult]) -> pd.DataFrame:
        """Those of the folds, and the headline's on the 30% that no network saw."""
        plan = replace(self.plan, splits=[self.holdout])
        rest = Trial(self.models.headline_only(), self.cases, plan, self.protocol)
        held_out = rest.predictions(rest.run()).assign(
            model=f"holdout/{self.headline}", role="holdout"
        )
        return pd.concat([super().predictions(folds), held_out])
