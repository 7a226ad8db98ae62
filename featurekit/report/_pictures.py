"""Pictures of patients: segmentations, mistakes and heat maps."""

import base64
import os
import textwrap
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

from featurekit._core.estimators import walk
from featurekit._core.files import atomic_path
from featurekit._core.images import Images, Slice
from featurekit._core.lesions import BaseLesion
from featurekit._core.messages import Message, log
from featurekit._core.outputs import Outputs
from featurekit._core.pixels import resize_longer_side
from featurekit._core.scale_bar import with_scale_bar
from featurekit.datasets import as_images
from featurekit.evaluation import Evaluation
from featurekit.models import Explanation, Prediction, explain
from featurekit.report._segmentation import overlay, picture_name
from featurekit.selection import ComBat

_FOR, _AGAINST = (255, 70, 0), (0, 150, 255)


def heat_overlay(pixels: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """The slice as (h, w, 3) RGB: red where the heat is positive, blue where it is negative."""
    opacity = 0.85 * np.abs(heat)[..., None]
    colour = np.where(heat[..., None] > 0, _FOR, _AGAINST)
    return np.rint(0.8 * pixels[..., None] * (1 - opacity) + colour * opacity).astype(np.uint8)


def write_explanations(
    images: Any,
    explanations: Sequence[Explanation],
    names: Sequence[Any],
    out: str | os.PathLike[str],
    captions: Sequence[str] | None = None,
) -> list[Path]:
    """Write each slice or lesion beside its heat map, as a PNG.

    A file is called ``<row>-<stem of its name>.png``, so equal names cannot collide. A lesion's
    picture has a scale bar. A slice with text burnt in is not drawn.

    Parameters
    ----------
    images : images
        The slices or lesions that were explained.
    explanations : list of Explanation
        One for each image, as from `explain`.
    names : list of str or path
        One for each image, such as its file's path.
    out : path
        The folder to write into.
    captions : list of str, optional
        A text to write under each picture.

    Returns
    -------
    list of Path
        The pictures that were written.
    """
    images = as_images(images)
    if not len(images) == len(explanations) == len(names):
        raise ValueError(
            f"got {len(images)} images, {len(explanations)} explanations and {len(names)} names: "
            "give one of each for every slice"
        )
    paths = {}
    for row, name in enumerate(names):
        if images.slices[row].has_text:
            log(Message("burnt_in_text", "note", f"{name} has text burnt in, so it is not drawn."))
        else:
            paths[row] = Path(out) / picture_name(row, name)
    with Outputs(Path(out), "predict").replacing(paths.values()):
        for row, path in paths.items():
            caption = "" if captions is None else captions[row]
            picture = _explained(images[row], images.slices[row], explanations[row], caption)
            with atomic_path(path) as partial:
                picture.save(partial)
    return list(paths.values())


def _explained(pixels: np.ndarray, item: Slice, found: Explanation, caption: str) -> Image.Image:
    """A slice beside its heat map, above the caption and what the colours mean."""
    panels = np.dstack([pixels] * 3), heat_overlay(pixels, found.heat)
    pair = np.hstack([_with_scale_bar(resize_longer_side(panel, 512), item) for panel in panels])
    key = f"{found.label}: red speaks for this answer, blue against. {_share(found, item)}"
    lines = [line for part in [*caption.splitlines(), key] for line in textwrap.wrap(part, 110)]
    picture = Image.new("RGB", (max(pair.shape[1], 1024), len(pair) + 14 + 22 * len(lines)))
    picture.paste(Image.fromarray(pair))
    for at, line in enumerate(lines):
        ImageDraw.Draw(picture).text((10, len(pair) + 8 + 22 * at), line, "white", font_size=17)
    return picture


def explained_captions(found: Prediction) -> list[str]:
    """Write a caption for each row's heat map.

    Parameters
    ----------
    found : Prediction
        The result of `predict`.

    Returns
    -------
    list of str
        For each row: its name, its probabilities and threshold, and every reason for doubt.
    """
    captions = []
    of_model = [m.text for m in found.messages if m.code in ("no_better_than_chance", "notice")]
    for row in found.rows.to_dict("records"):
        name = Path(row["path"]).name + (f", lesion {row['lesion']}" if row.get("lesion") else "")
        figures = [
            f"{column.replace('probability_', 'probability of ').replace('score_', 'score of ')} "
            f"{value:.2f}"
            for column, value in row.items()
            if column.startswith(("probability_", "score_", "threshold"))
        ]
        lines = [f"{name}: {', '.join(figures)}.", row["flag"] and f"Flag: {row['flag']}."]
        lines += of_model
        captions.append("\n".join(filter(None, lines)))
    return captions


def _with_scale_bar(picture: np.ndarray, item: Slice) -> np.ndarray:
    """A picture of a lesion's crop, with a bar of 10 mm. That of a slice stays as it is."""
    return (
        with_scale_bar(picture, item.patch().field_mm) if isinstance(item, BaseLesion) else picture
    )


def mistake_source(images: Images, row: int) -> str | None:
    """The picture of a row, unless it has text burnt in."""
    return None if images.slices[row].has_text else _card_source(images[row], images.slices[row])


def _card_source(picture: np.ndarray, item: Slice) -> str:
    return picture_source(_with_scale_bar(resize_longer_side(picture, 320), item))


def picture_source(picture: np.ndarray) -> str:
    """A grey or RGB picture as the data address of a small JPEG."""
    small = resize_longer_side(picture, 320)
    encoded = cv2.imencode(".jpg", small if small.ndim == 2 else small[..., ::-1])[1]
    return "data:image/jpeg;base64," + base64.b64encode(encoded.tobytes()).decode()


def segmentations(evaluation: Evaluation, lines: pd.DataFrame) -> list[dict[str, Any]]:
    """The region that the segmenter found in six slices, spread over classes and groups."""
    segmenter, data = evaluation.segmenter, evaluation.data
    if segmenter is None or data is None or segmenter.roi == "none":
        return []
    cards = []
    for row, line in _spread(lines, data.images, 6).iterrows():
        region = segmenter.regions(data.images[[row]])[0]
        picture = overlay(
            resize_longer_side(data.images[row], 320), resize_longer_side(region, 320) > 127
        )
        note = "" if region.any() else "No lungs found: kept whole."
        cards.append({**line, "source": picture_source(picture), "note": note})
    return cards


def heat_maps(evaluation: Evaluation, lines: pd.DataFrame) -> list[dict[str, Any]]:
    """The first fold's model on three of that fold's test slices."""
    model, data = evaluation.folds[0].model, evaluation.data
    if model is None or data is None or evaluation.cases.clinical:
        return []
    if any(isinstance(part, ComBat) for part in walk(model)):
        return []
    first = lines.iloc[0]
    chosen = _spread(
        lines[(lines["repeat"] == first["repeat"]) & (lines["fold"] == first["fold"])],
        data.images,
        3,
    )
    if chosen.empty:
        return []
    images = data.images[chosen.index.to_numpy()]
    try:
        explanations = explain(model, images)
    except Exception as error:  # The model is the user's own, and may fail in any way.
        text = f"The report has no heat maps, as the model could not be explained: {error}"
        log(Message("no_heat_maps", "note", text))
        return []
    return [
        {
            **line,
            "explained": found.label,
            "plain": _card_source(pixels, images.slices[at]),
            "source": _card_source(heat_overlay(pixels, found.heat), images.slices[at]),
            "note": _share(found, images.slices[at]),
        }
        for at, ((_, line), pixels, found) in enumerate(
            zip(chosen.iterrows(), images, explanations, strict=True)
        )
    ]


def _spread(lines: pd.DataFrame, images: Images, n: int) -> pd.DataFrame:
    """``n`` lines from different groups, the classes in turn, whatever was predicted for them."""
    distinct = lines.sample(frac=1, random_state=0).drop_duplicates(["group", "label"])
    turns = distinct.assign(turn=distinct.groupby("label").cumcount().to_numpy())
    turns = turns.sort_values(["turn", "label"])
    showable = (at for at, row in enumerate(turns.index) if not images.slices[row].has_text)
    return turns.iloc[list(islice(showable, n))].sort_values("label", kind="stable")


def _share(found: Explanation, item: Slice) -> str:
    if not found.heat.any():
        return "Nothing moved the decision."
    if isinstance(item, BaseLesion):
        return ""
    if np.isnan(found.lung_share):
        return "No lungs were found."
    return f"{found.lung_share:.0%} of the heat lies in the lungs."
