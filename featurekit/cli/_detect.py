"""``featurekit detect``."""

from pathlib import Path

import pandas as pd

from featurekit._core.question import usual_order
from featurekit.cli import _context, _terminal
from featurekit.cli._commands import DetectOptions
from featurekit.cli._output import say, short_names
from featurekit.datasets import list_scans
from featurekit.detection import Detection, detect
from featurekit.report import check_same_batch, detection_files

_SHOWN = 40
_TITLES = {"path": "scan", "lesion": "no.", "mean_diameter_mm": "mean mm", "nodule_score": "score"}
_COLUMNS = "^(path|series|lesion|side|mean_diameter_mm|texture|nodule_score|predicted|probab|flag$)"


def run(options: DetectOptions) -> None:
    files = detection_files(options.out, has_curve=options.marks is not None)
    _context.check_out_folder(options, "detect", files)
    scans = list_scans(options.scans, **_context.layout(options))
    check_same_batch(options.out, [(scan.path, scan.series) for scan in scans])
    with _context.workers(options):
        found = detect(
            scans,
            model=options.model,
            detector=options.detector,
            lungs=options.lungs,
            marks=options.marks,
            ignore=options.ignore,
            memory=_context.memory(options),
            **_context.layout(options),
        )
    save_and_show(found, options.out, options.images)


def save_and_show(found: Detection, out: Path, images: bool) -> None:
    found.save(out, images=images)
    say(repr(found))
    if len(found.nodules):
        _show_nodules(found)
    say(f"\nWrote nodules.csv, lesser.csv, scans.csv, masks/ and report.html to {out}")
    if (found.scans["status"] == "failed").all():
        raise ValueError("no scan could be read")


def _show_nodules(found: Detection) -> None:
    """Print the first nodules in a table that is narrow enough for a terminal, then their flags."""
    shown = found.nodules.filter(regex=_COLUMNS).head(_SHOWN)
    shown = shown.astype({"mean_diameter_mm": str})
    shown["path"] = shown["path"].map(short_names(found.scans["path"]))
    if found.scans["path"].is_unique:  # Then the path alone tells the scans apart.
        shown = shown.drop(columns="series", errors="ignore")
    classes = [name.removeprefix("probability_") for name in shown.filter(regex="^probability_")]
    order = usual_order(classes) or ()
    if len(order) == 2:  # The probability of the better class follows from that of the worse.
        shown = shown.drop(columns=f"probability_{order[0]}")

    title = "Nodules"
    if len(shown) < len(found.nodules):
        title += f" (the first {_SHOWN} of {len(found.nodules):,})"
    table = shown.drop(columns="flag", errors="ignore")
    header = [_TITLES.get(name) or _terminal.column_title(name) for name in table]
    _terminal.show_table(title, header, table.itertuples(index=False), narrow=True)
    if "flag" in shown:
        _show_flags(shown[shown["flag"].fillna("") != ""])


def _show_flags(flagged: pd.DataFrame) -> None:
    if len(flagged):
        say("\nFlags")
    for _, nodule in flagged.iterrows():
        scan = " ".join(filter(None, nodule.filter(["path", "series"]).dropna()))
        say(f"{scan}, no. {nodule['lesion']}: {nodule['flag']}")
