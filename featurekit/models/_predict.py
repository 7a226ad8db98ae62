"""A model's answers: for each row, for each patient and for each scan."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurekit._cases.cases import as_cases
from featurekit._cases.sites import check_ids_across_sites
from featurekit._core.cells import as_texts
from featurekit._core.fitting import score
from featurekit._core.grouping import is_neutral, numbered
from featurekit._core.images import Images
from featurekit._core.lesions import as_lesions, unit_of
from featurekit._core.question import Question
from featurekit._core.routing import requested
from featurekit.datasets import Dataset, find_column
from featurekit.models import _explain
from featurekit.models._calibration import CalibratedModel
from featurekit.models._inputs import Data, ModelInputs
from featurekit.models._lesions import flag_of, measures_of
from featurekit.models._patients import Pooling
from featurekit.models._weights import Linear, largest
from featurekit.selection import adaptation_warnings, adapted_sites
from featurekit.tables import write_csv

NO_BETTER_THAN_CHANCE = (
    "This model did not clearly beat chance in its own cross-validation, so its answers may mean "
    "nothing."
)


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """What `predict` found.

    Attributes
    ----------
    rows : DataFrame
        What names each row; for lesions, their measures; ``predicted``; a probability for each
        class, or else a score; for two classes, the ``threshold``; and a ``flag``, which says how
        the row is unlike the training data, and is empty if it is not.
    patients, scans : DataFrame
        The same for each group, and for each series or volume. ``scans`` is None unless some
        group has several.
    question : Question
    rule : str
        How the model chose its labels and where its probabilities hold, if it says.
    warnings : list of str
        What the model had to make up for, how many rows it flagged, and whether it beat chance.
    images, explanations
        The rows' images, if they have any, and with ``explain`` their heat maps.
    contributions : DataFrame or None
        With ``explain``, for a linear model: each feature's part in each row's margin. ``rows``
        then has the largest in words, with the class that they speak for.
    adapted_sites : sequence of str
        The new sites whose effect ComBat estimated from these very rows.
    """

    rows: pd.DataFrame
    patients: pd.DataFrame
    scans: pd.DataFrame | None
    question: Question
    rule: str
    warnings: list[str]
    images: Images | None
    explanations: list[_explain.Explanation]
    contributions: pd.DataFrame | None = None
    adapted_sites: Sequence[str] = ()

    @staticmethod
    def files(path: str | os.PathLike[str]) -> list[Path]:
        """Where `save` may write the rows, the groups and the scans."""
        path = Path(path)
        return [path, *(path.with_stem(f"{path.stem}-{name}") for name in ("groups", "scans"))]

    def save(self, path: str | os.PathLike[str]) -> list[Path]:
        """Write ``rows`` as CSV, and beside it NAME-groups.csv and any NAME-scans.csv."""
        written = []
        for name, table in zip(
            self.files(path), (self.rows, self.patients, self.scans), strict=True
        ):
            if table is not None:
                write_csv(table, name)
                written.append(name)
        return written

    def __repr__(self) -> str:
        return "\n".join(
            [
                repr(self.rows),
                *filter(None, [self.rule]),
                *(f"Warning: {text}" for text in self.warnings),
            ]
        )


def predict(
    model: Any, data: Any, *, site: str | None = None, explain: bool = False, **options: Any
) -> Prediction:
    """Label new slices, lesions or rows, judge their patients, and flag what is unfamiliar.

    Parameters
    ----------
    model : fitted classifier
        From `train` or `load_model`. One of your own flags only points that miss.
    data : Dataset, FeatureTable, or a list of `Lesion` or of images
        Or one or more paths or DataFrames, which are read as the model's own data were: with its
        unit and through its window.
    site : str, optional
        The column of sites. By default the one that the model was trained with, if it is there.
    explain : bool
        Also compute heat maps of images, and the contributions of a linear model's features.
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

    linear, inner = Linear.of(model) if explain else None, getattr(model, "estimator_", model)
    has_maps = explain and not (inputs.columns or requested(inner, "predict", facts))
    if explain and not (has_maps or linear):
        raise ValueError(
            "a model that takes columns of a table has no heat maps, and only one that is linear "
            "in named features has contributions"
        )

    rows = facts.filter(["path", "slice", "group", "lesion", "site", "volume_id"])
    if not site and not own_site:  # A column reaches an output only if it was named.
        rows = rows.drop(columns="site", errors="ignore")
    if images is not None and unit_of(images) == "lesion":
        rows = rows.join(measures_of(images))
    scored = score(model, X, facts)
    kind = "score" if scored.probabilities is None else "probability"
    columns = [f"{kind}_{name}" for name in model.classes_]
    rows["predicted"] = scored.labels
    rows[columns] = scored.scores if scored.probabilities is None else scored.probabilities
    if (threshold := getattr(model, "threshold_", None)) is not None:
        rows["threshold"] = threshold
    rows["flag"] = _flags(model, X, images, facts)

    question = getattr(model, "question_", None) or Question.settle(unit_of(images), model.classes_)
    if question.unit == "lesion" or "lesion" in rows:
        question = question.of_lesions(model.classes_)
    adapted = adapted_sites(model, facts)
    warnings = [
        *_warnings(model, rows, question.unit),
        *adaptation_warnings(adapted),
        *(inputs.doubts(X) if inputs.columns else ()),
    ]
    for part in parts:
        warnings += [
            *part.settings.get("assumed", []),
            *filter(None, [part.settings.get("misses")]),
        ]
    explanations = _explain.explain(model, images) if has_maps else []
    if has_maps and question.unit == "slice":
        rows["lung_share"] = [each.lung_share for each in explanations]

    weights, shares = getattr(model, "class_weights_", 1), None
    if linear:
        shares = linear.contributions(X, facts, rows[columns].to_numpy() * weights)
        rows["contributions"] = largest(shares)
        shares = shares.reset_index(drop=True)
    pooling = Pooling(question, model.classes_, columns, weights, images is not None)
    patients, scans = pooling.table(rows, "group"), None
    if "volume_id" in rows and rows.groupby("group")["volume_id"].nunique().max() > 1:
        scans = pooling.table(rows.dropna(subset="volume_id"), "volume_id")
    if notice := getattr(model, "notice_", ""):
        rows, patients = rows.assign(note=notice), patients.assign(note=notice)
        scans, warnings = None if scans is None else scans.assign(note=notice), [*warnings, notice]
    rule = model.describe(question.unit) if isinstance(model, CalibratedModel) else ""
    return Prediction(
        rows, patients, scans, question, rule, warnings, images, explanations, shares, adapted
    )


def _flags(model: Any, X: Any, images: Images | None, facts: pd.DataFrame) -> list[str]:
    """All that is unusual about each row."""
    found = [[""] * len(facts)]
    if (novelty := getattr(model, "novelty_", None)) is not None:
        found[0] = novelty.flags(images)
    if images is not None and unit_of(images) == "lesion":
        earlier = map(str, facts.get("flag", [""] * len(facts)))
        found[0] = list(map(flag_of, as_lesions(images, "predict"), found[0], earlier))
    if (ranges := getattr(model, "ranges_", None)) is not None and isinstance(X, pd.DataFrame):
        found.append(ranges.flags(X, facts["group"]))
    return [" | ".join(filter(None, flags)) for flags in zip(*found, strict=True)]


def _warnings(model: Any, rows: pd.DataFrame, unit: str) -> Iterator[str]:
    if getattr(model, "beats_chance_", None) is False:
        yield NO_BETTER_THAN_CHANCE
    if flagged := (rows["flag"] != "").sum():
        yield (
            f"{flagged} of {len(rows)} {unit}s are unlike the training data. Their answers may be "
            "wrong either way: read each one's flag."
        )


def _facts(data: Data, site: str | None, own_site: str | None) -> pd.DataFrame:
    """The rows less any label, with each one's group, lesion and site as an output names them."""
    site = find_column(data.rows, site) if site else own_site
    cases = replace(as_cases(data), site=site if site in data.rows else None)
    check_ids_across_sites(cases)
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
