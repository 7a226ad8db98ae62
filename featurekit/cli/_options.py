"""The options that several commands share, and the panels of their help."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

EVERYDAY = "Options"  # Typer's own panel, which also holds --help.
_SLICES = "For slices only"
_TIMES = "Time to event"
PAPERS = "Replaying the papers"
#: The panels of a command's help, in order.
PANELS = (EVERYDAY, _TIMES, "Input", "Model", "Testing", "Output", "Running", _SLICES, PAPERS)
#: The options that open their panel.
LEADING = ("data", "features", "out")


def in_panel(panel: str, text: str, *names: str, **settings: Any) -> Any:
    return Option(*names, help=text, rich_help_panel=panel, **settings)


SOURCE_HELP = "A folder, a manifest (CSV or xlsx), a volume, or iq-oth-nccd for the public set."
Source = Annotated[str, Argument(metavar="DATA", help=SOURCE_HELP)]
Roi = Annotated[
    Literal["mask", "crop", "none"],
    in_panel(
        _SLICES, "What the networks see: the lungs on black, a box around them, or everything."
    ),
]
Features = Annotated[
    list[Path] | None,
    in_panel(EVERYDAY, "A feature file or table in place of images. Repeat to fuse."),
]
Id = Annotated[str | None, in_panel("Input", "The column that matches rows of several --features.")]
Exclude = Annotated[
    list[str] | None,
    in_panel("Input", "Columns of --features to leave out, such as follow-up time.", metavar="A,B"),
]
Site = Annotated[
    str | None, in_panel(EVERYDAY, "The column of hospitals or scanners.", metavar="COLUMN")
]
Against = Annotated[
    list[str] | None,
    in_panel(
        EVERYDAY, "Compare with this outside score, such as Brock. Repeatable.", metavar="COLUMN"
    ),
]
Verbose = Annotated[
    bool, in_panel("Output", "Also print the notes and the full tables.", "--verbose")
]
Model = Annotated[Path, Argument(metavar="MODEL", help="A file from featurekit train, or lidc.")]
Classes = Annotated[
    str | None,
    in_panel(
        EVERYDAY,
        "The classes from least to most suspicious, or none if they have no order.",
        metavar="A,B,C",
    ),
]
WorseOfTwo = Annotated[
    str | None,
    in_panel("Model", "The worse of two classes, if the model does not know it.", metavar="CLASS"),
]
Time = Annotated[
    str | None,
    in_panel(_TIMES, "The column of times to the event, or to the last contact.", metavar="COLUMN"),
]
Event = Annotated[
    str | None,
    in_panel(_TIMES, "The column that is 1 for an event, and 0 if censored.", metavar="COLUMN"),
]
EventValue = Annotated[
    list[str] | None,
    in_panel(_TIMES, "What --event holds for an event, if not 1. Repeatable.", metavar="VALUE"),
]
Horizon = Annotated[
    float | None,
    in_panel(
        _TIMES,
        "The time at which survival is stated and scored. Default: the median time of the events, "
        "or a saved model's own.",
        metavar="TIME",
    ),
]
NoCache = Annotated[bool, in_panel("Running", "Keep nothing on disk.", "--no-cache")]
Scheduler = Annotated[
    str | None, in_panel("Running", "Spread the work over this Dask cluster.", metavar="ADDRESS")
]


@dataclass(kw_only=True)
class CacheOptions:
    cache: Annotated[
        Path | None,
        in_panel(
            "Running", "Cache folder. Default: $FEATUREKIT_CACHE, else the user's cache folder."
        ),
    ] = None


@dataclass(kw_only=True)
class TableOptions(CacheOptions):
    """The options of every command that may read a table."""

    header_row: Annotated[
        list[str] | None,
        in_panel(
            "Input",
            "The header's row, from 1: in all tables, or as FILE=ROW in one. Default: the first "
            "row that spans the table.",
            metavar="ROW",
        ),
    ] = None
    decimal: Annotated[
        str | None,
        in_panel("Input", "The decimal mark, . or , where 2,345 could be either.", metavar="MARK"),
    ] = None


@dataclass(kw_only=True)
class InputOptions(TableOptions):
    no_cache: NoCache = False
    window: Annotated[
        str | None,
        in_panel(
            "Input",
            "The window in HU that slices show. Default: -600,1500.",
            metavar="CENTRE,WIDTH",
        ),
    ] = None
    unit: Annotated[
        Literal["slice", "lesion"] | None,
        in_panel(
            EVERYDAY,
            "What a row is. A saved model knows its own. Otherwise the default is lesion for a "
            "manifest with points or boxes, and slice for other data.",
        ),
    ] = None
    every: Annotated[int, in_panel(_SLICES, "Take every n-th slice of a volume.", min=1)] = 1
    map_class: Annotated[
        list[str] | None,
        in_panel("Input", "Rename a class; OLD may hold *. Repeatable.", metavar="OLD=NEW"),
    ] = None
    label: Annotated[str | None, in_panel(EVERYDAY, "The table's column of classes.")] = None
    group: Annotated[
        str | None,
        in_panel(EVERYDAY, "The table's column of patients, or none if rows are independent."),
    ] = None
    join: Annotated[
        list[Path] | None,
        in_panel(
            EVERYDAY, "Add this table's columns to the rows, by lesion or patient. Repeatable."
        ),
    ] = None
    on: Annotated[
        list[str] | None,
        in_panel("Input", "Match the rows of tables by these columns instead.", metavar="A,B"),
    ] = None
    skip_bad: Annotated[
        bool, in_panel("Input", "Go on without unreadable files.", "--skip-bad")
    ] = False


@dataclass(kw_only=True)
class ModelOptions(InputOptions):
    """The options of every command that extracts features."""

    backbones: Annotated[
        str | None,
        in_panel(
            EVERYDAY,
            "The blocks of features, with commas: lungcfex24, vgg16, hybrid, dcnn, resnet50, "
            "inception_v3, xception, dinov2, texture, and for lesions profile, size, density, "
            "radiomics, ibsi; or any model of timm or transformers, as timm/resnet18.a1_in1k. "
            "Slices default to lungcfex24,vgg16. Lesions default to vgg16,dinov2,profile,size, "
            "and radiomics if all have masks, or density if none has a mask or a diameter.",
        ),
    ] = None
    roi: Roi = "mask"
    recipe: Annotated[
        Literal["default", "paper"],
        in_panel(
            PAPERS,
            "Preprocess and train as the paper does. In evaluate, also add its augmented copies.",
        ),
    ] = "default"
    epochs: Annotated[int | None, in_panel("Model", "Epochs for trained networks.", min=0)] = None
    folds: Annotated[int, in_panel("Testing", "Number of folds.", min=2)] = 5
    seed: Annotated[
        int, in_panel("Running", "On a CPU, the same seed gives the same result.", min=0)
    ] = 0
    jobs: Annotated[
        int | None, in_panel("Running", "Worker processes for folds and extraction.")
    ] = None
    scheduler: Scheduler = None


@dataclass(kw_only=True)
class SelectionOptions(ModelOptions):
    """The options of every command that selects features and classifies."""

    features: Features = None
    id: Id = None
    exclude: Exclude = None
    unseen: Annotated[
        bool,
        in_panel(
            "Input",
            "State that the model which made --features never saw these patients.",
            "--unseen",
        ),
    ] = False
    clinical: Annotated[
        str | None,
        in_panel(
            EVERYDAY, "Columns of numbers or text to use as a block of features.", metavar="A,B"
        ),
    ] = None
    site: Site = None
    time: Time = None
    event: Event = None
    event_value: EventValue = None
    horizon: Horizon = None
    size: Annotated[
        str | None,
        in_panel(
            _TIMES,
            "The column of volumes or diameters, for the control of size and to find each "
            "patient's largest lesion. Default: measured, or a column with a usual name.",
            metavar="COLUMN",
        ),
    ] = None
    steps: Annotated[
        str | None,
        in_panel(
            "Model",
            "Before selection: robust keeps features that perturbed lesions agree on; combat "
            "harmonises each --site, and combat-adapt new sites too; prune drops correlated ones.",
            metavar="A,B",
        ),
    ] = None
    k: Annotated[int, in_panel("Model", "Features to keep from each backbone or table.", min=1)] = (
        500
    )
    rule: Annotated[
        Literal["k", "mean", "loop"],
        in_panel(
            PAPERS, "Keep the best k features, those above the mean score, or by the paper's loop."
        ),
    ] = "k"
    selector: Annotated[
        Literal["shannon", "fuzzy"], in_panel(PAPERS, "The headline's selector.")
    ] = "shannon"
    kernel: Annotated[
        Literal["linear", "quadratic", "fine_gaussian", "medium_gaussian", "coarse_gaussian"]
        | None,
        in_panel(
            "Model",
            "The headline's kernel. Choose it before you see the results. Default: linear, or "
            "quadratic for slices.",
            metavar="NAME",
        ),
    ] = None
    equal_blocks: Annotated[
        bool | None,
        in_panel(
            "Model",
            "Give each block the same weight. On by default for lesions, tables and --clinical.",
        ),
    ] = None
    normal_scores: Annotated[
        bool | None,
        in_panel(
            "Model",
            "Replace --features by their ranks. On by default, unless they came from slices.",
        ),
    ] = None
    baselines: Annotated[
        bool | None,
        in_panel(
            "Testing",
            "Also run logistic regression and a random forest. Off by default for slices.",
        ),
    ] = None
    classes: Classes = None
    positive: Annotated[
        str | None,
        in_panel(EVERYDAY, "The class to find, against all the others.", metavar="CLASS"),
    ] = None
    sensitivity: Annotated[
        float | None,
        in_panel(EVERYDAY, "Set the threshold to find this share of that class.", metavar="0.95"),
    ] = None
    nested: Annotated[
        bool, in_panel("Testing", "Choose the model, C and k by inner folds.", "--nested")
    ] = False
    controls: Annotated[bool, in_panel("Testing", "Run the audit and the controls.")] = True
    verbose: Verbose = False
