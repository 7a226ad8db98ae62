"""What each of ``--steps`` keeps on lidc-3d, and the AUC with the test masks right and wrong.

    python -m benchmarks.steps DATA [--cache DIR]

The site is the slice thickness, in three bands.
"""

import argparse
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage
from sklearn.metrics import roc_auc_score

from featurekit import make_model
from featurekit._core.fitting import fit, score
from featurekit._core.images import Images
from featurekit._core.lesions import ArrayLesion, DerivedLesion
from featurekit._core.patches import Patch
from featurekit.datasets import load_lesions
from featurekit.evaluation import StratifiedGroupSplit, evaluate
from featurekit.extractors._perturbations import grown, shrunk

STEPS = [[], ["robust"], ["combat"], ["prune"], ["robust", "combat", "prune"]]


def redrawn(patch: Patch, seed: int) -> Patch:
    """The same scan. Its mask is grown or shrunk by a pixel, and moved by up to one each way."""
    rng = np.random.default_rng(seed)
    mask = (grown, shrunk)[rng.integers(2)](patch).mask
    mask = ndimage.shift(mask, (0, *rng.integers(-1, 2, 2)), order=0)
    return replace(patch, mask=mask) if mask.any() else patch


def run(folder: Path, cache: str) -> None:
    data = load_lesions(folder / "lidc-3d.csv")
    patients = pd.read_csv(folder / "lidc-patients.csv", index_col="patient")
    thickness = patients.loc[data.groups, "slice_mm"].to_numpy()
    sites = pd.cut(thickness, [0, 1.3, 2.1, np.inf], labels=["thin", "middle", "thick"]).astype(str)
    rows, y = pd.DataFrame({"group": data.groups, "site": sites}), data.labels
    print(rows["site"].value_counts().to_dict())
    right = Images(ArrayLesion(lesion.patch()) for lesion in data.images.slices)
    wrong = Images(
        DerivedLesion(lesion, partial(redrawn, seed=at), f"redrawn {at}")
        for at, lesion in enumerate(right.slices)
    )
    print("| steps | features kept | AUC | with the test masks perturbed |\n" + "| --- " * 4 + "|")
    for steps in STEPS:
        model, kept, aucs = make_model(data, backbones=["ibsi"], steps=steps, memory=cache), [], []
        for seed in range(3):
            scores = np.empty((2, len(y)))
            for train, test in StratifiedGroupSplit(5, random_state=seed).split(y, y, data.groups):
                fitted = fit(model, right[train], y[train], rows.iloc[train])
                kept.append(fitted[-1].n_features_in_)
                for own, images in zip(scores, (right, wrong), strict=True):
                    own[test] = score(fitted, images[test], rows.iloc[test]).scores[:, 1]
            aucs.append([roc_auc_score(y == "malignant", own) for own in scores])
        plain, perturbed = np.mean(aucs, axis=0)
        name = ",".join(steps) or "none"
        print(f"| {name} | {np.mean(kept):.0f} | {plain:.3f} | {perturbed:.3f} |", flush=True)

    data.rows["thickness"] = sites
    model = make_model(data, backbones=["ibsi"], steps=["combat"], memory=cache)
    print(evaluate(model, data, site="thickness", controls=False).summary["harmonisation"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--cache")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run(options.data, options.cache or scratch)
