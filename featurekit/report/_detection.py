"""What `detect` found, as tables, masks and pages."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path, PurePath
from typing import Any

import joblib
import numpy as np
import pandas as pd

from featurekit._core.lesions import CHECKSUM
from featurekit._core.outputs import Outputs
from featurekit._core.text import counted, listing
from featurekit.datasets import write_volume
from featurekit.detection import Detection
from featurekit.report._charts import froc_chart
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


def detection_files(out: Path, has_curve: bool = False) -> list[Path]:
    """The files that `write_detection` may replace in ``out``, as far as is known beforehand.

    Parameters
    ----------
    out : Path
        The folder of results.
    has_curve : bool
        Whether the run has marks to score against, and so writes froc.csv.

    Returns
    -------
    list of Path
        The tables, the report, and the masks of an earlier run.
    """
    names = ["nodules.csv", "lesser.csv", "scans.csv", "report.html"]
    if has_curve:
        names.append("froc.csv")
    masks = [path for path in Outputs(out, "detect").written_earlier() if path.parent != out]
    return [*(out / name for name in names), *masks]


def check_same_batch(out: Path, scans: Iterable[tuple[str, str]]) -> None:
    """Raise an error if a folder holds the findings of other scans, which a new run would replace.

    Parameters
    ----------
    out : Path
        The folder of results.
    scans : iterable of (str, str)
        The path and the series of each scan in the new run.
    """
    table = out / "scans.csv"
    if not Outputs(out, "detect").is_ours(table):
        return
    new = {resolved(out, seen_from(out, path), series) for path, series in scans}
    others = [
        scan["path"]
        for scan in read_csv(table).to_dict("records")
        if scan["status"] != "failed"
        and resolved(out, scan["path"], scan.get("series", "")) not in new
    ]
    if others:
        raise ValueError(
            f"{out} holds the findings of {counted(len(others), 'other scan')}, which would be "
            f"lost: {listing(others, 3)}. Write into another folder, or give those scans too"
        )


def write_detection(
    found: Detection, out: str | os.PathLike[str], *, images: bool = True
) -> list[Path]:
    """Write the tables, the label images of each scan's lungs and findings, and the report.

    nodules.csv and lesser.csv are manifests, whose paths lead from ``out`` to the scans and masks.
    An earlier run is replaced only if it had no other scans, and nobody has changed its files.

    Parameters
    ----------
    found : Detection
        The result of `detect`.
    out : path
        The folder. It is made if it does not exist.
    images : bool
        If False, every picture of a patient is left out of the report.

    Returns
    -------
    list of Path
        The files that were written.
    """
    out = Path(out)
    series = found.scans.get("series", [""] * len(found.scans))
    check_same_batch(out, zip(found.scans["path"], series, strict=True))
    masks, lungs = _mask_names(found)
    writers = {out / name: partial(_write_mask, found, at, False) for at, name in masks.items()}
    writers |= {out / name: partial(_write_mask, found, at, True) for at, name in lungs.items()}
    tables, pages = _tables(found, masks, lungs, out), _pages(found, images)
    return write_folder(Outputs(out, "detect"), tables, writers, pages, detection_files(out))


def _write_mask(found: Detection, place: int, of_lungs: bool, path: Path) -> None:
    examined = found.examined[place]
    labels = examined.lungs() if of_lungs else examined.labels()
    write_volume(found.listed[place].in_file_order(labels), path)


def _mask_names(found: Detection) -> tuple[dict[int, str], dict[int, str]]:
    """For each scan that has them, by its place, the paths of its findings' and its lungs' labels.

    Their content names them too, so that a copy of an earlier table keeps its own masks.
    """
    masks, lungs = {}, {}
    for place, examined in enumerate(found.examined):
        patient = found.scans["patient"].iloc[place]
        if examined.findings:
            digest = joblib.hash([examined.affine, [(f.box, f.mask) for f in examined.findings]])
            masks[place] = mask_name(patient, digest[:8])
        if examined.lung_mask:
            digest = joblib.hash([examined.affine, examined.lung_mask.compressed])
            lungs[place] = mask_name(patient, f"lungs-{digest[:8]}")
    return masks, lungs


def _tables(
    found: Detection, masks: dict[int, str], lungs: dict[int, str], out: Path
) -> dict[str, pd.DataFrame]:
    def with_paths_from_out(table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(path=[seen_from(out, path) for path in table["path"]])

    tables = {"scans.csv": with_paths_from_out(found.scans).assign(lungs=pd.Series(lungs))}
    of_findings = {place: enumerate(each.findings, 1) for place, each in enumerate(found.examined)}
    for name, findings in {"nodules.csv": found.nodules, "lesser.csv": found.lesser}.items():
        manifest = with_paths_from_out(findings)
        numbered = [next(of_findings[place]) for place in manifest.index]
        after_point = list(manifest).index("z_mm") + 1
        manifest.insert(after_point, "structure", [number for number, _ in numbered])
        manifest.insert(after_point, "mask", [masks[place] for place in manifest.index])
        tables[name] = manifest.assign(**{CHECKSUM: [each.checksum for _, each in numbered]})
    if found.froc:
        tables["froc.csv"] = found.froc.curve[1:]
    return tables


def _pages(found: Detection, images: bool) -> dict[str, str]:
    """report.html has every scan's line, and the first scans' nodules.

    Further pages have the rest.
    """
    rows = pd.concat([found.nodules.assign(is_listed=True), found.lesser.assign(is_listed=False)])
    scans: list[dict[str, Any]] = found.scans.to_dict("records")
    for at, (scan, examined) in enumerate(zip(scans, found.examined, strict=True)):
        scan |= {"number": at + 1, "page": page_of(at)}
        listed = found.listed[at]
        scan["title"] = listed.title or PurePath(scan["path"]).name
        scan["source"] = images and examined.lung_picture and jpeg_source(examined.lung_picture)
        if examined.affine is not None:
            scan["slice_mm"] = np.linalg.norm(examined.affine[:3, 0])
        scan["findings"] = [
            row
            | {
                "place": finding.place,
                "image": listed.slice_at(finding.point)[1],
                "source": images and finding.picture and jpeg_source(finding.picture),
            }
            for row, finding in zip(
                rows[rows.index == at].to_dict("records"), examined.findings, strict=True
            )
        ]
    shared = {"found": found, "all_scans": scans, "curve": found.froc and froc_chart(found.froc)}
    return {
        page: template("detection.html").render(
            page=page, scans=[s for s in scans if s["page"] == page], **shared
        )
        for page in dict.fromkeys(scan["page"] for scan in scans)
    }
