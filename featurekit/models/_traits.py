"""What kind of nodule it is: its texture, and whether it holds calcium.

Two small perceptrons judge its densest axial slice. They learnt from the ratings of LIDC-IDRI's
radiologists, and training/traits.py makes them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import ndimage

from featurekit._core.images import Images
from featurekit._core.lesions import ArrayLesion, BaseLesion
from featurekit._core.parallel import in_parallel
from featurekit._core.patches import Patch
from featurekit._core.perceptrons import apply_perceptron
from featurekit._core.shipped import OUTLINER, TRAITS, shipped_weights
from featurekit._core.spool import prepared
from featurekit.preprocessing import measure_by_density, outlined_patch

TEXTURES = NON_SOLID, PART_SOLID, SOLID = "non-solid", "part-solid", "solid"
_OWN_OUTLINER = "outliner-2"  # The weights learnt from its outlines.
_COLUMNS = ["texture", "solid_diameter_mm", "calcified"]
_SURE_CORE_MM = 6  # A solid part that is as long is no vessel, whatever the network says.
_PERCENTILES = (5, 25, 50, 75, 90, 97, 100)
_BANDS = (-0.8, -0.3, 0.1, 0.3, 0.5, 0.75, 1)
_LEVELS_HU = (-600, -450, -300, -150, 0, 150, 250, 400)


def nodule_traits(lesions: Sequence[BaseLesion], outliner: str = OUTLINER) -> pd.DataFrame:
    """Say of each nodule what LIDC-IDRI's radiologists would: its texture, and any calcium.

    Parameters
    ----------
    lesions : list of Lesion
        Each has a point or a mask.
    outliner : str
        The name of the shipped weights that outline a point: by default the newest.

    Returns
    -------
    DataFrame
        ``texture`` is ``solid``, ``part-solid`` or ``non-solid``. ``solid_diameter_mm`` is the long
        axis of the solid part: that of all of a solid nodule, and 0 for a non-solid one.
        ``calcified`` is True or False.

    Examples
    --------
    >>> from featurekit.datasets import Lesion, Volume
    >>> ball = np.linalg.norm(np.indices((40, 40, 40)) - 20, axis=0) < 8
    >>> scans = [Volume.from_spacing(np.where(ball, hu, -850), (0.7,) * 3) for hu in (-620, 900)]
    >>> nodule_traits([Lesion(scan, (14, 14, 14)) for scan in scans])[["texture", "calcified"]]
         texture  calcified
    0  non-solid      False
    1      solid       True
    """
    if not len(lesions):
        return pd.DataFrame(columns=_COLUMNS)
    scores = trait_scores(trait_features(lesions, outliner), shipped_weights("traits", TRAITS))
    rows = []
    for lesion, scored in zip(lesions, scores.itertuples(), strict=True):
        sizes, texture = measure_by_density(lesion, outliner), scored.texture
        if texture == NON_SOLID and sizes.solid_axis_mm >= _SURE_CORE_MM:
            texture = PART_SOLID
        by_texture = {SOLID: sizes.long_axis_mm, PART_SOLID: sizes.solid_axis_mm, NON_SOLID: 0.0}
        rows.append([texture, by_texture[texture], scored.calcified])
    return pd.DataFrame(rows, columns=_COLUMNS)


def trait_scores(features: np.ndarray, weights: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """The ``solidity`` and the ``calcium`` from 0 to 1, and the traits that they stand for."""
    scaled = np.clip((features - weights["means"]) / weights["deviations"], -5, 5)
    solidity = apply_perceptron(weights, "solidity", scaled)
    calcium = apply_perceptron(weights, "calcium", scaled)
    scores = pd.DataFrame({"solidity": solidity, "calcium": calcium})
    scores["texture"] = np.take(TEXTURES, np.digitize(solidity, weights["cuts.solidity"]))
    scores["calcified"] = calcium >= weights["cuts.calcium"][0]
    return scores


def trait_features(lesions: Sequence[BaseLesion], outliner: str = OUTLINER) -> np.ndarray:
    """For each lesion, the radial profile of its densest slice and the densities in its outline."""
    from featurekit.extractors import ProfileExtractor

    def densest_slice(lesion: BaseLesion) -> ArrayLesion:
        flat = ArrayLesion(_densest_slice(outlined_patch(lesion, outliner)))
        return ArrayLesion(outlined_patch(flat, _OWN_OUTLINER))

    def once(lesion: BaseLesion) -> ArrayLesion:
        key = "densest slice", lesion.patch_digest, outliner
        return prepared(key, lambda: densest_slice(lesion))

    slices = list(in_parallel(once, lesions))
    profiles = ProfileExtractor(n_jobs=1).transform(Images(slices))
    features = np.hstack([profiles, list(in_parallel(_densities, slices))])
    # Calcium and metal are far denser than anything else, and must not set the scale.
    return np.arcsinh(np.nan_to_num(features) / 300).astype(np.float32)


def _densest_slice(patch: Patch) -> Patch:
    """The axial slice in which the mask holds most, about the mask's centre there."""
    assert patch.mask is not None
    excess = np.clip(patch.volume.array + 850.0, 1, 2000)
    at = int(np.where(patch.mask, excess**2, 0).sum(axis=(1, 2)).argmax())
    centre = np.array([0, *ndimage.center_of_mass(patch.mask[at])])
    plane = patch.volume.crop(np.s_[at : at + 1, :, :])
    return replace(patch, volume=plane, centre=centre, mask=None, is_outline=False)


def _densities(lesion: BaseLesion) -> np.ndarray:
    patch, sizes = lesion.patch(), measure_by_density(lesion)
    assert patch.mask is not None
    hu, spacing = patch.volume.array[0].astype(np.float32), np.array(patch.volume.spacing[1:])
    smooth = ndimage.gaussian_filter(hu, 0.7 / spacing)
    depths = ndimage.distance_transform_edt(patch.mask[0], spacing)
    whole, inner = depths > 0, depths >= 0.4 * depths.max()
    features = [sizes.core_hu, sizes.long_axis_mm, sizes.short_axis_mm, sizes.attached_share]
    features += [sizes.solid_axis_mm / sizes.long_axis_mm, np.abs(hu - smooth)[inner].mean()]
    for values in (hu[whole], hu[inner], smooth[whole], smooth[inner]):
        features += [*np.percentile(values, _PERCENTILES), values.std()]
        features += [np.mean(values > level) for level in _LEVELS_HU]
    features += [np.log(sizes.mean_diameter_mm), np.log(depths.max()), spacing[0]]

    # How density and its slope change from the middle of the outline to the lung around it.
    slopes = np.hypot(*np.gradient(smooth, *spacing))
    inward = depths / depths.max() - ndimage.distance_transform_edt(~whole, spacing) / 4
    for middle in _BANDS:
        weights = np.exp(-(((inward - middle) / 0.2) ** 2)) + 1e-12
        features += [np.average(each, weights=weights) for each in (smooth, slopes)]
    return np.array(features)
