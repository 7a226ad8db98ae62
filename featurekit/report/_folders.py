"""What the folders of `detect` and `follow` share: manifests, masks and pages of pictures."""

import base64
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import pandas as pd

from featurekit._core.files import atomic_path
from featurekit._core.outputs import Outputs
from featurekit.tables import write_csv

_SECTIONS_A_PAGE = 50


def write_folder(
    outputs: Outputs,
    tables: Mapping[str, pd.DataFrame],
    masks: Mapping[Path, Callable[[Path], None]],
    pages: Mapping[str, str],
    replaced: Iterable[Path],
) -> list[Path]:
    """Write tables and pages by their names, and each mask by its own function.

    Other tables and pages of an earlier run go. Its masks stay: a copy of a table may need them.
    """
    out = outputs.folder
    new = [*(out / name for name in (*tables, *pages)), *masks]
    with outputs.replacing([*new, *replaced]):
        for path, write in masks.items():
            write(path)
        for name, table in tables.items():
            write_csv(table, out / name)
        for name, page in pages.items():
            with atomic_path(out / name) as partial:
                partial.write_text(page, encoding="utf-8")
    for path in set(outputs.written_earlier()) - set(new):
        if path.parent == out and outputs.is_ours(path):
            path.unlink()
    return [*(out / name for name in tables), out / "masks", *(out / name for name in pages)]


def mask_name(patient: str, ending: str) -> str:
    """A mask's path in its folder. Its content should name it, so that no other replaces it."""
    stem = re.sub(r"[^\w-]+", "_", patient)[:60]
    return f"masks/{stem}-{ending}.nii.gz"


def seen_from(out: Path, path: str) -> str:
    """A scan's path as it holds in a manifest in ``out``. A volume in memory has only a name."""
    if not path or Path(path).is_absolute() or not Path(path).exists():
        return path
    absolute = Path(path).resolve()
    try:
        return Path(os.path.relpath(absolute, out.resolve())).as_posix()
    except ValueError:  # No path leads from one of Windows's drives to another.
        return absolute.as_posix()


def resolved(out: Path, path: str, series: str) -> tuple[Path, str]:
    """The same for one scan, however a table in ``out`` names it."""
    return (out / path).resolve(), series


def page_of(place: int) -> str:
    """The page that shows the scan or the pair with this place in its table."""
    page = place // _SECTIONS_A_PAGE + 1
    return "report.html" if page == 1 else f"report-{page}.html"


def jpeg_source(jpeg: bytes) -> str:
    """As the address of a picture within a page."""
    return "data:image/jpeg;base64," + base64.b64encode(jpeg).decode()
