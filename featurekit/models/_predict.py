"""A model's answers: for each row, for each patient and for each scan."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurekit._cases.cases import as_cases
from featurekit._core.cells import as_texts
from featurekit._core.fitting import score
from featurekit._core.grouping import is_neutral, numbered
from featurekit._core.images import Images
from featurekit._core.lesions import unit_of
from featurekit._core.question import Question
from featurekit._core.routing import requested
from featurekit.datasets import Dataset, find_column
from featurekit.models import _explain
from featurekit.models._inputs import Data, ModelInputs
from featurekit.tables import write_csv


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """What `predict` found.

    Attributes
    ----------
    rows : DataFrame
        What names each row; ``predicted``; a probability for each class, or else a score; and a
        ``flag``, which is empty unless the row is unlike the training data.
    patients, scans : DataFrame
        The same for each group, and for each series or volume. ``scans`` is None unless some
        group has several.
    question : Question
    warnings : list of str
        What the model had to make up for, and how many rows it flagged.
    images, explanations
        The rows' images, if they have any, and with ``explain`` their heat maps.
    """

    rows: pd.DataFrame
    patients: pd.DataFrame
    scans: pd.DataFrame | None
    question: Question
    warnings: list[str]
    images: Images | None
    explanations: list[_explain.Explanation]

    def save(self, path: str | os.PathLike[str]) -> list[Path]:
        """Write ``rows`` as CSV, and beside it NAME-groups.csv and any NAME-scans.csv."""
        path = Path(path)
        tables = {path: self.rows, path.with_stem(f"{path.stem}-groups"): self.patients}
        if self.scans is not None:
            tables[path.with_stem(f"{path.stem}-scans")] = self.scans
        for name, table in tables.items():
            write_csv(table, name)
        return list(tables)

    def __repr__(self) -> str:
        return "\n".join([repr(self.rows), *(f"Warning: {text}" for text in self.warnings)])


def predict(
    model: Any, data: Any, *, site: str | None = None, explain: bool = False, **options: Any
) -> Prediction:
    """Label new slices, lesions or rows, judge their patients, and flag what is unfamiliar.

    Parameters
    ----------
    model : fitted classifier
        From `train` or `load_model`. One of your own has no flags.
    data : Dataset, FeatureTable, or a list of `Lesion` or of images
        Or one or more paths or DataFrames, which are read as the model's own data were: with its
        unit and through its window.
    site : str, optional
        The column of sites. By default the one that the model was trained with, if it is there.
    explain : bool
        Also compute heat maps.
    **options
        For data that are yet to be read: those of `load_images` or `read_features`.

    Examples
    --------
    >>> from featurekit import make_model, train
    >>> from featurekit.datasets import make_phantoms
    >>> data = make_phantoms(6, 2, unit="lesion")
    >>> model = train(make_model(data, backbones=["profile"]), data, n_folds=2, controls=False)
    >>> predict(model, data).patients["lesions"].tolist()
    [2, 2, 2, 2, 2, 2]
    """
    if not hasattr(model, "predict"):
        raise ValueError(f"expected a classifier, as from load_model, not a {type(model).__name__}")
    inputs, own_site = ModelInputs.of(model), getattr(model, "site_", None)
    parts = inputs.read(data, site or own_site, labelled=False, ask=False, **options)
    images = Images(i for p in parts if isinstance(p, Dataset) for i in p.images.slices) or None
    X: Any = pd.concat(map(inputs.frame, parts), ignore_index=True) if inputs.columns else images
    facts = pd.concat([_facts(part, site, own_site) for part in parts], ignore_index=True)
    if len(parts) > 1:  # Each source's own names for groups may clash with another's.
        facts["group"] = np.concatenate([_apart(p, at) for at, p in enumerate(parts, 1)])

    if explain and (
        inputs.columns or requested(getattr(model, "estimator_", model), "predict", facts)
    ):
        raise ValueError("a model that takes columns of a table has no heat maps")

    rows = facts.filter(["path", "slice", "group", "lesion", "site", "volume_id"])
    if not site and not own_site:  # A column reaches an output only if it was named.
        rows = rows.drop(columns="site", errors="ignore")
    novelty = getattr(model, "novelty_", None)
    flags = "" if novelty is None else novelty.flags(images)
    scored = score(model, X, facts)
    kind = "score" if scored.probabilities is None else "probability"
    columns = [f"{kind}_{name}" for name in model.classes_]
    rows["predicted"] = scored.labels
    rows[columns] = scored.scores if scored.probabilities is None else scored.probabilities
    rows["flag"] = flags

    unit, warnings = unit_of(images), list(inputs.doubts(X)) if inputs.columns else []
    if flagged := (rows["flag"] != "").sum():
        warnings.append(
            f"{flagged} of {len(rows)} {unit}s are unlike the training data. "
            "Trust no label on them."
        )
    explanations = _explain.explain(model, images) if explain else []
    if explain:
        share = "lesion_share" if unit == "lesion" else "lung_share"
        rows[share] = [getattr(each, share) for each in explanations]

    question = getattr(model, "question_", None) or Question.settle(unit, model.classes_)
    pooling = columns, model.classes_, question, unit
    patients, scans = _pooled(rows, "group", *pooling), None
    if "volume_id" in rows and rows.groupby("group")["volume_id"].nunique().max() > 1:
        scans = _pooled(rows.dropna(subset="volume_id"), "volume_id", *pooling)
    return Prediction(rows, patients, scans, question, warnings, images, explanations)


def _facts(data: Data, site: str | None, own_site: str | None) -> pd.DataFrame:
    """The rows less any label, with each one's group, lesion and site as an output names them."""
    site = find_column(data.rows, site) if site else own_site
    cases = replace(as_cases(data), site=site if site in data.rows else None)
    facts = cases.facts().assign(group=_groups(data))
    if "lesion" in facts:
        facts["lesion"] = as_texts(facts["lesion"])
    if data.volume_ids is not None:
        facts["volume_id"] = facts["volume_id"].mask(data.volume_ids == "")
    return facts


def _groups(data: Data) -> np.ndarray:
    groups = data.paths if data.groups is None else data.groups
    return numbered(groups) if data.schema.holds_names else groups


def _apart(data: Data, source: int) -> np.ndarray:
    """The groups, with the number of their source before any name that is not unique by itself."""
    groups = _groups(data).astype(str)
    are_files = data.groups is None and not np.char.isdecimal(groups).all()
    return np.where(
        is_neutral(pd.Series(groups)) | are_files, groups, np.char.add(f"{source}:", groups)
    )


def _pooled(
    rows: pd.DataFrame,
    by: str,
    columns: list[str],
    classes: np.ndarray,
    question: Question,
    unit: str,
) -> pd.DataFrame:
    """Pool the familiar rows of each group or scan. One that has none is flagged as a whole."""
    grouped = rows.assign(flagged=rows["flag"] != "").groupby(by, sort=False)
    counts = {f"{unit}s": ("flag", "size")}
    table = grouped.agg(**counts, flagged=("flagged", "sum"))
    used = rows[(rows["flag"] == "") | grouped["flagged"].transform("all")]
    pooled = question.pool(used[columns], used[by], classes.tolist())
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
