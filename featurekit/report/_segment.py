"""From slices to their lung masks, as files."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from featurekit._core.cache import Memory
from featurekit._core.messages import note
from featurekit._core.text import counted, indented_list, option
from featurekit.datasets import Dataset, as_dataset
from featurekit.preprocessing import LungSegmenter
from featurekit.report._segmentation import write_segmentations, write_view3d


@dataclass(frozen=True)
class Segmented:
    """What `segment` wrote.

    Attributes
    ----------
    folder : Path
    n_slices, n_without_lungs : int
    views : dict
        Each page that shows a scan as a volume, with the file or folder of that scan.
    """

    folder: Path
    n_slices: int
    n_without_lungs: int
    views: dict[Path, str]

    def __str__(self) -> str:
        masks = f"Wrote masks and overlays of {counted(self.n_slices, 'slice')} to {self.folder}"
        lines = [f"{masks}; no lungs were found in {self.n_without_lungs}."]
        return "\n".join(lines + [f"Wrote {scan} to {page}" for page, scan in self.views.items()])


def segment(
    data: Any,
    out: str | os.PathLike[str],
    *,
    method: str = "body",
    stages: bool = False,
    view3d: bool = False,
    memory: Memory = None,
    **options: Any,
) -> Segmented:
    """Find the lungs in whole slices, and write their masks and overlays as PNGs.

    Parameters
    ----------
    data : Dataset, or a path or DataFrame
        The slices.
    out : path
        The folder, which is laid out as by `write_segmentations`.
    method : {"body", "nine_step"}
        That of the `LungSegmenter`.
    stages : bool
        Also draw each step of the method.
    view3d : bool
        Also write a page for each series, volume or group, which shows its lungs as a volume.
    memory : path or joblib.Memory, optional
        The cache for the masks.
    **options
        For data that are yet to be read: those of `load_images`.

    Returns
    -------
    Segmented
        What was written. Print it for a summary.

    Examples
    --------
    >>> import tempfile
    >>> from featurekit.datasets import make_phantoms
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     segment(make_phantoms(3, 1, size=96), folder).n_without_lungs
    0
    """
    out = Path(out)
    if isinstance(data, str | os.PathLike):
        _check_apart(out, Path(data))
    if not isinstance(data, Dataset):
        options.setdefault("unit", "slice")
    data = as_dataset(data, labelled=False, ask=False, memory=memory, **options)
    if data.unit == "lesion":
        raise ValueError("segment finds the lungs in whole slices, and these are lesions")
    if view3d and data.groups is None:
        raise ValueError(f"{option('view3d')} needs a series, a volume or data with groups")

    segmenter = LungSegmenter(method=method, memory=memory)
    n_without_lungs = write_segmentations(data, out, segmenter, stages=stages)
    views = _draw_volumes(data, out, segmenter) if view3d else {}
    return Segmented(out, len(data), n_without_lungs, views)


def _check_apart(out: Path, source: Path) -> None:
    is_inside = out.resolve().is_relative_to(source.expanduser().resolve())
    if is_inside and out.name != "masks":  # Loading passes over a folder of that name.
        raise ValueError(f"in {out} the pictures would pass for slices: write them elsewhere")


def _draw_volumes(data: Dataset, out: Path, segmenter: LungSegmenter) -> dict[Path, str]:
    """One page for each series or volume, and for each group of pictures."""
    scans = data.rows.groupby(list(data.rows.filter(["group", "volume_id"])), sort=False)
    views, refusals = {}, []
    for number, (_, rows) in enumerate(scans, 1):
        scan = os.path.commonpath([Path(path).absolute() for path in rows["path"]])
        if len(rows) < 2:
            note("single_slice", f"{scan} has a single slice, so it has no volume.")
            continue
        page = out / f"view3d-{number}.html"
        try:
            write_view3d(data.subset(rows.index), page, segmenter)
        except ValueError as error:
            refusals.append(f"{scan}: {error}")
        else:
            views[page] = scan
    if refusals:
        heading = f"the masks and {len(views)} volumes are in {out}, but some scans cannot be drawn"
        raise ValueError(indented_list(heading, refusals))
    return views
