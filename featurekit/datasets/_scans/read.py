"""From a file or a folder to a volume."""

import os
from pathlib import Path

from featurekit._core.messages import warn
from featurekit._core.volumes import Volume
from featurekit.datasets._scans.scan import scans_among
from featurekit.datasets._scans.study import choose_scan
from featurekit.datasets._sources.finder import Finder


def read_volume(source: str | os.PathLike[str], *, series: str | int | None = None) -> Volume:
    """Read a scan in Hounsfield units, upright, with its place in the patient.

    Parameters
    ----------
    source : path
        A NIfTI, NRRD, MetaImage or DICOM file, or the folder of a DICOM series or study.
    series : str or int, optional
        Of several, the one with this number, description, UID or folder name.

    Returns
    -------
    Volume
        The same array, whatever the file's format or storage order.

    Raises
    ------
    ValueError
        If the scan has no Hounsfield units, lacks slices, or has uneven steps between them.
    """
    path, finder = Path(source).expanduser(), Finder(keeps_files=True)
    if not path.exists():
        raise FileNotFoundError(f"there is no file or folder {os.fspath(source)!r}")
    files = finder.files(path)
    finder.note_passed()
    finder.check(path, bool(files), advice="A volume needs every slice")
    try:
        scan = choose_scan(scans_among(files), "" if series is None else str(series))
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    if not scan.header.has_spacing:
        text = (
            "Its affine is the identity, so its voxels may not be of 1 mm. If they are not, give "
            "their size with Volume.from_spacing(volume.array, spacing)."
        )
        warn("identity_affine", text, path)
    return scan.volume()
