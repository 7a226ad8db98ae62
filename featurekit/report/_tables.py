"""The report's tables, as plain values for the template."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from featurekit.evaluation import CONTROLS, Evaluation, KeptFeatures
from featurekit.models import figure_titles, main_figures


def control_rows(evaluation: Evaluation) -> list[dict[str, Any]]:
    """Each control's result, with what it is and the headline's paired lead over it."""
    return [
        {
            "name": lead["control"].removeprefix("control/"),
            "meaning": CONTROLS.get(lead["control"], ""),
            "result": evaluation.result(lead["control"]),
            "lead": lead,
            "leaky": evaluation.result(lead["control"])["role"] == "leaky control",
        }
        for lead in evaluation.differences
        if lead["control"] not in evaluation.duplicates
    ]


def against_rows(evaluation: Evaluation) -> list[dict[str, Any]]:
    """Each outside score beside the headline: within any ``sites`` first, and then pooled."""
    pooled = "pooled" if evaluation.sites else ""
    return [
        {"name": name, "sites": sites, "rows": entry["rows"]}
        | {"method": own["difference"]["methods"]["auc"]}
        | {side: own[side] for side in ("headline", "score", "difference")}
        for name, entry in evaluation.against.items()
        for sites, own in (("within", entry["within_site"]), (pooled, entry))
        if own
    ]


def calibration_rows(evaluation: Evaluation) -> dict[str, Any]:
    """The calibration of the class to find, or else of each."""
    model = evaluation.with_probabilities
    found = (model["calibration"] if model else None) or {}
    return {
        name: own for name, own in found.items() if evaluation.question.positive in (None, name)
    }


def development_rows(evaluation: Evaluation) -> list[dict[str, Any]]:
    """A locked model's cross-validated figures beside its new ones."""
    if evaluation.locked is None:
        return []
    old = evaluation.locked.card.figures
    new = main_figures(evaluation.headline, evaluation.headline, evaluation.question.positive)
    return [
        {"title": title[0].upper() + title[1:], "metric": name.removesuffix("_within_site")}
        | {"cross_validated": old.get(name), "validated": new.get(name)}
        for name, title in figure_titles({*old, *new}).items()
    ]


def confusion(lines: pd.DataFrame, classes: Sequence[str]) -> dict[str, list[tuple[int, float]]]:
    """For each true class, the count and the share of its slices that each answer got."""
    truth, answers = (lines[name].astype(str).to_numpy() for name in ("label", "predicted"))
    table = pd.crosstab(truth, answers).reindex(index=classes, columns=classes, fill_value=0)
    return {
        name: [(count, count / max(1, row.sum())) for count in row]
        for name, row in table.iterrows()
    }


def selection_rows(evaluation: Evaluation) -> list[dict[str, Any]]:
    """For each selector and backbone: how much was kept, how good it was, and how stable.

    ``top`` is the backbone's share of the best scores, were all backbones ranked together.
    ``overlap`` is the share of kept features that two folds have in common, and ``chance`` what
    that would be for features drawn at random.
    """
    rows = []
    for selector, blocks in evaluation.folds[0].selection.items():
        folds = [fold.selection[selector] for fold in evaluation.folds]
        total = np.mean([sum(block.is_kept.sum() for block in fold.values()) for fold in folds])
        tops = np.mean([_top_shares(fold) for fold in folds], axis=0)
        for name, top in zip(blocks, tops, strict=True):
            offered = np.mean([len(fold[name].names) for fold in folds])
            chosen = [set(fold[name].names[fold[name].is_kept]) for fold in folds]
            kept = np.mean([len(names) for names in chosen])
            shared = [2 * len(a & b) / max(1, len(a) + len(b)) for a, b in combinations(chosen, 2)]
            rows.append(
                {
                    "selector": selector,
                    "backbone": name,
                    "features": round(offered),
                    "kept": kept,
                    "share": kept / total,
                    "top": top,
                    "overlap": np.mean(shared) if shared else None,
                    "chance": kept / offered,
                }
            )
    return rows


def feature_rows(evaluation: Evaluation, n: int = 15) -> list[dict[str, Any]]:
    """The ``n`` best features, and beyond them the three best of each block."""
    if (ranked := evaluation.features) is None:
        return []
    shown = (ranked.index < n) | (ranked.groupby("block").cumcount() < 3)
    return ranked[shown].to_dict("records")


def _top_shares(blocks: dict[str, KeptFeatures]) -> np.ndarray:
    scores = [block.scores for block in blocks.values() if block.scores is not None]
    if len(scores) < len(blocks):
        return np.full(len(blocks), np.nan)
    owner = np.repeat(np.arange(len(scores)), [len(block) for block in scores])
    n_kept = sum(block.is_kept.sum() for block in blocks.values())
    best = np.argsort(-np.concatenate(scores), kind="stable")[:n_kept]
    return np.bincount(owner[best], minlength=len(scores)) / len(best)


def worst_mistakes(lines: pd.DataFrame, classes: Sequence[str], n: int = 6) -> pd.DataFrame:
    """The mistakes whose answer most outscored the true class, no two from one group."""
    wrong = lines[lines["label"].astype(str) != lines["predicted"].astype(str)]
    scores = wrong[[f"score_{name}" for name in classes]].to_numpy()
    answered, true = (
        scores[np.arange(len(wrong)), pd.Index(classes).get_indexer(wrong[column].astype(str))]
        for column in ("predicted", "label")
    )
    ranked = wrong.assign(gap=answered - true).sort_values("gap", ascending=False, kind="stable")
    return ranked.drop_duplicates("group").head(n)
