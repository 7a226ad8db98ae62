"""A model's answers: for each row, for each patient and for each scan."""

import os
from collections.abc import Iterable, Iterator, Sequence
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
from featurekit._core.lesions import DIAMETER, BaseLesion, as_lesions, unit_of
from featurekit._core.messages import Message, distinct
from featurekit._core.outputs import Outputs
from featurekit._core.question import Question, stated_order
from featurekit._core.routing import requested
from featurekit._core.shipped import OUTLINER
from featurekit._core.text import counted, listing, option
from featurekit.datasets import Dataset, find_column
from featurekit.models import _explain
from featurekit.models._calibration import CalibratedModel, question_of
from featurekit.models._flags import (
    Flags,
    flag,
    flag_columns,
    lesion_flags,
    overruled_diameters,
)
from featurekit.models._inputs import Data, ModelInputs
from featurekit.models._measures import lesion_measures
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
        class, or else a score; for two classes, the ``threshold``; and a ``flag`` with its
        ``flag_codes``, which say why the answer is in doubt, and are empty if it is not.
    flags : list of lists of Message
        Those flags, for each row.
    patients, scans : DataFrame
        As ``rows``, for each group, and for each series or volume. ``scans`` is None unless some
        group has several.
    question : Question
    rule : str
        How the model chose its labels and where its probabilities hold, if it says.
    messages : list of Message
        What the reader assumed, what the model had to make up for, how many rows it flagged, and
        whether it beat chance.
    images, explanations
        The rows' images, if they have any, and with ``explain`` their heat maps.
    contributions : DataFrame or None
        With ``explain``, for a linear model: each feature's part in each row's margin. ``rows``
        then has the largest in words, with the class that they speak for.
    adapted_sites : sequence of str
        The new sites whose effect ComBat estimated from these very rows.
    outliner : str
        The name of the shipped weights that outlined any points.
    """

    rows: pd.DataFrame
    flags: Flags
    patients: pd.DataFrame
    scans: pd.DataFrame | None
    question: Question
    rule: str
    messages: list[Message]
    images: Images | None
    explanations: list[_explain.Explanation]
    contributions: pd.DataFrame | None = None
    adapted_sites: Sequence[str] = ()
    outliner: str = OUTLINER

    @property
    def warnings(self) -> list[str]:
        """The text of every message. Even a reader's note bears on an answer about a patient."""
        return [message.text for message in self.messages]

    @staticmethod
    def files(path: str | os.PathLike[str]) -> list[Path]:
        """List the files that `save` may write.

        Parameters
        ----------
        path : path
            The CSV file for the rows.

        Returns
        -------
        list of Path
            That file, and those for the groups and the scans.
        """
        path = Path(path)
        if path.suffix.lower() in (".xlsx", ".xls", ".parquet", ".npz"):
            raise ValueError(f"predictions are written as CSV: let {path} end in .csv")
        return [path, *(path.with_stem(f"{path.stem}-{name}") for name in ("groups", "scans"))]

    def save(self, path: str | os.PathLike[str]) -> list[Path]:
        """Write ``rows`` as CSV, and beside it NAME-groups.csv and any NAME-scans.csv.

        A file is replaced only if an earlier prediction wrote it, and nobody has changed it since.

        Parameters
        ----------
        path : path
            The CSV file for the rows.

        Returns
        -------
        list of Path
            The files that were written.
        """
        pairs = zip(self.files(path), (self.rows, self.patients, self.scans), strict=True)
        tables = {file: table for file, table in pairs if table is not None}
        with Outputs(Path(path).parent, "predict").replacing(tables):
            for file, table in tables.items():
                write_csv(table, file)
        return list(tables)

    def __repr__(self) -> str:
        return "\n".join([repr(self.rows), *filter(None, [self.rule]), *map(str, self.messages)])


@dataclass(frozen=True)
class _Input:
    """All sources of data together, ready for one model."""

    X: Any
    images: Images | None
    #: What is known of each row, less any label.
    facts: pd.DataFrame
    #: Those of the readers.
    messages: list[Message]

    @property
    def lesions(self) -> list[BaseLesion]:
        """Empty unless the rows are images of lesions."""
        if self.images is None or unit_of(self.images) != "lesion":
            return []
        return as_lesions(self.images, "predict")


def predict(
    model: Any,
    data: Any,
    *,
    site: str | None = None,
    classes: str | Iterable[Any] | None = None,
    positive: Any = None,
    explain: bool = False,
    **options: Any,
) -> Prediction:
    """Label new slices, lesions or rows, judge their patients, and flag what is unfamiliar.

    Parameters
    ----------
    model : fitted classifier
        From `train` or `load_model`. One of your own flags only doubtful points and masks.
    data : Dataset, FeatureTable, or a list of `Lesion` or of images
        Or one or more paths or DataFrames, which are read as the model's own data were: with its
        unit and through its window.
    site : str, optional
        The column of sites. By default the one that the model was trained with, if it is there.
    classes, positive
        For a model that does not know the order of its classes: all from least to most suspicious,
        or the worse of two. A patient with several lesions cannot be judged without it.
    explain : bool
        Also compute heat maps of images, and the contributions of a linear model's features.
    **options
        For data that are yet to be read: those of `load_images` or `read_features`.

    Returns
    -------
    Prediction
        The answers for each row and for each patient, with their flags.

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
    inputs = ModelInputs.of(model)
    given = _read(model, inputs, data, site, options)
    question = _question(model, given, classes, positive)
    linear, has_heat_maps = _ways_to_explain(model, inputs, given) if explain else (None, False)

    rows = given.facts.filter(["path", "slice", "group", "lesion", "site", "volume_id"])
    if not site and not getattr(model, "site_", None):
        rows = rows.drop(columns="site", errors="ignore")  # Only a named column reaches an output.
    if given.lesions:
        rows = rows.join(lesion_measures(given.lesions, inputs.takes_size, inputs.outliner))
    answers, score_columns = _answers(model, given)
    adapted = adapted_sites(model, given.facts)
    flags = _flags(model, given, adapted, inputs.outliner)
    rows = rows.join(answers).assign(**flag_columns(flags))

    explanations = _explain.explain(model, given.images) if has_heat_maps else []
    if has_heat_maps and question.unit == "slice":
        rows["lung_share"] = [explanation.lung_share for explanation in explanations]
    class_weights, contributions = getattr(model, "class_weights_", 1), None
    if linear:
        chances = rows[score_columns].to_numpy() * class_weights
        contributions = linear.contributions(given.X, given.facts, chances)
        rows["contributions"] = largest(contributions)
        contributions = contributions.reset_index(drop=True)

    pooling = Pooling(question, model.classes_, score_columns, class_weights)
    of_images = given.images is not None
    patients, scans = pooling.table(rows, flags, "group", of_images), None
    if "volume_id" in rows and rows.groupby("group")["volume_id"].nunique().max() > 1:
        scans = pooling.table(rows.dropna(subset="volume_id"), flags, "volume_id", of_images)
    notice = getattr(model, "notice_", "")
    for table in (rows, patients, scans):
        if notice and table is not None:
            table["note"] = notice

    rule = ""
    if isinstance(model, CalibratedModel):
        rule = model.describe(question.unit, promise=not adapted)
    return Prediction(
        rows=rows,
        flags=flags,
        patients=patients,
        scans=scans,
        question=question,
        rule=rule,
        messages=distinct(_messages(model, inputs, given, question, rows, flags, adapted)),
        images=given.images,
        explanations=explanations,
        contributions=contributions,
        adapted_sites=adapted,
        outliner=inputs.outliner,
    )


def _read(
    model: Any, inputs: ModelInputs, data: Any, site: str | None, options: dict[str, Any]
) -> _Input:
    trained_site = getattr(model, "site_", None)
    sources = inputs.read(data, site or trained_site, labelled=False, ask=False, **options)
    datasets = [source for source in sources if isinstance(source, Dataset)]
    images = Images(item for dataset in datasets for item in dataset.images.slices) or None
    X = pd.concat(map(inputs.frame, sources), ignore_index=True) if inputs.columns else images

    facts = pd.concat([_facts(each, site, trained_site) for each in sources], ignore_index=True)
    if len(sources) > 1:  # Each source's own names for groups may clash with another's.
        groups = [_unique_groups(source, number) for number, source in enumerate(sources, 1)]
        facts["group"] = np.concatenate(groups)
    return _Input(X, images, facts, [message for each in sources for message in each.messages])


def _facts(data: Data, site: str | None, trained_site: str | None) -> pd.DataFrame:
    """The rows less any label, with each one's group, lesion and site as an output names them."""
    site = find_column(data.rows, site) if site else trained_site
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


def _unique_groups(data: Data, source: int) -> np.ndarray:
    """The groups, with the number of their source before any name that is not unique by itself."""
    groups = _groups(data).astype(str)
    are_files = data.groups is None and not np.char.isdecimal(groups).all()
    is_unique = is_neutral(pd.Series(groups)) | are_files
    return np.where(is_unique, groups, np.char.add(f"{source}:", groups))


def _question(model: Any, given: _Input, classes: Any, positive: Any) -> Question:
    """The model's question, as it is asked of these rows. If a patient needs an order, ask."""
    question = question_of(model, unit_of(given.images))
    if positive is not None and len(model.classes_) != 2:
        raise ValueError(f"the model has over two classes: order them with {option('classes')}")
    order = stated_order(model.classes_, classes, positive)
    if order is not None and question.order and order != question.order:
        raise ValueError(
            f"the model's classes already have an order: {listing(map(repr, question.order))}. "
            f"Leave out {option('classes')} and {option('positive')}"
        )
    question = question.with_order(order)

    are_lesions = question.unit == "lesion" or "lesion" in given.facts
    takes_worst_row = are_lesions or question.pooling == "highest"
    if are_lesions:
        question = question.of_lesions(model.classes_)
    elif order == ():
        question = replace(question, pooling="mean")
    if takes_worst_row and given.facts["group"].duplicated().any():
        question.check_order_is_known(model.classes_)
    return question


def _ways_to_explain(model: Any, inputs: ModelInputs, given: _Input) -> tuple[Linear | None, bool]:
    """The model as a linear one, if it is; and whether it has heat maps."""
    linear = Linear.of(model)
    requests_columns = requested(getattr(model, "estimator_", model), "predict", given.facts)
    has_heat_maps = not inputs.columns and not requests_columns
    if not has_heat_maps and not linear:
        raise ValueError(
            "a model that takes columns of a table has no heat maps, and only one that is linear "
            "in named features has contributions"
        )
    return linear, has_heat_maps


def _answers(model: Any, given: _Input) -> tuple[pd.DataFrame, list[str]]:
    """Each row's class, scores and any threshold; and the names of the scores' columns."""
    scored = score(model, given.X, given.facts)
    kind, values = "probability", scored.probabilities
    if values is None:
        kind, values = "score", scored.scores
    columns = [f"{kind}_{name}" for name in model.classes_]
    answers = pd.DataFrame({"predicted": scored.labels})
    answers[columns] = values
    threshold = getattr(model, "threshold_", None)
    if threshold is not None:
        answers["threshold"] = threshold
    return answers, columns


def _flags(model: Any, given: _Input, adapted: Sequence[str], outliner: str) -> Flags:
    """All that puts each row's answer in doubt."""
    novelty, ranges = getattr(model, "novelty_", None), getattr(model, "ranges_", None)
    flags: Flags = [[] for _ in range(len(given.facts))]
    if novelty is not None:
        flags = novelty.messages(given.images)
    if given.lesions:
        flags = lesion_flags(given.lesions, given.facts, flags, outliner)
    if ranges is not None and isinstance(given.X, pd.DataFrame):
        for of_row, more in zip(flags, ranges.messages(given.X, given.facts["group"]), strict=True):
            of_row += more
    if adapted:
        text = "its site is new, and was harmonised as if its mix of classes were that of training"
        for row in np.flatnonzero(as_texts(given.facts["site"]).str.strip().isin(adapted)):
            flags[row].append(flag("adapted_site", text))
    return flags


def _messages(
    model: Any,
    inputs: ModelInputs,
    given: _Input,
    question: Question,
    rows: pd.DataFrame,
    flags: Flags,
    adapted: Sequence[str],
) -> Iterator[Message]:
    flagged = [row for row, of_row in enumerate(flags) if of_row]
    if flagged:
        verb = "is" if len(flagged) == 1 else "are"
        text = (
            f"{len(flagged):,} of {counted(len(flags), question.unit)} {verb} flagged. A flagged "
            "answer may be wrong either way, and the column 'flag' says why."
        )
        yield Message("flagged_rows", "warning", text, flagged)
    yield from adaptation_warnings(adapted)
    if given.lesions:
        yield from overruled_diameters(given.lesions, rows[DIAMETER])
    if inputs.columns:
        yield from inputs.doubts(given.X)
    yield from given.messages
    yield from model_messages(model)


def model_messages(model: Any) -> Iterator[Message]:
    """Give the warnings that go with all of a model's answers.

    Parameters
    ----------
    model : fitted classifier
        As from `train` or `load_model`.

    Yields
    ------
    Message
        A warning if it did not beat chance in training, and another for any notice that it has.
    """
    if getattr(model, "beats_chance_", None) is False:
        yield Message("no_better_than_chance", "warning", NO_BETTER_THAN_CHANCE)
    if getattr(model, "notice_", ""):
        yield Message("notice", "warning", model.notice_)
