"""``featurekit predict``."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurekit._core.estimators import set_memory
from featurekit._core.fitting import score
from featurekit._core.grouping import holds_names, numbered
from featurekit._core.images import Images
from featurekit._core.pooling import pool
from featurekit.cli import _context, _terminal
from featurekit.cli._options import InputOptions, PredictOptions
from featurekit.cli._output import say
from featurekit.datasets import Dataset
from featurekit.evaluation import explain
from featurekit.persistence import load_metadata, load_model
from featurekit.tables import write_csv

_SHOWN = 40


def open_model(path: Path, options: InputOptions) -> tuple[Any, dict[str, Any]]:
    """A saved model, set to use this user's cache, and what was saved with it."""
    model = load_model(path)
    set_memory(model, _context.memory(options))
    return model, load_metadata(path)


def run(options: PredictOptions) -> None:
    _context.check_writable(options.out, options.model, *options.scans)
    model, metadata = open_model(options.model, options)
    if not hasattr(model, "predict"):
        raise ValueError(f"{options.model} holds no classifier; use featurekit extract --model")
    parts = [
        _context.load(
            source,
            options,
            beside=options.scans,
            labelled=False,
            ask=False,
            default_window=metadata.get("window"),
        )
        for source in options.scans
    ]
    images = Images(item for part in parts for item in part.images.slices)
    slices = pd.concat(
        [_identify(p, i if len(parts) > 1 else 0) for i, p in enumerate(parts, 1)],
        ignore_index=True,
    )

    scored = score(model, images)
    kind = "score" if scored.probabilities is None else "probability"
    columns = [f"{kind}_{name}" for name in model.classes_]
    slices["predicted"] = scored.labels
    slices[columns] = scored.scores if scored.probabilities is None else scored.probabilities
    novelty = getattr(model, "novelty_", None)
    slices["flag"] = "" if novelty is None else novelty.flags(images)
    groups = _by_group(slices, columns, model.classes_, metadata.get("pool_by_highest"))
    if options.explain:
        from featurekit.report import write_explanations

        explanations = explain(model, images)
        slices["lung_share"] = [explanation.lung_share for explanation in explanations]
        folder = options.out.with_name(f"{options.out.stem}-explained")
        write_explanations(images, explanations, slices["path"].tolist(), folder)
        say(f"Wrote heat maps to {folder}")

    groups_path = options.out.with_stem(f"{options.out.stem}-groups")
    write_csv(slices, options.out)
    write_csv(groups, groups_path)
    _show("Slices", slices.drop(columns="group"))
    if len(groups) < len(slices):
        _show("Groups", groups)
    if flagged := (slices["flag"] != "").sum():
        say(
            f"\nWarning: {flagged} of {len(slices)} slices are unlike the training data."
            " Trust no label on them."
        )
    say(f"\nWrote {options.out} and {groups_path}. For research only: this is not a diagnosis.")


def _identify(data: Dataset, source: int) -> pd.DataFrame:
    """Paths and groups. Each source numbers its groups afresh, so several get their own prefix."""
    groups = data.paths if data.groups is None else data.groups
    if holds_names(data.settings.get("columns", {})):
        groups = numbered(groups)
    if source and data.groups is not None:
        groups = np.char.add(f"{source}:", groups.astype(str))
    return pd.DataFrame({"path": data.paths, "slice": data.slice_numbers, "group": groups})


def _by_group(
    slices: pd.DataFrame, columns: list[str], classes: np.ndarray, highest: str | None
) -> pd.DataFrame:
    """Pool each group's familiar slices. A group that has none is flagged as a whole."""
    by_group = slices.assign(flagged=slices["flag"] != "").groupby("group", sort=False)
    groups = by_group.agg(slices=("flag", "size"), flagged=("flagged", "sum"))
    used = slices[(slices["flag"] == "") | by_group["flagged"].transform("all")]
    pooled = pool(used[columns], used["group"], classes.tolist(), highest)
    flags = used.groupby("group")["flag"].agg(lambda flags: flags.mode()[0])
    return groups.join([pooled[["predicted", *columns]], flags]).reset_index(names="group")


def _show(title: str, frame: pd.DataFrame) -> None:
    """Print the first rows, with the reason in place of the answer where there is a flag."""
    shown = frame.head(_SHOWN).astype(object).reset_index(drop=True)
    flagged = shown["flag"] != ""
    shown.loc[flagged, shown.columns.str.match("probability_|score_")] = None
    shown.loc[flagged, "predicted"] = "? " + shown.loc[flagged, "flag"]
    shown = shown.drop(columns="flag")
    if len(frame) > _SHOWN:
        title += f" (the first {_SHOWN} of {len(frame):,})"
    header = [name.removeprefix("probability_") for name in shown]
    _terminal.show_table(title, header, shown.itertuples(index=False))
