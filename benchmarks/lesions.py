"""The lesion figures of docs/lesions.md: AUCs on LIDC-IDRI.

python -m benchmarks.lesions DATA [default altered selection volumes hub] [--cache FOLDER]

DATA holds lidc-2d.csv, lidc-3d.csv and lidc-traits.csv, which says which rows are one nodule.
"hub" needs the extra [torch], and is for docs/backbones.md.
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

from featurekit import make_model
from featurekit._core.cache import default_location
from featurekit._core.estimators import first_memory
from featurekit._core.lesions import DerivedLesion, as_lesions
from featurekit._core.patches import Patch
from featurekit.datasets import Dataset, Images, load_lesions
from featurekit.evaluation import EntropySweep, Evaluation, StratifiedGroupSplit, evaluate
from featurekit.selection import ShannonEntropySelector
from training.lidc import HardCopies, lidc_pipeline

SEEDS = (0, 1, 2)
HUB_MODELS = (
    "timm/resnet18.a1_in1k",
    "timm/convnext_tiny.fb_in22k",
    "timm/vit_small_patch16_224.augreg_in21k_ft_in1k",
)


def aucs(model: Any, data: Dataset, **options: Any) -> pd.Series:
    runs = [evaluate(model, data, seed=s, **options).results for s in SEEDS]
    return pd.concat(runs).groupby("model", sort=False)["auc"].mean()


def shuffled(data: Dataset, seed: int) -> Dataset:
    """Patients with as many lesions as each other exchange their labels."""
    rng, labels = np.random.default_rng(seed), data.labels.copy()
    patients = list(data.rows.groupby("group").indices.values())
    for count in sorted(set(map(len, patients))):
        rows = np.array([each for each in patients if len(each) == count])
        labels[rows] = labels[rng.permutation(rows)]
    return replace(data, labels=labels)


def linear(model: Any, k: int, baselines: bool) -> EntropySweep:
    selectors = {"shannon": ShannonEntropySelector(k)}
    return EntropySweep(model, selectors, kernels=("linear",), baselines=baselines)


def counted_once(run: Evaluation, data: Dataset, traits: Path) -> pd.DataFrame:
    """Each model's AUC on all rows, and on the first row of each nodule, from the same scores.

    The last column also leaves out the nodules whose rows have different labels.
    """
    known = pd.read_csv(traits).drop_duplicates("lesion").set_index("lesion")
    nodules = data.rows["lesion"].map(known["nodule"]).reset_index(drop=True)
    is_first = ~nodules.duplicated()
    has_one_label = pd.Series(data.labels).groupby(nodules).transform("nunique") == 1
    figures = {"all rows": run.results["auc"]}
    for title, is_counted in {"once": is_first, "one label": is_first & has_one_label}.items():
        counted = run.predictions[is_counted.to_numpy()[run.predictions.index]]
        figures[f"{title} ({is_counted.sum()})"] = pd.Series(
            {
                name: roc_auc_score(rows["label"], rows["score_malignant"])
                for name, rows in counted.dropna(subset="score_malignant").groupby("model")
            }
        )
    return pd.DataFrame(figures, index=run.results.index)


def default(data: Dataset, model: Any, traits: Path) -> pd.DataFrame:
    runs = [evaluate(linear(model, 500, baselines=True), data, seed=s) for s in SEEDS]
    figures = sum(counted_once(run, data, traits) for run in runs) / len(runs)
    null = [evaluate(model, shuffled(data, s), seed=s, controls=False) for s in SEEDS]
    figures.loc["shuffled labels", "all rows"] = np.mean([run.headline["auc"] for run in null])
    return figures


def selection(data: Dataset, model: Any) -> pd.Series:
    figures = {}
    for k in (16, 64, 256):
        found = aucs(linear(model, k, baselines=False), data)
        figures[f"Shannon, {k} a block"] = found["shannon/linear"]
        figures[f"random, {k} a block"] = found["control/random_features"]
    return pd.Series(figures)


def hub(data: Dataset, model: Any) -> pd.Series:
    """Each backbone alone, as its name in ``backbones`` sets it up."""
    memory, figures = first_memory(model), {}
    for name in HUB_MODELS:
        alone = make_model(data, backbones=[name], memory=memory)
        figures[name] = aucs(alone, data, controls=False)["model"]
        fused = make_model(data, backbones=[name, "profile", "size"], memory=memory)
        figures[f"{name}, profile, size"] = aucs(fused, data, controls=False)["model"]
    plain = make_model(data, backbones=["profile", "size"], memory=memory)
    figures["profile, size"] = aucs(plain, data, controls=False)["model"]
    return pd.Series(figures)


def moved(patch: Patch, angle: float) -> Patch:
    return replace(patch, centre=patch.indices(2 * np.array([0, np.sin(angle), np.cos(angle)])))


def noisy(patch: Patch, seed: int) -> Patch:
    noise = np.random.default_rng(seed).normal(0, 100, patch.volume.array.shape)
    return replace(patch, volume=replace(patch.volume, array=patch.volume.array + noise))


def altered(data: Dataset, model: Any) -> pd.DataFrame:
    """Trained on the lesions as they are, or by the recipe of lidc, and tested on altered ones.

    Beside each AUC is the share of the benign lesions that are called malignant.
    """
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, len(data))
    lesions, y = as_lesions(data.images, "The benchmark"), data.labels
    off = [
        DerivedLesion(each, partial(moved, angle=a), f"moved {a}")
        for each, a in zip(lesions, angles, strict=True)
    ]
    with_noise = [
        DerivedLesion(each, partial(noisy, seed=seed), f"100 HU, seed {seed}")
        for seed, each in enumerate(lesions)
    ]
    copier = HardCopies()
    copies, labels = copier.fit_resample(data.images, y)
    tests = {
        "as they are": data.images,
        "without diameter_mm": Images(each.with_diameter(np.nan) for each in lesions),
        "moved by 2 mm": Images(off),
        "moved, without diameter_mm": Images(each.with_diameter(np.nan) for each in off),
        "stretched": copies[np.arange(len(y), 2 * len(y))],
        "with 100 HU of noise": Images(with_noise),
    }
    figures = {}
    for recipe, pipeline in {
        "default": model,
        "lidc": lidc_pipeline(data, first_memory(model)),
    }.items():
        scores = pd.DataFrame(0.0, range(len(y)), list(tests))
        for train, test in StratifiedGroupSplit().split(y, y, data.groups):
            if recipe == "lidc":
                train = np.flatnonzero(np.isin(copier.sample_indices_, train))
            fitted = clone(pipeline).fit(copies[train], labels[train])
            for name, images in tests.items():
                scores.loc[test, name] = fitted.decision_function(images[test])
        figures[recipe, "AUC"] = scores.apply(partial(roc_auc_score, y))
        figures[recipe, "false alarms"] = (scores[y == "benign"] > 0).mean()
    return pd.DataFrame(figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=["default", "altered", "selection", "volumes"])
    parser.add_argument("--cache", type=Path)
    options = parser.parse_args()
    table = partial(default, traits=options.data / "lidc-traits.csv")
    parts = {
        "default": table,
        "volumes": table,
        "altered": altered,
        "selection": selection,
        "hub": hub,
    }
    for name in options.parts:
        data = load_lesions(options.data / f"lidc-{3 if name == 'volumes' else 2}d.csv")
        figures = parts[name](data, make_model(data, memory=options.cache or default_location()))
        print(f"{name}\n{figures.round(3).to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
