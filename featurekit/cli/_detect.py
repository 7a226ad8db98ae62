"""``featurekit detect``."""

from collections.abc import Iterable
from pathlib import Path

from featurekit.cli import _context, _terminal
from featurekit.cli._commands import DetectOptions
from featurekit.cli._output import say
from featurekit.datasets import list_scans
from featurekit.detection import Detection, detect
from featurekit.report import check_same_batch, detection_files

_SHOWN = 40
_TITLES = {"path": "scan", "mean_diameter_mm": "mean mm", "nodule_score": "score"}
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
    shown = found.nodules.filter(regex=_COLUMNS).head(_SHOWN)
    shown = shown.astype({"mean_diameter_mm": str})
    shown["path"] = shown["path"].map(short_names(found.scans["path"]))
    if found.scans["path"].is_unique:  # Then the path alone tells the scans apart.
        shown = shown.drop(columns="series", errors="ignore")
    if "flag" in shown and not any(shown["flag"]):
        shown = shown.drop(columns="flag")

    title = "Nodules"
    if len(shown) < len(found.nodules):
        title += f" (the first {_SHOWN} of {len(found.nodules):,})"
    header = [_TITLES.get(name, name.removeprefix("probability_")) for name in shown]
    _terminal.show_table(title, header, shown.itertuples(index=False))


def short_names(paths: Iterable[str]) -> dict[str, str]:
    """For each path, its end: the file's name, and as many folders as tell the paths apart."""
    parts = {path: Path(path).parts for path in paths}
    names = {}
    for depth in range(1, max(map(len, parts.values())) + 1):
        names = {path: str(Path(*each[-depth:])) for path, each in parts.items()}
        if len(set(names.values())) == len(names):
            break
    return names
