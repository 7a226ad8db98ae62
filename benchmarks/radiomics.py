"""``RadiomicsExtractor`` against pyradiomics on lidc-3d: time, agreement and AUC.

pyradiomics 3.0.1 needs NumPy 1, so it runs under another Python: docs/measures.md sets one up.
"""

import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline

from benchmarks._tables import timed
from featurekit._core.images import Images
from featurekit._core.lesions import ArrayLesion
from featurekit._core.patches import Patch
from featurekit.classifiers import KernelSVM
from featurekit.datasets import Dataset, load_lesions
from featurekit.evaluation import evaluate
from featurekit.extractors import RadiomicsExtractor
from featurekit.selection import ShannonEntropySelector

SETTINGS = {
    "its defaults": {},
    "1 mm voxels": {"resampledPixelSpacing": [1, 1, 1], "interpolator": "sitkLinear"},
}
#: Features that both define alike. The two grids differ, so their values are close but not equal.
SHARED = {
    "radiomics_morph_volume": "original_shape_MeshVolume",
    "radiomics_morph_diam": "original_shape_Maximum3DDiameter",
    "radiomics_stat_mean": "original_firstorder_Mean",
}
#: Texture is comparable only between voxels of one size.
TEXTURE = {"radiomics_cm_joint_entr_3D_avg": "original_glcm_JointEntropy"}
PEER = """
import ast, logging, sys, time
import numpy as np, SimpleITK as sitk
from radiomics.featureextractor import RadiomicsFeatureExtractor

logging.disable(logging.WARNING)
extractor = RadiomicsFeatureExtractor(additionalInfo=False, **ast.literal_eval(sys.argv[1]))
pairs = []
for row in range(int(sys.argv[2])):
    with np.load(f"{row}.npz") as file:
        pairs.append([sitk.GetImageFromArray(file[key]) for key in ("values", "mask")])
        for image in pairs[-1]:
            image.SetSpacing(file["spacing"][::-1].tolist())
wall, cpu = time.perf_counter(), time.process_time()
rows = [extractor.execute(*pair) for pair in pairs]
seconds = time.perf_counter() - wall, time.process_time() - cpu
values = [[float(value) for value in row.values()] for row in rows]
np.savez("features.npz", values=values, names=list(rows[0]), seconds=seconds)
"""


def ours(patches: list[Patch]) -> tuple[pd.DataFrame, float, float]:
    """The features, and the seconds on the clock and of CPU, from lesions in memory."""
    extractor = RadiomicsExtractor().set_output(transform="pandas")
    images, cpu = Images(map(ArrayLesion, patches)), time.process_time()
    return *timed(extractor.transform, images), time.process_time() - cpu


def peer(patches: list[Patch], python: Path, settings: dict) -> tuple[pd.DataFrame, float, float]:
    """The same for pyradiomics."""
    with tempfile.TemporaryDirectory() as work:
        for row, patch in enumerate(patches):
            scan, mask = patch.volume, patch.mask.astype(np.uint8)
            np.savez(f"{work}/{row}.npz", values=scan.array, mask=mask, spacing=scan.spacing)
        command = [python.absolute(), "-c", PEER, repr(settings), str(len(patches))]
        subprocess.check_call(command, cwd=work)
        with np.load(f"{work}/features.npz") as file:
            return pd.DataFrame(file["values"], columns=file["names"]), *file["seconds"]


def auc(features: pd.DataFrame, labels: np.ndarray, groups: np.ndarray) -> float:
    """The mean of three seeds, each five folds grouped by patient."""
    model = make_pipeline(ShannonEntropySelector(), KernelSVM("linear", class_weight="balanced"))
    results = [
        evaluate(model, features.to_numpy(), labels, groups=groups, controls=False, seed=seed)
        for seed in range(3)
    ]
    return np.mean([result.headline["per_class"]["malignant"]["auc"] for result in results])


def compare(lesions: Dataset, rows: slice, python: Path) -> list[dict]:
    patches = [lesion.patch() for lesion in lesions.images[rows].slices]

    def summary(features: pd.DataFrame, cpu_s: float) -> str:
        score = auc(features, lesions.labels[rows], lesions.groups[rows])
        milliseconds = 1000 * cpu_s / len(features)
        return f"{features.shape[1]} features, AUC {score:.3f}, {milliseconds:.1f} CPU ms a nodule"

    features, ours_s, cpu_s = ours(patches)
    own, lines = summary(features, cpu_s), []
    for name, settings in SETTINGS.items():
        theirs, peer_s, cpu_s = peer(patches, python, settings)
        shared = SHARED | TEXTURE if "resampledPixelSpacing" in settings else SHARED
        least = min(features[a].corr(theirs[b], method="spearman") for a, b in shared.items())
        assert least > 0.95, f"a shared feature has a rank correlation of only {least:.2f}"
        lines.append(
            {
                "work": f"radiomics of {len(patches)} nodules",
                "peer": f"pyradiomics, {name}",
                "ours_s": ours_s,
                "peer_s": peer_s,
                "agreement": f"rank correlation {least:.3f} or more; ours {own}; "
                f"the peer's {summary(theirs, cpu_s)}",
            }
        )
    return lines


def run(data: Path | None, quick: bool, python: Path | None) -> list[dict]:
    if data is None or python is None:
        raise SystemExit("radiomics needs --data and --pyradiomics")
    return compare(load_lesions(data / "lidc-3d.csv"), slice(100 if quick else None), python)
