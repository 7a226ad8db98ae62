"""Each command's own options. A command takes one of these classes, whose docs are its help."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from featurekit.cli._options import (
    EVERYDAY,
    PAPERS,
    SOURCE_HELP,
    Against,
    CacheOptions,
    Classes,
    Event,
    EventValue,
    Exclude,
    Features,
    Horizon,
    Id,
    InputOptions,
    Model,
    ModelOptions,
    NoCache,
    Scheduler,
    SelectionOptions,
    Site,
    Source,
    TableOptions,
    Time,
    Verbose,
    WorseOfTwo,
    in_panel,
)


@dataclass(kw_only=True)
class EvaluateOptions(SelectionOptions):
    """Cross-validate by patient, with controls, and write results, predictions and a report.

    \b
    featurekit evaluate nodules.csv --unit lesion --out out/
    featurekit evaluate slices/ --backbones vgg16 --positive malignant
    featurekit evaluate --features radiomics.csv --label diagnosis --group patient
    featurekit evaluate --features f.csv --join patients.csv --clinical age,sex --site centre
    featurekit evaluate --features f.csv --time days --event died --clinical age,stage
    """

    source: Annotated[str | None, Argument(metavar="[DATA]", help="The same as --data.")] = None
    data: Annotated[
        str | None, in_panel(EVERYDAY, f"{SOURCE_HELP} Default: synthetic phantoms.")
    ] = None
    out: Annotated[Path, in_panel(EVERYDAY, "Folder for the results.")] = Path("out")
    images: Annotated[bool, in_panel("Output", "Show pictures of the data in the report.")] = True
    copies: Annotated[
        int | None,
        in_panel(PAPERS, "Fill each training class up to this many with augmented copies.", min=0),
    ] = None
    split: Annotated[
        Literal["grouped", "site", "slice", "given", "augment-first"],
        in_panel(
            "Testing",
            "Who is tested: grouped (unseen patients), site (each --site in turn), slice (random "
            "slices: optimistic), given (the data's own test split) or augment-first (the paper's: "
            "leaky).",
            metavar="NAME",
        ),
    ] = "grouped"
    test: Annotated[
        str | None, in_panel("Testing", "Train on all the data and test on this set or table.")
    ] = None
    test_size: Annotated[
        float | None, in_panel("Testing", "Hold out this share in place of folds.")
    ] = None
    against: Against = None
    repeats: Annotated[int, in_panel("Testing", "Draw the folds this many times.", min=1)] = 1
    specificity: Annotated[
        float, in_panel("Testing", "Also report the sensitivity at this specificity.")
    ] = 0.9
    permutations: Annotated[int, in_panel("Testing", "Label shuffles for a p-value.", min=0)] = 0


@dataclass(kw_only=True)
class AuditOptions(InputOptions):
    """Look for duplicates, overlaps and shortcuts. No network is downloaded.

    \b
    featurekit audit scans/
    featurekit audit slices.csv --out audit.json
    featurekit audit --features radiomics.csv --join patients.csv
    """

    data: Annotated[str | None, Argument(metavar="[DATA]", help=SOURCE_HELP)] = None
    features: Features = None
    id: Id = None
    exclude: Exclude = None
    out: Annotated[
        Path | None, in_panel(EVERYDAY, "Also write every finding to this JSON file.")
    ] = None


@dataclass(kw_only=True)
class ExtractOptions(ModelOptions):
    """Write a feature matrix, with its paths, labels, groups and settings.

    \b
    featurekit extract scans/ --backbones vgg16 --out features.npz
    featurekit extract new-scans/ --model model.fk --out features.parquet
    """

    data: Source
    out: Annotated[Path, in_panel(EVERYDAY, "A .npz, .parquet or .csv file.")] = Path(
        "features.npz"
    )
    backbones: Annotated[str | None, in_panel(EVERYDAY, "Comma-separated, as for evaluate.")] = None
    model: Annotated[Path | None, in_panel(EVERYDAY, "Write this saved model's master vector.")] = (
        None
    )


@dataclass(kw_only=True)
class SegmentOptions(InputOptions):
    """Write lung masks and overlays.

    \b
    featurekit segment scans/ --out masks/
    featurekit segment series/ --out masks/ --method nine_step --stages --view3d
    """

    data: Source
    out: Annotated[Path, in_panel(EVERYDAY, "Folder for the pictures.")] = Path("masks")
    method: Annotated[Literal["body", "nine_step"], in_panel(EVERYDAY, "How lungs are found.")] = (
        "body"
    )
    stages: Annotated[bool, in_panel(EVERYDAY, "Also draw each step.", "--stages")] = False
    view3d: Annotated[bool, in_panel(EVERYDAY, "Also draw each group as a volume.", "--view3d")] = (
        False
    )


@dataclass(kw_only=True)
class TrainOptions(SelectionOptions):
    """Cross-validate, calibrate, fit on everything, and save the model.

    \b
    featurekit train nodules.csv --unit lesion --out model.fk
    featurekit train slices/ --backbones vgg16 --kernel linear --embed-weights
    featurekit train --features radiomics.csv --join patients.csv --clinical age,sex
    featurekit train tumours.csv --join patients.csv --time days --event died
    """

    data: Annotated[str | None, Argument(metavar="[DATA]", help=SOURCE_HELP)] = None
    out: Annotated[Path, in_panel(EVERYDAY, "The model file.")] = Path("model.fk")
    embed_weights: Annotated[
        bool, in_panel("Output", "Store pretrained weights too.", "--embed-weights")
    ] = False


@dataclass(kw_only=True)
class PredictOptions(InputOptions):
    """Label new slices, lesions or rows with a saved model, and flag those unlike its own.

    \b
    featurekit predict lidc clicks.csv
    featurekit predict model.fk new-scans/
    featurekit predict model.fk slice.dcm --explain
    featurekit predict model.fk --features radiomics.csv --join patients.csv
    """

    model: Model
    scans: Annotated[
        list[str] | None, Argument(metavar="[SCANS]...", help="Files, folders or volumes.")
    ] = None
    features: Features = None
    id: Id = None
    exclude: Exclude = None
    site: Site = None
    classes: Classes = None
    positive: WorseOfTwo = None
    horizon: Horizon = None
    out: Annotated[
        Path, in_panel(EVERYDAY, "CSV of the rows. The groups go beside it, in NAME-groups.csv.")
    ] = Path("predicted.csv")
    explain: Annotated[
        bool,
        in_panel(
            EVERYDAY,
            "Add heat maps, in NAME-explained/, and the largest contributions.",
            "--explain",
        ),
    ] = False
    outlines: Annotated[
        bool,
        in_panel(EVERYDAY, "Add each lesion's mask and picture, in NAME-outlines/.", "--outlines"),
    ] = False


@dataclass(kw_only=True)
class ValidateOptions(InputOptions):
    """Score a saved model on labelled data, as it is, and write what evaluate writes.

    \b
    featurekit validate model.fk external.csv --site hospital --against brock --out external/
    featurekit validate model.fk --features radiomics.csv --join patients.csv
    """

    model: Model
    data: Annotated[
        str | None, Argument(metavar="[DATA]", help="Images or a table, as the model takes.")
    ] = None
    features: Features = None
    id: Id = None
    exclude: Exclude = None
    site: Site = None
    classes: Classes = None
    positive: WorseOfTwo = None
    time: Time = None
    event: Event = None
    event_value: EventValue = None
    horizon: Horizon = None
    against: Against = None
    out: Annotated[Path, in_panel(EVERYDAY, "Folder for the results.")] = Path("validated")
    verbose: Verbose = False
    images: Annotated[bool, in_panel("Output", "Show pictures of the data in the report.")] = True


@dataclass(kw_only=True)
class ShowOptions:
    """Print a model's card: what it takes, what it was trained on, and how well it did.

    \b
    featurekit show model.fk
    featurekit show lidc
    """

    model: Model


@dataclass(kw_only=True)
class DetectOptions(TableOptions):
    """Find, outline, measure and score the nodules in whole scans. Nothing needs training first.

    \b
    featurekit detect scans/ --out found/
    featurekit detect scans/ --marks nodules.csv --ignore ignore.csv --jobs 4
    """

    scans: Annotated[
        list[str], Argument(metavar="SCANS...", help="Folders, volumes, or a table of their paths.")
    ]
    out: Annotated[Path, in_panel(EVERYDAY, "Folder for the tables, masks and report.")] = Path(
        "found"
    )
    images: Annotated[bool, in_panel("Output", "Show the nodules in the report.")] = True
    model: Annotated[Path, in_panel(EVERYDAY, "The model of lesions that scores them.")] = Path(
        "lidc"
    )
    detector: Annotated[Path | None, in_panel("Model", "A NoduleDetector of your own.")] = None
    lungs: Annotated[
        Path | None, in_panel("Model", "Another tool's mask of the lungs, or a folder of them.")
    ] = None
    marks: Annotated[
        Path | None, in_panel(EVERYDAY, "A table of the true nodules, for a FROC curve.")
    ] = None
    ignore: Annotated[
        Path | None, in_panel(EVERYDAY, "A table of findings that count for nothing.")
    ] = None
    no_cache: NoCache = False
    jobs: Annotated[int | None, in_panel("Running", "Worker processes, each with one scan.")] = None
    scheduler: Scheduler = None


@dataclass(kw_only=True)
class CompareOptions:
    """Test whether two evaluations of the same data differ.

    \b
    featurekit compare out-vgg16/ out-resnet50/
    featurekit compare out/ out/ --second-model fuzzy/quadratic
    """

    first: Annotated[Path, Argument(help="The --out folder of an evaluation.")]
    second: Annotated[Path, Argument(help="Another, or the same.")]
    first_model: Annotated[str | None, Option(help="Default: the run's headline.")] = None
    second_model: Annotated[str | None, Option(help="Default: the run's headline.")] = None


@dataclass(kw_only=True)
class CacheCommandOptions(CacheOptions):
    """Show where the cache is and how large, or clear it.

    Runs can share a cache. A killed run resumes from it, and a rerun removes the .partial-* files
    that it left. A damaged entry is computed again. If the cache is full or read-only, the run
    warns and goes on. Entries lie under joblib/featurekit/, which only its owner can read.

    \b
    featurekit cache
    featurekit cache --clear
    """

    clear: Annotated[bool, Option("--clear", help="Delete every entry.")] = False
