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
from featurekit.cli._model_inputs import ModelInputs
from featurekit.cli._options import InputOptions, PredictOptions
from featurekit.cli._output import say
from featurekit.datasets import Dataset, FeatureTable, find_column
from featurekit.evaluation import explain
from featurekit.persistence import load_metadata, load_model
from featurekit.tables import as_text, write_csv

_SHOWN = 40


def open_model(path: Path, options: InputOptions) -> tuple[Any, dict[str, Any]]:
    """A saved model, set to use this user's cache, and what was saved with it."""
    model = load_model(path)
    set_memory(model, _context.memory(options))
    return model, load_metadata(path)


def run(options: PredictOptions) -> None:
    scans, tables = options.scans or [], options.features or []
    _context.check_writable(options.out, options.model, *scans, *tables, *(options.join or []))
    model, metadata = open_model(options.model, options)
    if not hasattr(model, "predict"):
        raise ValueError(f"{options.model} holds no classifier; use featurekit extract --model")
    inputs, site = ModelInputs.of(model), options.site or metadata.get("settings", {}).get("site")
    if inputs.columns:
        _context.refuse_options(options, "explain", "on a model that takes columns of a table")
    parts = _load(options, inputs, site, metadata.get("window"))
    images = Images(item for p in parts if isinstance(p, Dataset) for item in p.images.slices)
    slices = pd.concat(
        [
            _identify(part, at if len(parts) > 1 else 0, site, is_asked=bool(options.site))
            for at, part in enumerate(parts, 1)
        ],
        ignore_index=True,
    )

    X = inputs.frame(parts) if inputs.columns else images
    scored = score(model, X)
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
    _show("Slices" if inputs.takes_images else "Rows", slices.drop(columns="group"))
    if len(groups) < len(slices):
        _show("Groups", groups)
    for doubt in inputs.doubts(X) if inputs.columns else ():
        say(f"\nWarning: {doubt}")
    if flagged := (slices["flag"] != "").sum():
        say(
            f"\nWarning: {flagged} of {len(slices)} slices are unlike the training data."
            " Trust no label on them."
        )
    say(f"\nWrote {options.out} and {groups_path}. For research only: this is not a diagnosis.")


def _load(
    options: PredictOptions, inputs: ModelInputs, site: str | None, window: Any
) -> list[Dataset | FeatureTable]:
    """Each source of images, or all the tables as one."""
    scans, tables = options.scans or [], options.features or []
    if not inputs.takes_images:
        if not scans and not tables:
            raise ValueError(f"{options.model} takes a table: give it with --features")
        _context.refuse_options(options, "window every map_class skip_bad", "on a table")
        not_features = [*inputs.clinical, site]
        return [_context.load_table([*scans, *tables], options, not_features, labelled=False)]
    if tables or not scans:
        raise ValueError(f"{options.model} takes images: give them as SCANS, without --features")
    settings: dict[str, Any] = {"labelled": False, "ask": False, "default_window": window}
    return [_context.load(source, options, beside=scans, **settings) for source in scans]


def _identify(
    data: Dataset | FeatureTable, source: int, site: str | None, is_asked: bool
) -> pd.DataFrame:
    """What names each row. Each source numbers its groups afresh, so several get a prefix."""
    groups = data.paths if data.groups is None else data.groups
    if holds_names(data.settings.get("columns", {})):
        groups = numbered(groups)
    if source and data.groups is not None:
        groups = np.char.add(f"{source}:", groups.astype(str))
    frame = pd.DataFrame({"path": data.paths, "slice": data.slice_numbers, "group": groups})
    known = {
        "lesion": "lesion",
        "site": find_column(data.rows, site) if site and is_asked else site,
    }
    for name, column in known.items():
        if column in data.rows:
            frame[name] = data.rows[column].astype(object).map(as_text)
    return frame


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
