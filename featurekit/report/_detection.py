"""What `detect` found, as tables, masks and pages."""

import base64
import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any

import joblib
import pandas as pd

from featurekit._core.files import atomic_path
from featurekit.datasets import write_volume
from featurekit.detection import Detection
from featurekit.report._charts import froc_chart
from featurekit.report._page import template
from featurekit.tables import write_csv

_SCANS_A_PAGE = 50
_MANIFESTS = ("nodules.csv", "lesser.csv")
_TABLES = (*_MANIFESTS, "scans.csv", "froc.csv")
_WRITTEN = ".written.json"


def detection_files(out: Path) -> list[Path]:
    """The tables that `write_detection` may write in ``out``.

    It refuses a folder in which a manifest or a mask was corrected.
    """
    written = _written(out)
    for name in dict.fromkeys([*_MANIFESTS, *(name for name in written if "masks/" in name)]):
        if (path := out / name).is_file() and _checksum(path) != written.get(name):
            raise ValueError(
                f"{path} is not as featurekit wrote it, and may hold your corrections or labels: "
                "write into another folder, or remove it"
            )
    return [out / name for name in _TABLES]


def write_detection(
    found: Detection, out: str | os.PathLike[str], *, images: bool = True
) -> list[Path]:
    """Write the tables, a label image for each scan that has findings, and the report.

    nodules.csv and lesser.csv are manifests, whose paths lead from ``out`` to the scans and masks.
    """
    nodules, lesser, scans, curve = detection_files(out := Path(out))
    masks = pd.Series("", found.scans.index)
    for at, (patient, examined) in enumerate(
        zip(found.scans["patient"], found.examined, strict=True)
    ):
        if examined.findings:
            # Its content names it too, so that a copy of an earlier table keeps its own masks.
            stem = re.sub(r"[^\w-]+", "_", patient)[:60]
            digest = joblib.hash([examined.affine, [(f.box, f.mask) for f in examined.findings]])
            masks[at] = f"masks/{stem}-{digest[:8]}.nii.gz"
            write_volume(examined.labels(), out / masks[at])
    tables = {scans: _from_folder(found.scans, out)}
    for path, rows in {nodules: found.nodules, lesser: found.lesser}.items():
        tables[path] = rows = _from_folder(rows, out)
        after = list(rows).index("z_mm") + 1
        rows.insert(after, "structure", rows["lesion"])
        rows.insert(after, "mask", masks[rows.index].to_numpy())
    if found.froc:
        tables[curve] = found.froc.curve[1:]
    else:
        curve.unlink(missing_ok=True)
    for path, table in tables.items():
        write_csv(table, path)
    pages, written = _pages(found, images), _written(out)
    for name in [name for name in written if name.endswith(".html")]:
        (out / Path(name).name).unlink(missing_ok=True)
        del written[name]
    written |= {name: _checksum(out / name) for name in [*_MANIFESTS, *filter(None, masks)]}
    with atomic_path(out / _WRITTEN) as partial:
        partial.write_text(json.dumps(written | dict.fromkeys(pages, "")), encoding="utf-8")
    for name, page in pages.items():
        with atomic_path(out / name) as partial:
            partial.write_text(page, encoding="utf-8")
    return [*tables, out / "masks", *(out / name for name in pages)]


def _written(out: Path) -> dict[str, str]:
    """The files that earlier runs wrote there, with the checksums of those that users correct."""
    return json.loads((out / _WRITTEN).read_bytes()) if (out / _WRITTEN).is_file() else {}


def _checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _from_folder(table: pd.DataFrame, out: Path) -> pd.DataFrame:
    """With paths that hold in a manifest in ``out``. A volume in memory has only a name."""

    def moved(path: str) -> str:
        if Path(path).is_absolute() or not Path(path).exists():
            return path
        return Path(os.path.relpath(Path(path).resolve(), out.resolve())).as_posix()

    return table.assign(path=table["path"].map(moved))


def _pages(found: Detection, images: bool) -> dict[str, str]:
    """report.html has every scan's line, and the first scans' nodules.

    Further pages have the rest.
    """
    rows = pd.concat([found.nodules.assign(is_listed=True), found.lesser.assign(is_listed=False)])
    scans: list[dict[str, Any]] = found.scans.to_dict("records")
    for at, (scan, examined) in enumerate(zip(scans, found.examined, strict=True)):
        page = at // _SCANS_A_PAGE + 1
        scan |= {"number": at + 1, "page": "report.html" if page == 1 else f"report-{page}.html"}
        scan["findings"] = [
            row
            | {
                "place": finding.place,
                "source": images and finding.picture and _source(finding.picture),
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


def _source(jpeg: bytes) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(jpeg).decode()
