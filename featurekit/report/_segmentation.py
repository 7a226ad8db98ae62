"""Pictures of segmentations: overlays, the stages of a method, and a scan in three dimensions."""

import os
import re
from pathlib import Path, PurePath

import cv2
import numpy as np
from PIL import Image

from featurekit._core.files import atomic_path
from featurekit._core.outputs import Outputs
from featurekit._core.parallel import in_parallel
from featurekit._core.pixels import resize
from featurekit._core.progress import progress
from featurekit._core.text import counted
from featurekit._core.volumes import even_step
from featurekit.datasets import Dataset
from featurekit.preprocessing import LungSegmenter

_BLUE, _ORANGE = (0, 150, 255), (255, 150, 0)
_TILE, _CAPTION = 288, 28
_VOXELS, _LAYERS = 120_000, 40


def overlay(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Tint and outline a mask on a grey slice.

    Parameters
    ----------
    image : ndarray of shape (h, w)
        The slice, as uint8.
    mask : ndarray of shape (h, w)
        The region to mark, wherever it is not zero.

    Returns
    -------
    ndarray of shape (h, w, 3)
        An RGB picture.

    Examples
    --------
    >>> overlay(np.zeros((4, 4), np.uint8), np.eye(4)).shape
    (4, 4, 3)
    """
    if np.shape(image) != np.shape(mask):
        raise ValueError(f"a mask of shape {np.shape(mask)} does not fit a slice {np.shape(image)}")
    picture, inside = np.dstack([image] * 3), np.asarray(mask) != 0
    picture[inside] = 0.85 * picture[inside] + 0.15 * np.array(_BLUE)
    return _outline(picture, inside, _BLUE)


def picture_name(row: int, source: object) -> str:
    """A safe file name for a slice's picture. It starts with the row, so no two are the same."""
    stem = re.sub(r"[^\w-]+", "_", PurePath(str(source)).stem).strip("_")[:50]
    return f"{row:05d}-{stem}.png"


def write_segmentations(
    data: Dataset, out: str | os.PathLike[str], segmenter: LungSegmenter, *, stages: bool = False
) -> int:
    """Write PNGs of each slice's lung segmentation.

    ``out/masks`` gets the lungs, and ``out/regions`` the wider region that the networks see.
    ``out/overlays`` gets both on the slice, in blue and orange. Each name starts with the slice's
    row, so no two are the same. A slice with text burnt in gets only its masks.

    Parameters
    ----------
    data : Dataset
        The slices.
    out : path
        The folder to write into.
    segmenter : LungSegmenter
        What finds the lungs.
    stages : bool
        Also draw the method's steps side by side, in ``out/stages``.

    Returns
    -------
    int
        The number of slices in which no lungs were found.
    """
    paths = [_picture_paths(data, row, Path(out), stages) for row in range(len(data))]
    all_lungs, regions = segmenter.lungs(data.images), segmenter.regions(data.images)

    def write(row: int) -> bool:
        """Write one slice's pictures, and say whether it has no lungs."""
        item, lungs, region = data.images.slices[row], all_lungs[row], regions[row]
        pictures = {"masks": lungs, "regions": region}
        if "overlays" in paths[row]:
            pictures["overlays"] = overlay(item.load(), lungs)
            if not np.array_equal(lungs, region):
                _outline(pictures["overlays"], region > 0, _ORANGE)
        if "stages" in paths[row]:
            pictures["stages"] = _sheet(segmenter.stages(item))
        for folder, path in paths[row].items():
            with atomic_path(path) as partial:
                Image.fromarray(pictures[folder]).save(partial, compress_level=3)
        return not region.any()

    with Outputs(Path(out), "segment").replacing(p for own in paths for p in own.values()):
        written = in_parallel(write, range(len(data)))
        return sum(progress(written, "Writing segmentations", total=len(data)))


def _picture_paths(data: Dataset, row: int, out: Path, stages: bool) -> dict[str, Path]:
    """The files of one slice, by their folders."""
    folders = ["masks", "regions"]
    if not data.images.slices[row].has_text:
        folders += ["overlays", "stages"] if stages else ["overlays"]
    return {folder: out / folder / picture_name(row, data.paths[row]) for folder in folders}


def write_view3d(data: Dataset, path: str | os.PathLike[str], segmenter: LungSegmenter) -> None:
    """Write one page, which opens offline, of the lungs of one scan as a volume.

    The slices of ``data`` are stacked by position, or else in their order. Axes are in millimetres
    if ``data.spacings`` gives them; otherwise they count pixels and slices, and are not to scale.
    Slices that are tilted, unevenly spaced or missing are refused.

    Parameters
    ----------
    data : Dataset
        At least two slices, all of one scan.
    path : path
        The HTML file to write.
    segmenter : LungSegmenter
        What finds the lungs.
    """
    import plotly.graph_objects as go

    if len(data) < 2:
        raise ValueError(f"a volume needs at least 2 slices, not {len(data)}")
    for noun, names in (("groups", data.groups), ("scans", data.volume_ids)):
        if names is not None and (count := len(np.unique(names))) > 1:
            raise ValueError(f"the slices come from {count} {noun}: pass data.subset(rows) of one")
    if any(item.has_text for item in data.images.slices):
        raise ValueError("its slices have text burnt in, and are never shown")
    spacing = np.full(3, np.nan) if data.spacings is None else np.median(data.spacings, axis=0)
    if data.positions is not None and np.isfinite(data.positions).all():
        data = data.subset(np.argsort(data.positions[:, 0], kind="stable"))
        spacing[0], *drift = even_step(data.positions)
        if np.hypot(*drift) > 0.02 * spacing[0]:
            raise ValueError("its gantry was tilted, so its slices do not stack")
    volume, axes = _lung_volume(data, segmenter)
    to_scale = bool(np.all(spacing > 0))
    if to_scale:
        axes = [axis * step for axis, step in zip(axes, spacing, strict=True)]
    z, y, x = (grid.ravel().astype(np.float32) for grid in np.meshgrid(*axes, indexing="ij"))
    figure = go.Figure(
        go.Volume(
            x=x,
            y=y,
            z=z,
            value=volume.ravel(),
            isomin=20,
            isomax=220,
            surface_count=6,
            opacity=0.7,
            opacityscale=[[0, 0.55], [0.1, 0.55], [0.2, 0.2], [0.4, 0.2], [0.7, 0.7], [1, 1]],
            colorscale=[[0, "#7fb8e6"], [0.4, "#7fb8e6"], [0.65, "#f5a623"], [1, "#c81e1e"]],
            colorbar={"title": "grey level", "len": 0.6},
            caps={"x_show": False, "y_show": False, "z_show": False},
            hoverinfo="skip",
        )
    )
    across, along = ("mm", "mm") if to_scale else ("pixels", "slices")
    figure.update_layout(
        title=f"Lungs in {counted(len(data), 'slice')}" + ("" if to_scale else ", not to scale"),
        template="plotly_white",
        margin={"l": 0, "r": 0, "t": 50, "b": 0},
        scene={
            "xaxis": {"title": f"across ({across})"},
            "yaxis": {"title": f"down ({across})", "autorange": "reversed"},
            "zaxis": {"title": f"along ({along})", "nticks": 4},
            "aspectmode": "data" if to_scale else "manual",
            "aspectratio": None if to_scale else {"x": 1.4, "y": 1, "z": 0.6},
            "camera": {"eye": {"x": 0.6, "y": -2.0, "z": 2.0}},
        },
    )
    path = Path(path)
    with Outputs(path.parent, "segment").replacing([path]), atomic_path(path) as partial:
        figure.write_html(
            partial, include_plotlyjs=True, default_height="96vh", config={"displaylogo": False}
        )


def _lung_volume(data: Dataset, segmenter: LungSegmenter) -> tuple[np.ndarray, list[np.ndarray]]:
    """The lungs' grey levels on a grid that a browser can draw, and its slices, rows, columns."""
    rows = np.arange(0, len(data), -(-len(data) // _LAYERS))
    images = data.images[rows]
    size = images[0].shape
    # Air in the lungs can be black, and must still stand out from what is outside them.
    layers = [
        resize(np.maximum(pixels, 40) * (lungs > 0), size)
        for pixels, lungs in zip(images, segmenter.lungs(images), strict=True)
    ]
    left, top, width, height = cv2.boundingRect(np.max(layers, axis=0))
    if not width:
        slices = counted(len(data), "slice")
        raise ValueError(f"no lungs were found in {slices}, so there is no volume")
    scale = min(1, np.sqrt(_VOXELS / (len(rows) * width * height)))
    grid = max(2, int(width * scale)), max(2, int(height * scale))
    box = np.s_[top : top + height, left : left + width]
    volume = [resize(layer[box], grid[::-1]) for layer in layers]
    down = top + (np.arange(-1, grid[1] + 1) + 0.5) * height / grid[1]
    across = left + (np.arange(-1, grid[0] + 1) + 0.5) * width / grid[0]
    return np.pad(volume, ((0, 0), (1, 1), (1, 1))), [rows, down, across]


def _outline(picture: np.ndarray, inside: np.ndarray, colour: tuple[int, ...]) -> np.ndarray:
    outlines, _ = cv2.findContours(inside.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.drawContours(picture, outlines, -1, colour, max(1, len(picture) // 256))


def _sheet(stages: dict[str, np.ndarray]) -> np.ndarray:
    """The stages, numbered and captioned: in one row, or in rows of three if there are many."""
    tiles = []
    for number, (name, picture) in enumerate(stages.items(), 1):
        small = resize(picture, (max(1, round(_TILE * len(picture) / picture.shape[1])), _TILE))
        tile = np.pad(small, ((_CAPTION, 4), (4, 4)), constant_values=255)
        font = cv2.FONT_HERSHEY_SIMPLEX
        tiles.append(
            cv2.putText(tile, f"{number}. {name}", (4, 20), font, 0.6, (0,), 1, cv2.LINE_AA)
        )
    across = 3 if len(tiles) % 3 == 0 else len(tiles)
    return np.block([tiles[start : start + across] for start in range(0, len(tiles), across)])
