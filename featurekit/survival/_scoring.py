"""From a table of predictions to figures, with intervals over patients.

Each fold's model has a scale of its own, so two patients are compared only if one model judged
both. Pooling the risks of all folds would put noise below 0.5.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from featurekit.survival._endpoint import make_outcome
from featurekit.survival._statistics import (
    RANKING_METRICS,
    chance_of_follow_up,
    count_pairs,
    kaplan_meier,
    log_rank_p_value,
    share,
    squared_errors,
    survival_at,
)

N_RESAMPLES = 1000
# Tested patients also train the other folds' models, which no resample of fixed predictions shows.
# As for classes, the variance is doubled for that. benchmarks/survival.py tests it.
_CROSS_VALIDATION_VARIANCE = 2.0
_MOST_BINS, _PATIENTS_A_BIN = 5, 30

#: Each metric's value by its name, and under ``intervals`` the ends of each one's interval.
Figures = dict[str, Any]
#: Each metric's values under all weightings of the patients. The first is the data as they are.
Draws = dict[str, np.ndarray]


@dataclass(frozen=True, repr=False)
class Scores:
    """The figures of a table of predictions. docs/survival.md names their fields."""

    #: The model's figures, and then each control's with the model's ``gain`` over it.
    models: list[Figures]
    #: The model's figures at each site.
    sites: dict[str, Figures]
    #: The Kaplan–Meier curve of each ``risk_group``.
    curves: pd.DataFrame
    #: Predicted and observed survival at the horizon: of ``all``, and then of bins by the former.
    calibration: pd.DataFrame
    #: Between the two groups. Cross-validated groups depend on each other, and have none.
    log_rank_p_value: float | None


def score_predictions(predictions: pd.DataFrame, horizon: float, seed: int) -> Scores:
    """Score each model. All have the same patients in the same order, and the headline is first."""
    by_model = dict(list(predictions.groupby("model", sort=False)))
    headline = next(iter(by_model.values()))
    scorer = _Scorer(headline, horizon, seed)
    has_sites = "site" in headline and headline["site"].nunique() > 1

    pooled = {name: scorer.pooled(rows) for name, rows in by_model.items()}
    by_site = {name: scorer.by_site(rows) for name, rows in by_model.items() if has_sites}
    within = {name: _ranking(sum(counts.values())) for name, counts in by_site.items()}
    first = next(iter(by_model))
    results = []
    for name, rows in by_model.items():
        result = {"model": name, "role": rows["role"].iloc[0], **_figures(pooled[name])}
        result["within_site"] = _figures(within[name]) if has_sites else None
        if name != first:
            gain = _figures(_difference(pooled[first], pooled[name]))
            gain["within_site"] = None
            if has_sites:
                gain["within_site"] = _figures(_difference(within[first], within[name]))
            result["gain"] = gain
        results.append(result)

    once = headline.drop_duplicates("place")
    sites = {
        site: _counts(once[once["site"] == site]) | _figures(_ranking(counts))
        for site, counts in by_site.get(first, {}).items()
    }
    groups = {name: outcome_of(rows) for name, rows in once.groupby("risk_group")}
    curves = pd.concat({name: kaplan_meier(y) for name, y in groups.items()}, names=["risk_group"])
    has_test = len(groups) == 2 and not scorer.is_cross_validated
    return Scores(
        models=results,
        sites=sites,
        curves=curves.reset_index(level=0).reset_index(drop=True),
        calibration=_calibration(once, horizon),
        log_rank_p_value=log_rank_p_value(*groups.values()) if has_test else None,
    )


def outcome_of(predictions: pd.DataFrame) -> np.ndarray:
    return make_outcome(predictions["time"], predictions["event"])


def leading(figures: Figures) -> Figures:
    """Those within sites, where there are any."""
    return figures["within_site"] or figures


class _Scorer:
    """A Bayesian bootstrap of the patients. All models share its weights, so gains are paired."""

    def __init__(self, rows: pd.DataFrame, horizon: float, seed: int) -> None:
        self._y, self._horizon = outcome_of(rows), horizon
        self._followed = chance_of_follow_up(self._y, self._y["time"])
        self._folds = rows.groupby(["repeat", "fold"]).ngroup().to_numpy()
        self.is_cross_validated = bool(self._folds.any())

        groups = pd.factorize(rows["group"])[0]
        variance = _CROSS_VALIDATION_VARIANCE if self.is_cross_validated else 1
        shape = (groups.max() + 1, 1 + N_RESAMPLES)
        weights = np.random.default_rng(seed).standard_gamma(1 / variance, shape)
        weights[:, 0] = 1
        self._weights = weights[groups]

    def pooled(self, rows: pd.DataFrame) -> Draws:
        """Every metric, whatever the patients' sites."""
        draws = _ranking(self._count(rows["risk"].to_numpy(), np.ones(len(rows), bool)))
        errors = squared_errors(self._y, rows["survival"].to_numpy(), self._horizon)
        if not (self._y["time"] > self._horizon).any():
            errors[:] = np.nan
        return draws | {"brier": errors @ self._weights / self._weights.sum(axis=0)}

    def by_site(self, rows: pd.DataFrame) -> dict[str, np.ndarray]:
        """The counts of pairs at each site."""
        risks, sites = rows["risk"].to_numpy(), rows["site"].to_numpy()
        return {str(site): self._count(risks, sites == site) for site in np.unique(sites)}

    def _count(self, risks: np.ndarray, is_counted: np.ndarray) -> np.ndarray:
        """`count_pairs`, summed over the folds."""
        counts = np.zeros((2, len(RANKING_METRICS), 1 + N_RESAMPLES))
        for fold in np.unique(self._folds[is_counted]):
            own = is_counted & (self._folds == fold)
            counts += count_pairs(
                self._y[own], risks[own], self._weights[own], self._followed[own], self._horizon
            )
        return counts


def _ranking(counts: Any) -> Draws:
    right, total = counts
    return dict(zip(RANKING_METRICS, share(right, total), strict=True)) | {"n_pairs": total[0]}


def _difference(first: Draws, second: Draws) -> Draws:
    return {metric: first[metric] - second[metric] for metric in RANKING_METRICS}


def _figures(draws: Draws) -> Figures:
    figures: Figures = {"intervals": {}}
    for metric, (estimate, *resampled) in draws.items():
        if metric == "n_pairs":  # Those that Harrell's C compares.
            figures[metric] = round(estimate)
        else:
            figures[metric] = float(estimate)
            figures["intervals"][metric] = np.quantile(resampled, [0.025, 0.975]).tolist()
    return figures


def _counts(rows: pd.DataFrame) -> dict[str, int]:
    return {"n_patients": len(rows), "n_events": int(rows["event"].sum())}


def _calibration(rows: pd.DataFrame, horizon: float) -> pd.DataFrame:
    rows = rows.dropna(subset="survival")
    n_bins = int(np.clip(len(rows) // _PATIENTS_A_BIN, 1, _MOST_BINS))
    bins = np.ceil(n_bins * rows["survival"].rank() / max(len(rows), 1)).astype(int)
    parts = {"all": rows} | {str(number): part for number, part in rows.groupby(bins)}
    lines = []
    for name, part in parts.items():
        if len(part):
            observed = survival_at(outcome_of(part), horizon)
            observed["observed"] = observed.pop("survival")
            predicted = part["survival"].mean()
            lines.append({"bin": name, "n_patients": len(part), "predicted": predicted, **observed})
    columns = ["bin", "n_patients", "predicted", "observed", "low", "high"]
    return pd.DataFrame(lines, columns=columns)
