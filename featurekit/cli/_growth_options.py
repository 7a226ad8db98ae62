"""The options of the commands that follow nodules and measure them again."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument

from featurekit.cli._options import (
    EVERYDAY,
    CacheOptions,
    NoCache,
    Scheduler,
    TableOptions,
    in_panel,
)

_Images = Annotated[bool, in_panel("Output", "Show the nodules in the report.")]
_Jobs = Annotated[int | None, in_panel("Running", "Worker processes, each with one patient.")]


@dataclass(kw_only=True)
class FollowOptions(TableOptions):
    """Match the nodules of a patient's two scans, measure each in both, and say which have grown.

    \b
    featurekit follow 2025/ 2026/ --out growth/
    featurekit follow before.nii.gz after.nii.gz --days 365
    featurekit follow found-2025/nodules.csv found-2026/nodules.csv
    featurekit follow cohort.csv
    """

    earlier: Annotated[
        str,
        Argument(
            metavar="EARLIER",
            help="Scans, or what detect wrote of them. Alone, a table of patient, path and day.",
        ),
    ]
    later: Annotated[
        str | None, Argument(metavar="[LATER]", help="The same patients' later scans.")
    ] = None
    out: Annotated[Path, in_panel(EVERYDAY, "Folder for the tables, masks and report.")] = Path(
        "growth"
    )
    days: Annotated[
        float | None,
        in_panel(EVERYDAY, "Days between the scans. Default: from their DICOM headers.", min=0),
    ] = None
    images: _Images = True
    detector: Annotated[Path | None, in_panel("Model", "A NoduleDetector of your own.")] = None
    no_cache: NoCache = False
    jobs: _Jobs = None
    scheduler: Scheduler = None


@dataclass(kw_only=True)
class RemeasureOptions(CacheOptions):
    """Measure again, and redraw the report, after you have corrected masks, points or rows.

    \b
    featurekit remeasure found/ --out checked/
    featurekit remeasure growth/ --out checked/
    """

    folder: Annotated[Path, Argument(metavar="FOLDER", help="What detect or follow wrote.")]
    out: Annotated[Path, in_panel(EVERYDAY, "Another folder, for the new results.")] = Path(
        "remeasured"
    )
    model: Annotated[
        Path | None, in_panel(EVERYDAY, "The model that scores detect's findings. Default: lidc.")
    ] = None
    images: _Images = True
    no_cache: NoCache = False
    jobs: _Jobs = None
    scheduler: Scheduler = None
