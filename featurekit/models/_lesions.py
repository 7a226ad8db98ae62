"""What `predict` says of a lesion under any model: its measures, and doubts about its place."""

import numpy as np
import pandas as pd

from featurekit._core.images import Images
from featurekit._core.lesions import DIAMETER, BaseLesion, as_lesions
from featurekit._core.presence import NOTHING_THERE
from featurekit._core.progress import progress
from featurekit.preprocessing import NO_NODULE, measure

MEASURES = {DIAMETER: 1, "volume_mm3": 0, "mean_hu": 0}  # Each with its decimals.


def measures_of(images: Images) -> pd.DataFrame:
    """Each lesion's measures, from its mask or its outline.

    Where there is nothing, they are NaN.
    """
    lesions = progress(as_lesions(images, "predict"), "Measuring lesions")
    found = [[np.nan] * 3 if lesion.shows_nothing else measure(lesion)[:3] for lesion in lesions]
    return pd.DataFrame(found, columns=list(MEASURES)).round(MEASURES)


def flag_of(lesion: BaseLesion, novelty: str, earlier: str) -> str:
    """Doubts about its point and its stated size, and then how it is unlike the model's own.

    A mask is trusted, unless the ``earlier`` flag of its row says that `detect` doubted it.
    """
    if lesion.shows_nothing:
        return NOTHING_THERE
    found, doubts = measure(lesion), []
    ratio = lesion.diameter_mm / found.diameter_mm  # In centimetres it would be a tenth.
    if found.is_doubtful or (lesion.has_mask and NO_NODULE in earlier):
        doubts.append(NO_NODULE)
    if not lesion.has_mask and (ratio < 1 / 3 or ratio > 3):
        doubts.append(
            f"{DIAMETER} is {lesion.diameter_mm:g}, and its outline measures "
            f"{found.diameter_mm:.0f}"
        )
    return " | ".join(filter(None, [*doubts, novelty]))
