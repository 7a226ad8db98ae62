"""The figures of docs/nodules.md on LIDC-IDRI: the traits, and what a model of points gains.

python -m benchmarks.traits DATA [traits points] [--cache FOLDER]

DATA holds lidc-2d.csv, lidc-3d-points.csv and lidc-traits.csv.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import cohen_kappa_score, roc_auc_score
from sklearn.model_selection import GroupKFold

from benchmarks.lesions import aucs
from featurekit import make_model
from featurekit._core.cache import default_location
from featurekit.datasets import load_lesions
from featurekit.models._traits import TEXTURES, trait_scores
from training.traits import Rated, fit_traits


def traits(data: Path, cache: Path) -> None:
    """Five folds of patients. Networks learn from slices, and are tested on volumes too."""
    sets = {
        name: Rated.read(data / f"{name}.csv", data / "lidc-traits.csv")
        for name in ("lidc-2d", "lidc-3d-points")
    }
    slices, scores = sets["lidc-2d"], {name: [] for name in sets}
    taught = Rated.read(data / "lidc-2d.csv", data / "lidc-traits.csv", with_copies=True)
    patients = slices.ratings["patient"].to_numpy()
    for train, test in GroupKFold(5, shuffle=True, random_state=1).split(patients, groups=patients):
        weights = fit_traits(taught.subset(taught.ratings["patient"].isin(patients[train])))
        for name, rated in sets.items():
            rows = np.flatnonzero(rated.ratings["patient"].isin(patients[test]))
            scores[name].append(trait_scores(rated.features[rows], weights).set_axis(rows))
    for name, rated in sets.items():
        found = pd.concat(scores[name])
        print(f"{name}: {len(found)} nodules")
        _show(found, rated.subset(found.index.to_numpy()))


def _show(found: pd.DataFrame, rated: Rated) -> None:
    textures, are_calcified = np.take(TEXTURES, rated.textures), rated.are_calcified
    called, calcium = found["texture"].to_numpy(str), found["calcium"].to_numpy()
    rng, resampled = np.random.default_rng(0), []
    rows_of = list(rated.ratings.groupby("patient").indices.values())
    for _ in range(300):
        rows = np.concatenate([rows_of[at] for at in rng.integers(len(rows_of), size=len(rows_of))])
        kappa = cohen_kappa_score(textures[rows], called[rows])
        resampled.append((kappa, roc_auc_score(are_calcified[rows], calcium[rows])))
    of_kappa, of_auc = np.percentile(resampled, (2.5, 97.5), axis=0).T.round(3)
    print(f"texture: kappa {cohen_kappa_score(textures, called):.3f} {of_kappa}")
    print(pd.crosstab(textures, called, rownames=["rated"], colnames=["called"]))
    print(f"calcium: AUC {roc_auc_score(are_calcified, calcium):.3f} {of_auc}")
    called = found["calcified"].to_numpy()
    print(pd.crosstab(are_calcified, called, rownames=["rated"], colnames=["called"]), "\n")


def points(data: Path, cache: Path) -> None:
    """AUCs of models that are trained and tested without the radiologists' diameters."""
    manifest = pd.read_csv(data / "lidc-2d.csv").drop(columns="diameter_mm")
    alone = load_lesions(manifest.assign(path=[data / path for path in manifest["path"]]))
    for names in ("size", "profile,size", "vgg16,dinov2,profile,size"):
        for backbones in (names, f"{names},density"):
            model = make_model(alone, backbones=backbones.split(","), memory=cache)
            print(f"{backbones}: {aucs(model, alone, controls=False)['model']:.3f}", flush=True)


def main() -> None:
    parts = {"traits": traits, "points": points}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--cache", type=Path, default=default_location())
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options.data, options.cache)


if __name__ == "__main__":
    main()
