"""``RadiomicsExtractor`` beside other libraries: AUC and time on lidc-3d, and IBSI's large tumour.

    python -m benchmarks.radiomics DATA [--pyradiomics PYTHON] [--flash PYTHON] [--pictologics
    PYTHON]

Each peer runs under the Python of its own environment: docs/measures.md sets them up. With
--variants, the table is that of other settings.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

from featurekit._core.images import Images
from featurekit._core.lesions import ArrayLesion
from featurekit._core.patches import Patch
from featurekit.classifiers import KernelSVM
from featurekit.datasets import Dataset, load_lesions
from featurekit.evaluation import StratifiedGroupSplit
from featurekit.extractors import RadiomicsExtractor
from featurekit.selection import ShannonEntropySelector

PEERS = {"pyradiomics": "pyradiomics", "flash": "flash-radiomics", "pictologics": "Pictologics"}
OURS = [RadiomicsExtractor(), RadiomicsExtractor(families="all")]
VARIANTS = [
    RadiomicsExtractor(None, families="all"),
    RadiomicsExtractor(families="all", n_bins=32),
    RadiomicsExtractor(families="all", filters=("log", "wavelet")),
]
#: How the peers' names end for features that all define alike, but on grids of their own.
SHARED = {
    "radiomics_morph_volume": ("shape_MeshVolume", "volume_RNU0"),
    "radiomics_stat_mean": ("firstorder_Mean", "_Q4LE"),
    "radiomics_cm_contrast_3D_avg": ("glcm_Contrast", "_ACUI"),
    "radiomics_rlm_rlnu_3D_comb": ("glrlm_RunLengthNonUniformity", "_W92Y"),
    "radiomics_szm_zs_entr_3D": ("glszm_ZoneEntropy", "_GU8N"),
}
Measured = tuple[
    pd.DataFrame, float, float
]  # The features, and the seconds for them and the tumour.


def ours(extractor: RadiomicsExtractor, patches: list[Patch]) -> Measured:
    """From lesions in memory, of which the last is the tumour."""
    images = Images(map(ArrayLesion, patches))
    extractor.set_output(transform="pandas").transform(images[:1])
    start = time.process_time()
    features = extractor.transform(images[:-1])
    middle = time.process_time()
    extractor.transform(images[-1:])
    return features, middle - start, time.process_time() - middle


def peer(name: str, python: Path, voxel_mm: float, patches: list[Patch]) -> Measured:
    with tempfile.TemporaryDirectory() as work:
        for row, patch in enumerate(patches):
            scan, mask = patch.volume, patch.mask.astype(np.uint8)
            np.savez(f"{work}/{row}.npz", values=scan.array, mask=mask, spacing=scan.spacing)
        script = Path(__file__).absolute().with_name("_radiomics_peers.py")
        command = [python.absolute(), "-I", "-W", "ignore", script, name, str(voxel_mm)]
        subprocess.check_call(command, cwd=work)
        with np.load(f"{work}/features.npz") as file:
            return pd.DataFrame(file["values"], columns=file["names"]), *file["seconds"]


def auc(features: pd.DataFrame, lesions: Dataset) -> float:
    """The mean of three seeds, each five folds grouped by patient. Empty cells get the median."""
    X = features.replace([np.inf, -np.inf], np.nan).to_numpy(float)
    model = make_pipeline(
        SimpleImputer(strategy="median", keep_empty_features=True),
        ShannonEntropySelector(),
        KernelSVM("linear", class_weight="balanced"),
    )
    y, groups = lesions.labels == "malignant", lesions.groups
    splitters = (StratifiedGroupSplit(5, random_state=seed) for seed in range(3))
    scores = (
        cross_val_predict(model, X, y, groups=groups, cv=cv, method="decision_function")
        for cv in splitters
    )
    return np.mean([roc_auc_score(y, each) for each in scores])


def agreement(own: pd.DataFrame, theirs: pd.DataFrame) -> float:
    """The lowest rank correlation of the shared features."""
    partners = {a: next(b for b in theirs if b.endswith(ends)) for a, ends in SHARED.items()}
    least = min(own[a].corr(theirs[b], method="spearman") for a, b in partners.items())
    assert least > 0.9, f"a shared feature has a rank correlation of only {least:.2f}"
    return least


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    for name in PEERS:
        parser.add_argument(f"--{name}", type=Path, metavar="PYTHON")
    parser.add_argument("--variants", action="store_true")
    options = parser.parse_args()
    lesions, ibsi = load_lesions(options.data / "lidc-3d.csv"), options.data / "scans/ibsi"
    tumour = load_lesions(
        pd.DataFrame(
            {
                "path": [str(ibsi / "ct.nii.gz")],
                "mask": [str(ibsi / "mask.nii.gz")],
                "label": "tumour",
            }
        )
    )
    patches = [lesion.patch() for data in (lesions, tumour) for lesion in data.images.slices]

    def show(name: str, features: pd.DataFrame, seconds: float, large: float, same: str) -> None:
        times = f"{1000 * seconds / len(features):.1f} ms | {large:.2f} s"
        score = auc(features, lesions)
        print(f"| {name} | {features.shape[1]:,} | {score:.3f} | {times} | {same} |", flush=True)

    print(
        "| extractor | features | AUC | a nodule | the tumour | agreement |\n" + "| --- " * 6 + "|"
    )
    found = []
    for extractor in VARIANTS if options.variants else OURS:
        found.append(ours(extractor, patches))
        show(f"`{' '.join(repr(extractor).split())}`", *found[-1], "")
    own, voxel_mm = (found[0][0], 0) if options.variants else (found[-1][0], 1)
    for name, title in PEERS.items():
        if python := getattr(options, name):
            theirs = peer(name, python, voxel_mm, patches)
            show(title, *theirs, f"{agreement(own, theirs[0]):.3f}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
