"""``featurekit detect``."""

from pathlib import Path

from featurekit.cli import _context, _terminal
from featurekit.cli._commands import DetectOptions
from featurekit.cli._output import say
from featurekit.datasets import list_scans
from featurekit.detection import Detection, detect
from featurekit.report import check_same_batch, detection_files

_SHOWN = 40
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
    if len(found.nodules):
        shown = found.nodules.filter(regex=_COLUMNS).head(_SHOWN)
        shown = shown.astype({"mean_diameter_mm": str})
        first = f" (the first {_SHOWN} of {len(found.nodules):,})" * (
            len(shown) < len(found.nodules)
        )
        header = [name.removeprefix("probability_") for name in shown]
        _terminal.show_table(f"Nodules{first}", header, shown.itertuples(index=False))
    say(f"\n{found!r}\nWrote nodules.csv, lesser.csv, scans.csv, masks/ and report.html to {out}")
    if (found.scans["status"] == "failed").all():
        raise ValueError("no scan could be read")
