"""``featurekit predict``."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurekit._core.estimators import set_memory, walk
from featurekit._core.fitting import score
from featurekit._core.grouping import holds_names, is_neutral, numbered
from featurekit._core.images import Images
from featurekit._core.lesions import unit_of
from featurekit._core.pooling import pool
from featurekit.cli import _context, _terminal
from featurekit.cli._model_inputs import ModelInputs
from featurekit.cli._options import InputOptions, PredictOptions
from featurekit.cli._output import say
from featurekit.datasets import Dataset, FeatureTable, find_column
from featurekit.evaluation import explain
from featurekit.persistence import load_metadata, load_model
from featurekit.preprocessing import LesionCropper
from featurekit.tables import as_text, write_csv

_SHOWN = 40


def open_model(path: Path, options: InputOptions) -> tuple[Any, dict[str, Any]]:
    """A saved model, set to use this user's cache, and what was saved with it."""
    model = load_model(path)
    set_memory(model, _context.memory(options))
    return model, load_metadata(path)


def with_model_unit(
    options: _context.Options, model: Any, metadata: dict[str, Any]
) -> _context.Options:
    """The options, with the unit that the model was trained on."""
    units = [metadata.get("settings", {}).get("unit")]
    units += ["lesion" for part in walk(model) if isinstance(part, LesionCropper)]
    units += [part.unit_ for part in walk(model) if hasattr(part, "unit_")]
    unit = next(filter(None, units), options.unit)
    if options.unit not in (None, unit):
        raise ValueError(f"this model was trained on {unit}s: leave out --unit {options.unit}")
    return replace(options, unit=unit)


def run(options: PredictOptions) -> None:
    files = [options.model, *(options.features or []), *(options.join or [])]
    _context.check_writable(options.out, *files, *(options.scans or []))
    model, metadata = open_model(options.model, options)
    if not hasattr(model, "predict"):
        raise ValueError(f"{options.model} holds no classifier; use featurekit extract --model")
    inputs, site = ModelInputs.of(model), options.site or metadata.get("settings", {}).get("site")
    if inputs.columns:
        _context.refuse_options(options, "explain", "on a model that takes columns of a table")
    options = with_model_unit(options, model, metadata)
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
    unit, highest = unit_of(images or None), metadata.get("pool_by_highest")
    if options.explain:
        _explain(model, images, slices, options.out.with_name(f"{options.out.stem}-explained"))

    tables = {"groups": _pooled(slices, "group", columns, model.classes_, highest, unit)}
    scans = slices.dropna(subset="volume_id") if "volume_id" in slices else slices.iloc[:0]
    if len(scans) and scans.groupby("group")["volume_id"].nunique().max() > 1:
        tables["scans"] = _pooled(scans, "volume_id", columns, model.classes_, highest, unit)
    paths = {name: options.out.with_stem(f"{options.out.stem}-{name}") for name in tables}
    write_csv(slices, options.out)
    for name, table in tables.items():
        write_csv(table, paths[name])

    _show(f"{unit.capitalize()}s", slices.drop(columns=["group", "volume_id"], errors="ignore"))
    for name, table in tables.items():
        if len(table) < len(slices):
            _show(name.capitalize(), table.drop(columns="folders", errors="ignore"))
    if len(tables["groups"]) < len(slices):
        by = f"its {unit} that is most likely {highest}" if highest else f"the mean of its {unit}s"
        say(f"\nA group is judged by {by}.")
    for doubt in inputs.doubts(X) if inputs.columns else ():
        say(f"\nWarning: {doubt}")
    if flagged := (slices["flag"] != "").sum():
        say(
            f"\nWarning: {flagged} of {len(slices)} {unit}s are unlike the training data."
            " Trust no label on them."
        )
    written = " and ".join(map(str, [options.out, *paths.values()]))
    say(f"\nWrote {written}. For research only: this is not a diagnosis.")


def _explain(model: Any, images: Images, rows: pd.DataFrame, folder: Path) -> None:
    """Draw the heat maps, and add to ``rows`` how much of the heat lies where it should."""
    from featurekit.report import write_explanations

    explanations = explain(model, images)
    share = "lesion_share" if unit_of(images) == "lesion" else "lung_share"
    rows[share] = [getattr(explanation, share) for explanation in explanations]
    write_explanations(images, explanations, rows["path"].tolist(), folder)
    say(f"Wrote heat maps to {folder}")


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
    """What names each row. Several sources' own names for groups may clash, and get a prefix."""
    groups = data.paths if data.groups is None else data.groups
    if holds_names(data.settings.get("columns", {})):
        groups = numbered(groups)
    if source and data.groups is not None:
        groups = np.where(is_neutral(pd.Series(groups)), groups, np.char.add(f"{source}:", groups))
    frame = pd.DataFrame({"path": data.paths, "slice": data.slice_numbers, "group": groups})
    known = {
        "lesion": "lesion",
        "site": find_column(data.rows, site) if site and is_asked else site,
    }
    for name, column in known.items():
        if column in data.rows:
            frame[name] = data.rows[column].astype(object).map(as_text)
    if data.volume_ids is not None:
        frame["volume_id"] = data.rows["volume_id"].mask(data.volume_ids == "")
    return frame


def _pooled(
    rows: pd.DataFrame,
    by: str,
    columns: list[str],
    classes: np.ndarray,
    highest: str | None,
    unit: str,
) -> pd.DataFrame:
    """Pool the familiar rows of each group or scan. One that has none is flagged as a whole."""
    grouped = rows.assign(flagged=rows["flag"] != "").groupby(by, sort=False)
    counts = {f"{unit}s": ("flag", "size")}
    table = grouped.agg(**counts, flagged=("flagged", "sum"))
    used = rows[(rows["flag"] == "") | grouped["flagged"].transform("all")]
    pooled = pool(used[columns], used[by], classes.tolist(), highest)
    flags = used.groupby(by)["flag"].agg(lambda flags: flags.mode()[0])
    table = table.join([pooled[["predicted", *columns]], flags])
    if by != "group":
        table.insert(0, "group", grouped["group"].first())
    if unit != "row":
        table["folders"] = grouped["path"].agg(_folders)
    return table.reset_index(names=by)


def _folders(paths: pd.Series) -> str:
    """Where a group's files lie, so that its neutral id can be joined to the user's records."""
    folders = (path if path.is_dir() else path.parent for path in map(Path, paths.unique()))
    return "; ".join(dict.fromkeys(map(str, folders)))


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
