"""The table of measures that `predict`, `detect` and `follow` give of each lesion."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from featurekit._core.lesions import DIAMETER, BaseLesion
from featurekit._core.parallel import in_parallel
from featurekit._core.progress import progress
from featurekit._core.shipped import OUTLINER
from featurekit.models._traits import nodule_traits
from featurekit.preprocessing import measure, measure_by_density, outlined_patch

_DECIMALS = {
    DIAMETER: 1,
    "volume_mm3": 0,
    "mean_hu": 0,
    "mean_diameter_mm": 1,
    "long_axis_mm": 1,
    "short_axis_mm": 1,
    "mass_mg": 1,
    "core_hu": 0,
    "solid_diameter_mm": 1,
}
#: The columns of a lesion's measures and traits, in their order.
MEASURES = (*_DECIMALS, "texture", "calcified", "volume_from")


def lesion_measures(
    lesions: Sequence[BaseLesion], takes_size: bool = False, outliner: str = OUTLINER
) -> pd.DataFrame:
    """Measure each lesion under its mask or its outline, and say what kind it is.

    Parameters
    ----------
    lesions : list of Lesion
        Each has a point or a mask.
    takes_size : bool
        Show the user's own ``diameter_mm`` where there is one, as a model of sizes takes it.
    outliner : str
        The name of the shipped weights that outline a point: by default the newest.

    Returns
    -------
    DataFrame
        The columns `MEASURES`, and ``diameter_from``. A row is empty where its point shows nothing.
        The volume is by ``density``, but that of the user's own ``mask`` is the sum of its voxels.
    """
    present = [row for row, lesion in enumerate(lesions) if not lesion.shows_nothing]
    shown = [lesions[row] for row in present]
    found = in_parallel(lambda lesion: _measures(lesion, outliner), shown)
    table = pd.DataFrame(list(progress(found, "Measuring lesions", total=len(shown))))
    table = table.join(nodule_traits(shown, outliner)).set_axis(present)
    table = table.reindex(index=range(len(lesions)), columns=[*MEASURES, "diameter_from"])

    types = dict.fromkeys(_DECIMALS, float) | {"calcified": "boolean"}
    for name in ("texture", "volume_from", "diameter_from"):
        table[name] = table[name].astype(object).fillna("").astype(str)
    table = table.astype(types)
    for row, lesion in enumerate(lesions):
        if takes_size and lesion.size_source == "column":
            table.loc[row, [DIAMETER, "diameter_from"]] = [lesion.diameter_mm, "column"]
    return table.round(_DECIMALS)


def _measures(lesion: BaseLesion, outliner: str) -> dict[str, Any]:
    of_mask, sizes = measure(lesion, outliner), measure_by_density(lesion, outliner)
    is_own_mask = lesion.has_mask and not outlined_patch(lesion, outliner).is_outline
    volume_from = "mask" if is_own_mask else "density"
    return {
        DIAMETER: of_mask.diameter_mm,
        "volume_mm3": of_mask.volume_mm3 if is_own_mask else sizes.volume_mm3,
        "mean_hu": of_mask.mean_hu,
        "mean_diameter_mm": sizes.mean_diameter_mm,
        "long_axis_mm": sizes.long_axis_mm,
        "short_axis_mm": sizes.short_axis_mm,
        "mass_mg": sizes.mass_mg,
        "core_hu": sizes.core_hu,
        "volume_from": "" if lesion.is_flat else volume_from,
        "diameter_from": "mask" if lesion.has_mask else "outline",
    }
