"""Every option of every command. A command takes one of these classes, whose docs are its help."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

_EVERYDAY = "Options"  # Typer's own panel, which also holds --help.
_SLICES = "For slices only"
_PAPERS = "Replaying the papers"
#: The panels of a command's help, in order.
PANELS = (_EVERYDAY, "Input", "Model", "Testing", "Output", "Running", _SLICES, _PAPERS)
#: The options that open their panel.
LEADING = ("data", "features", "out")


def _in(panel: str, text: str, *names: str, **settings: Any) -> Any:
    return Option(*names, help=text, rich_help_panel=panel, **settings)


_SOURCE = "A folder, a manifest (CSV or xlsx), a volume, or iq-oth-nccd for the public set."
Source = Annotated[str, Argument(metavar="DATA", help=_SOURCE)]
Roi = Annotated[
    Literal["mask", "crop", "none"],
    _in(_SLICES, "What the networks see: the lungs on black, a box around them, or everything."),
]
Features = Annotated[
    list[Path] | None, _in(_EVERYDAY, "A feature file or table in place of images. Repeat to fuse.")
]
Id = Annotated[str | None, _in("Input", "The column that matches rows of several --features.")]
Exclude = Annotated[
    list[str] | None,
    _in("Input", "Columns of --features to leave out, such as follow-up time.", metavar="A,B"),
]
Site = Annotated[
    str | None, _in(_EVERYDAY, "The column of hospitals or scanners.", metavar="COLUMN")
]
Against = Annotated[
    list[str] | None,
    _in(_EVERYDAY, "Compare with this outside score, such as Brock. Repeatable.", metavar="COLUMN"),
]
Model = Annotated[Path, Argument(metavar="MODEL", help="A file from featurekit train, or lidc.")]
NoCache = Annotated[bool, _in("Running", "Keep nothing on disk.", "--no-cache")]
Scheduler = Annotated[
    str | None, _in("Running", "Spread the work over this Dask cluster.", metavar="ADDRESS")
]


@dataclass(kw_only=True)
class CacheOptions:
    cache: Annotated[
        Path | None,
        _in("Running", "Cache folder. Default: $FEATUREKIT_CACHE, else the user's cache folder."),
    ] = None


@dataclass(kw_only=True)
class InputOptions(CacheOptions):
    no_cache: NoCache = False
    window: Annotated[
        str | None,
        _in(
            "Input",
            "The window in HU that slices show. Default: -600,1500.",
            metavar="CENTRE,WIDTH",
        ),
    ] = None
    unit: Annotated[
        Literal["slice", "lesion"] | None,
        _in(
            _EVERYDAY,
            "What a row is. A saved model knows its own. Otherwise the default is lesion for a "
            "manifest with points or boxes, and slice for other data.",
        ),
    ] = None
    every: Annotated[int, _in(_SLICES, "Take every n-th slice of a volume.", min=1)] = 1
    map_class: Annotated[
        list[str] | None,
        _in("Input", "Rename a class; OLD may hold *. Repeatable.", metavar="OLD=NEW"),
    ] = None
    label: Annotated[str | None, _in(_EVERYDAY, "The table's column of classes.")] = None
    group: Annotated[
        str | None,
        _in(_EVERYDAY, "The table's column of patients, or none if rows are independent."),
    ] = None
    join: Annotated[
        list[Path] | None,
        _in(_EVERYDAY, "Add this table's columns to the rows, by lesion or patient. Repeatable."),
    ] = None
    skip_bad: Annotated[bool, _in("Input", "Go on without unreadable files.", "--skip-bad")] = False


@dataclass(kw_only=True)
class ModelOptions(InputOptions):
    """The options of every command that extracts features."""

    backbones: Annotated[
        str | None,
        _in(
            _EVERYDAY,
            "The blocks of features, with commas: lungcfex24, vgg16, hybrid, dcnn, resnet50, "
            "inception_v3, xception, dinov2, texture, and for lesions profile, size, radiomics, "
            "ibsi. "
            "Slices default to lungcfex24,vgg16. Lesions default to vgg16,dinov2,profile,size, "
            "and radiomics if all have masks.",
        ),
    ] = None
    roi: Roi = "mask"
    recipe: Annotated[
        Literal["default", "paper"],
        _in(
            _PAPERS,
            "Preprocess and train as the paper does. In evaluate, also add its augmented copies.",
        ),
    ] = "default"
    epochs: Annotated[int | None, _in("Model", "Epochs for trained networks.", min=0)] = None
    folds: Annotated[int, _in("Testing", "Number of folds.", min=2)] = 5
    seed: Annotated[
        int, _in("Running", "On a CPU, the same seed gives the same result.", min=0)
    ] = 0
    jobs: Annotated[int | None, _in("Running", "Worker processes for folds and extraction.")] = None
    scheduler: Scheduler = None


@dataclass(kw_only=True)
class SelectionOptions(ModelOptions):
    """The options of every command that selects features and classifies."""

    features: Features = None
    id: Id = None
    exclude: Exclude = None
    unseen: Annotated[
        bool,
        _in(
            "Input",
            "State that the model which made --features never saw these patients.",
            "--unseen",
        ),
    ] = False
    clinical: Annotated[
        str | None,
        _in(_EVERYDAY, "Columns of numbers or text to use as a block of features.", metavar="A,B"),
    ] = None
    site: Site = None
    steps: Annotated[
        str | None,
        _in(
            "Model",
            "Before selection: robust keeps features that perturbed lesions agree on; combat "
            "harmonises each --site, and combat-adapt new sites too; prune drops correlated ones.",
            metavar="A,B",
        ),
    ] = None
    k: Annotated[int, _in("Model", "Features to keep from each backbone or table.", min=1)] = 500
    rule: Annotated[
        Literal["k", "mean", "loop"],
        _in(
            _PAPERS, "Keep the best k features, those above the mean score, or by the paper's loop."
        ),
    ] = "k"
    selector: Annotated[Literal["shannon", "fuzzy"], _in(_PAPERS, "The headline's selector.")] = (
        "shannon"
    )
    kernel: Annotated[
        Literal["linear", "quadratic", "fine_gaussian", "medium_gaussian", "coarse_gaussian"]
        | None,
        _in(
            "Model",
            "The headline's kernel. Choose it before you see the results. Default: linear, or "
            "quadratic for slices.",
            metavar="NAME",
        ),
    ] = None
    equal_blocks: Annotated[
        bool | None,
        _in(
            "Model",
            "Give each block the same weight. On by default for lesions, tables and --clinical.",
        ),
    ] = None
    normal_scores: Annotated[
        bool | None,
        _in(
            "Model",
            "Replace --features by their ranks. On by default, unless they came from slices.",
        ),
    ] = None
    baselines: Annotated[
        bool | None,
        _in(
            "Testing",
            "Also run logistic regression and a random forest. Off by default for slices.",
        ),
    ] = None
    positive: Annotated[
        str | None, _in(_EVERYDAY, "The class to find, against all the others.", metavar="CLASS")
    ] = None
    sensitivity: Annotated[
        float | None,
        _in(_EVERYDAY, "Set the threshold to find this share of that class.", metavar="0.95"),
    ] = None
    nested: Annotated[
        bool, _in("Testing", "Choose the model, C and k by inner folds.", "--nested")
    ] = False
    controls: Annotated[bool, _in("Testing", "Run the audit and the controls.")] = True


@dataclass(kw_only=True)
class EvaluateOptions(SelectionOptions):
    """Cross-validate by patient, with controls, and write results, predictions and a report.

    \b
    featurekit evaluate nodules.csv --unit lesion --out out/
    featurekit evaluate slices/ --backbones vgg16 --positive malignant
    featurekit evaluate --features radiomics.csv --label diagnosis --group patient
    featurekit evaluate --features f.csv --join patients.csv --clinical age,sex --site centre
    """

    source: Annotated[str | None, Argument(metavar="[DATA]", help="The same as --data.")] = None
    data: Annotated[str | None, _in(_EVERYDAY, f"{_SOURCE} Default: synthetic phantoms.")] = None
    out: Annotated[Path, _in(_EVERYDAY, "Folder for the results.")] = Path("out")
    images: Annotated[bool, _in("Output", "Show pictures of the data in the report.")] = True
    copies: Annotated[
        int | None,
        _in(_PAPERS, "Fill each training class up to this many with augmented copies.", min=0),
    ] = None
    split: Annotated[
        Literal["grouped", "site", "slice", "given", "augment-first"],
        _in(
            "Testing",
            "Who is tested: grouped (unseen patients), site (each --site in turn), slice (random "
            "slices: optimistic), given (the data's own test split) or augment-first (the paper's: "
            "leaky).",
            metavar="NAME",
        ),
    ] = "grouped"
    test: Annotated[
        str | None, _in("Testing", "Train on all the data and test on this set or table.")
    ] = None
    test_size: Annotated[float | None, _in("Testing", "Hold out this share in place of folds.")] = (
        None
    )
    against: Against = None
    repeats: Annotated[int, _in("Testing", "Draw the folds this many times.", min=1)] = 1
    specificity: Annotated[
        float, _in("Testing", "Also report the sensitivity at this specificity.")
    ] = 0.9
    permutations: Annotated[int, _in("Testing", "Label shuffles for a p-value.", min=0)] = 0


@dataclass(kw_only=True)
class AuditOptions(InputOptions):
    """Look for duplicates, overlaps and shortcuts. No network is downloaded.

    \b
    featurekit audit scans/
    featurekit audit slices.csv --out audit.json
    """

    data: Source
    out: Annotated[Path | None, _in(_EVERYDAY, "Also write every finding to this JSON file.")] = (
        None
    )


@dataclass(kw_only=True)
class ExtractOptions(ModelOptions):
    """Write a feature matrix, with its paths, labels, groups and settings.

    \b
    featurekit extract scans/ --backbones vgg16 --out features.npz
    featurekit extract new-scans/ --model model.fk --out features.parquet
    """

    data: Source
    out: Annotated[Path, _in(_EVERYDAY, "A .npz, .parquet or .csv file.")] = Path("features.npz")
    backbones: Annotated[str | None, _in(_EVERYDAY, "Comma-separated, as for evaluate.")] = None
    model: Annotated[Path | None, _in(_EVERYDAY, "Write this saved model's master vector.")] = None


@dataclass(kw_only=True)
class SegmentOptions(InputOptions):
    """Write lung masks and overlays.

    \b
    featurekit segment scans/ --out masks/
    featurekit segment series/ --out masks/ --method nine_step --stages --view3d
    """

    data: Source
    out: Annotated[Path, _in(_EVERYDAY, "Folder for the pictures.")] = Path("masks")
    method: Annotated[Literal["body", "nine_step"], _in(_EVERYDAY, "How lungs are found.")] = "body"
    stages: Annotated[bool, _in(_EVERYDAY, "Also draw each step.", "--stages")] = False
    view3d: Annotated[bool, _in(_EVERYDAY, "Also draw each group as a volume.", "--view3d")] = False


@dataclass(kw_only=True)
class TrainOptions(SelectionOptions):
    """Cross-validate, calibrate, fit on everything, and save the model.

    \b
    featurekit train nodules.csv --unit lesion --out model.fk
    featurekit train slices/ --backbones vgg16 --kernel linear --embed-weights
    featurekit train --features radiomics.csv --join patients.csv --clinical age,sex
    """

    data: Annotated[str | None, Argument(metavar="[DATA]", help=_SOURCE)] = None
    out: Annotated[Path, _in(_EVERYDAY, "The model file.")] = Path("model.fk")
    embed_weights: Annotated[
        bool, _in("Output", "Store pretrained weights too.", "--embed-weights")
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
    out: Annotated[
        Path, _in(_EVERYDAY, "CSV of the rows. The groups go beside it, in NAME-groups.csv.")
    ] = Path("predicted.csv")
    explain: Annotated[
        bool,
        _in(
            _EVERYDAY,
            "Add heat maps, in NAME-explained/, and the largest contributions.",
            "--explain",
        ),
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
    against: Against = None
    out: Annotated[Path, _in(_EVERYDAY, "Folder for the results.")] = Path("validated")
    images: Annotated[bool, _in("Output", "Show pictures of the data in the report.")] = True


@dataclass(kw_only=True)
class ShowOptions:
    """Print a model's card: what it takes, what it was trained on, and how well it did.

    \b
    featurekit show model.fk
    featurekit show lidc
    """

    model: Model


@dataclass(kw_only=True)
class DetectOptions(CacheOptions):
    """Find, outline, measure and score the nodules in whole scans. Nothing needs training first.

    \b
    featurekit detect scans/ --out found/
    featurekit detect scans/ --marks nodules.csv --ignore ignore.csv --jobs 4
    """

    scans: Annotated[
        list[str], Argument(metavar="SCANS...", help="Folders, volumes, or a table of their paths.")
    ]
    out: Annotated[Path, _in(_EVERYDAY, "Folder for the tables, masks and report.")] = Path("found")
    images: Annotated[bool, _in("Output", "Show the nodules in the report.")] = True
    model: Annotated[Path, _in(_EVERYDAY, "The model of lesions that scores them.")] = Path("lidc")
    detector: Annotated[Path | None, _in("Model", "A NoduleDetector of your own.")] = None
    marks: Annotated[
        Path | None, _in(_EVERYDAY, "A table of the true nodules, for a FROC curve.")
    ] = None
    ignore: Annotated[
        Path | None, _in(_EVERYDAY, "A table of findings that count for nothing.")
    ] = None
    no_cache: NoCache = False
    jobs: Annotated[int | None, _in("Running", "Worker processes, each with one scan.")] = None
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
