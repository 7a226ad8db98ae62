"""SimpleITK's part in registration. The volumes' axes must be those of the patient."""

import numpy as np
import SimpleITK as sitk

from featurekit._core.parallel import cores
from featurekit._core.volumes import Volume

_LEVELS = {8: 60, 4: 80, 2: 30}  # For each factor by which the grid shrinks, the demons' rounds.
_STIFFNESS = 1.0  # The field is smoothed over this many voxels, so that it cannot invent a match.


def laid_over(moving: Volume, fixed: Volume, shifts: np.ndarray, outside: float) -> np.ndarray:
    """The moving picture on the fixed one's grid, after one shift, or one for each voxel."""
    transform: sitk.Transform
    if shifts.ndim == 1:
        transform = sitk.TranslationTransform(3, shifts.tolist())
    else:
        transform = sitk.DisplacementFieldTransform(_as_image(Volume(shifts, fixed.affine)))
    images = _as_image(moving), _as_image(fixed)
    return sitk.GetArrayFromImage(sitk.Resample(*images, transform, sitk.sitkLinear, outside))


def find_shifts(fixed: Volume, moving: Volume) -> np.ndarray:
    """The field of shifts from the fixed picture to the moving one, on ever finer grids."""
    images = _as_image(fixed), _as_image(moving)
    demons = sitk.FastSymmetricForcesDemonsRegistrationFilter()
    demons.SetNumberOfThreads(cores())
    demons.SetStandardDeviations(_STIFFNESS)
    demons.SetMaximumRMSError(0)
    field = sitk.GetImageFromArray(np.zeros((1, 1, 1, 3)), isVector=True)
    for factor, rounds in _LEVELS.items():
        first, second = (
            sitk.BinShrink(image, np.minimum(factor, np.maximum(image.GetSize(), 2) // 2).tolist())
            for image in images
        )
        demons.SetNumberOfIterations(rounds)
        start = sitk.Resample(field, first, useNearestNeighborExtrapolator=True)
        field = demons.Execute(first, second, start)
    field = sitk.Resample(field, images[0], useNearestNeighborExtrapolator=True)
    return sitk.GetArrayFromImage(field)


def _as_image(volume: Volume) -> sitk.Image:
    image = sitk.GetImageFromArray(volume.array)
    image.SetSpacing(list(map(float, volume.spacing[::-1])))
    image.SetOrigin(volume.affine[:3, 3].tolist())
    return image
