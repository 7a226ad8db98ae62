"""What `follow` found, as tables, masks and pages."""

import os
from functools import partial
from pathlib import Path, PurePath
from typing import Any

import joblib
import numpy as np
import pandas as pd

from featurekit._core.outputs import Outputs
from featurekit._core.text import counted, listing
from featurekit.datasets import write_volume
from featurekit.growth import Growth
from featurekit.report._folders import (
    jpeg_source,
    mask_name,
    page_of,
    resolved,
    seen_from,
    write_folder,
)
from featurekit.report._page import template
from featurekit.tables import read_csv

_SIDES = {"": "later", "earlier_": "earlier"}  # By the prefix of their columns.


def growth_files(out: Path) -> list[Path]:
    """The files that `write_growth` may replace in ``out``, as far as is known beforehand.

    Parameters
    ----------
    out : Path
        The folder of results.

    Returns
    -------
    list of Path
        The tables, the report, and the masks of an earlier run.
    """
    masks = [path for path in Outputs(out, "follow").written_earlier() if path.parent != out]
    return [out / "growth.csv", out / "pairs.csv", out / "report.html", *masks]


def write_growth(growth: Growth, out: str | os.PathLike[str], *, images: bool = True) -> list[Path]:
    """Write growth.csv, pairs.csv, the label images of both scans' nodules, and the report.

    An earlier run is replaced only if it had no other pairs, and nobody has changed its files.

    Parameters
    ----------
    growth : Growth
        From `follow` or `remeasure`.
    out : path
        The folder. The paths in its tables lead from there to the scans and the masks.
    images : bool
        Show the nodules in the report.

    Returns
    -------
    list of Path
        The files that were written.
    """
    out = Path(out)
    pairs, manifest = (_with_paths_from(out, table) for table in (growth.pairs, growth.nodules))
    _check_same_pairs(out, pairs)
    numbers = manifest.groupby(level=0).cumcount() + 1
    writers = {}
    for prefix, side in _SIDES.items():
        names = {}
        for place, compared in enumerate(growth.compared):
            labels = getattr(compared, side)
            if labels and labels.voxels:
                digest = joblib.hash([labels.affine, labels.voxels])
                names[place] = mask_name(pairs["patient"].iloc[place], f"{side}-{digest[:8]}")
                writers[out / names[place]] = partial(_write_mask, labels)
        is_there = manifest[f"{prefix}volume_mm3"].notna()
        masks = pd.Series([names.get(place) for place in manifest.index], manifest.index)
        after_point = list(manifest).index(f"{prefix}z_mm") + 1
        manifest.insert(after_point, f"{prefix}structure", numbers.astype("Int64").where(is_there))
        manifest.insert(after_point, f"{prefix}mask", masks.where(is_there))
    tables = {"growth.csv": manifest, "pairs.csv": pairs}
    outputs, pages = Outputs(out, "follow"), _pages(growth, images)
    return write_folder(outputs, tables, writers, pages, growth_files(out))


def _write_mask(labels: Any, path: Path) -> None:
    write_volume(labels.volume(), path)


def _with_paths_from(out: Path, table: pd.DataFrame) -> pd.DataFrame:
    columns = [f"{prefix}path" for prefix in _SIDES]
    return table.assign(
        **{name: [seen_from(out, path) for path in table[name]] for name in columns}
    )


def _check_same_pairs(out: Path, pairs: pd.DataFrame) -> None:
    """Refuse a folder with the results of any pair that is not among these."""
    if not Outputs(out, "follow").is_ours(out / "pairs.csv"):
        return

    def scans_of(pair: dict[Any, Any]) -> list[tuple[Path, str]]:
        return [resolved(out, pair[f"{p}path"], pair.get(f"{p}series", "")) for p in _SIDES]

    new = list(map(scans_of, pairs.to_dict("records")))
    others = [
        pair["patient"]
        for pair in read_csv(out / "pairs.csv").to_dict("records")
        if pair["status"] in ("ok", "limited") and scans_of(pair) not in new
    ]
    if others:
        raise ValueError(
            f"{out} holds the results of {counted(len(others), 'other pair')}, which would be "
            f"lost: {listing(others, 3)}. Write into another folder, or give those scans too"
        )


def _pages(growth: Growth, images: bool) -> dict[str, str]:
    """report.html has every pair's line, and the first pairs' nodules. Further pages follow."""
    pairs: list[dict[str, Any]] = growth.pairs.to_dict("records")
    for place, (pair, compared) in enumerate(zip(pairs, growth.compared, strict=True)):
        pair |= {"number": place + 1, "page": page_of(place)}
        rows = growth.nodules[growth.nodules.index == place].to_dict("records")
        pair["rows"] = [
            row | {"then": images and own.earlier, "now": images and own.later}
            for row, own in zip(rows, compared.pictures, strict=True)
        ]
        for prefix, side in _SIDES.items():
            labels = getattr(compared, side)
            pair[f"{prefix}title"] = PurePath(pair[f"{prefix}path"]).name
            pair[f"{prefix}slice_mm"] = labels and np.linalg.norm(labels.affine[:3, 0])
    return {
        page: template("growth.html").render(
            page=page,
            growth=growth,
            all_pairs=pairs,
            pairs=[pair for pair in pairs if pair["page"] == page],
            source=jpeg_source,
        )
        for page in dict.fromkeys(pair["page"] for pair in pairs)
    }
