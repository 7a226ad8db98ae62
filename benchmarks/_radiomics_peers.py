"""Run by a peer's own Python: ``python -I _radiomics_peers.py PEER VOXEL_MM``.

It measures the lesions 0.npz, 1.npz and so on of the current folder, on one thread. The last is the
large tumour, which is timed apart. A VOXEL_MM of 0 keeps the scanner's voxels.
"""

import logging
import os
import sys
import time
from importlib import import_module
from pathlib import Path

import numpy as np


def like_pyradiomics(module, voxel_mm, **settings):
    sitk = import_module("SimpleITK")
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    if voxel_mm:
        settings |= {"resampledPixelSpacing": [voxel_mm] * 3, "interpolator": "sitkLinear"}
    extractor = import_module(module).RadiomicsFeatureExtractor(additionalInfo=False, **settings)

    def image(array, spacing):
        made = sitk.GetImageFromArray(array)
        made.SetSpacing(spacing)
        return made

    return image, extractor.execute


def pictologics(voxel_mm):
    os.environ |= {"PICTOLOGICS_NUM_THREADS": "1", "PICTOLOGICS_DISABLE_WARMUP": "1"}
    pipeline = import_module("pictologics").RadiomicsPipeline(load_standard=False)
    steps = {
        "resample": {"new_spacing": [voxel_mm] * 3, "interpolation": "linear"},
        "resegment": {"range_min": -1000, "range_max": 3000},
        "discretise": {"method": "FBS", "bin_width": 25.0, "min_val": -1000.0},
        "extract_features": {
            "families": ["intensity", "morphology", "texture", "histogram", "ivh"],
            "include_spatial_intensity": False,  # As in its standard configurations.
            "include_local_intensity": False,
        },
    }
    pipeline.add_config("own", [{"step": name, "params": own} for name, own in steps.items()])

    def image(array, spacing):
        kind = import_module("pictologics.loader").Image
        values = np.ascontiguousarray(array.T, np.uint8 if array.dtype == np.uint8 else float)
        return kind(values, tuple(spacing), (0.0, 0.0, 0.0))

    return image, lambda scan, mask: pipeline.run(scan, mask, config_names=["own"])["own"]


PEERS = {
    "pyradiomics": lambda mm: like_pyradiomics("radiomics.featureextractor", mm),
    "flash": lambda mm: like_pyradiomics("flash_radiomics", mm, backend="cpu", num_threads=1),
    "pictologics": pictologics,
}


def main():
    logging.disable(logging.WARNING)
    image, measure = PEERS[sys.argv[1]](float(sys.argv[2]))
    pairs = []
    for path in sorted(Path().glob("[0-9]*.npz"), key=lambda path: int(path.stem)):
        with np.load(path) as file:
            pairs.append(
                [image(file[k], file["spacing"][::-1].tolist()) for k in ("values", "mask")]
            )
    # Numba must first compile, or load, the code that any lesion needs.
    for pair in pairs if sys.argv[1] == "pictologics" else pairs[:1]:
        measure(*pair)
    start = time.process_time()
    rows = [measure(*pair) for pair in pairs[:-1]]
    middle = time.process_time()
    measure(*pairs[-1])
    seconds = middle - start, time.process_time() - middle
    names = list(dict(rows[0]))
    values = [[float(row[name]) for name in names] for row in rows]
    np.savez("features.npz", values=values, names=names, seconds=seconds)


if __name__ == "__main__":
    main()
