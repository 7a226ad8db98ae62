"""Where a row says that its lesion is. Helper processes need this, and do without pandas."""

from dataclasses import dataclass

HOW = (
    "Use x_mm, y_mm, z_mm for a point in DICOM's patient axes; or, in pixels and with slice, "
    "col, row for a point and x_min, y_min, x_max, y_max for a box"
)


@dataclass(frozen=True)
class Location:
    """A ``point`` (x, y, z) in mm; a ``pixel`` (row, column); a ``box`` of two such corners.

    Each may be empty. ``pixel_mm`` holds the size of a picture's pixels, if it was given.
    """

    point: tuple[float, ...] = ()
    pixel: tuple[float, ...] = ()
    box: tuple[float, ...] = ()
    pixel_mm: tuple[float, ...] = ()

    @property
    def is_given(self) -> bool:
        return bool(self.point or self.pixel or self.box)
