"""``featurekit audit`` and ``featurekit segment``: looking at data before any model does."""

import json
import os
from pathlib import Path

from featurekit._core.files import atomic_path
from featurekit._core.text import indented_list
from featurekit.cli import _context
from featurekit.cli._commands import AuditOptions, SegmentOptions
from featurekit.cli._output import say
from featurekit.datasets import Dataset
from featurekit.evaluation import audit
from featurekit.preprocessing import LungSegmenter


def audit_data(options: AuditOptions) -> None:
    if options.out is not None:
        _context.check_writable(options)
    (data,) = _context.load([options.data], options, labelled=False)
    found = audit(data, memory=_context.memory(options))
    if options.out is not None:
        with atomic_path(options.out) as path:
            text = json.dumps(
                found.to_dict() | {"paths": data.paths.tolist(), "columns": data.schema.columns},
                indent=2,
            )
            path.write_text(text + "\n", encoding="utf-8")
    say(found)


def segment(options: SegmentOptions) -> None:
    from featurekit.report import write_segmentations

    _context.check_writable(options, folder=True)
    if options.unit == "lesion":
        raise ValueError("segment finds the lungs in whole slices: leave out --unit lesion")
    inside = options.out.resolve().is_relative_to(Path(options.data).expanduser().resolve())
    if inside and options.out.name != "masks":  # Loading passes over a folder of that name.
        raise ValueError(
            f"in {options.out} the pictures would pass for slices: write them elsewhere"
        )
    (data,) = _context.load([options.data], options, unit="slice", labelled=False, ask=False)
    if options.view3d and data.groups is None:
        raise ValueError("--view3d needs a series, a volume or data with groups")
    segmenter = LungSegmenter(method=options.method, memory=_context.memory(options))
    missed = write_segmentations(data, options.out, segmenter, stages=options.stages)
    say(
        f"Wrote {len(data):,} masks and overlays to {options.out}; no lungs were found in {missed}."
    )
    if options.view3d:
        _draw_volumes(data, options.out, segmenter)


def _draw_volumes(data: Dataset, out: Path, segmenter: LungSegmenter) -> None:
    """One page for each series or volume, and for each group of pictures."""
    from featurekit.report import write_view3d

    scans = data.rows.groupby(list(data.rows.filter(["group", "volume_id"])), sort=False)
    refusals = []
    for number, (_, rows) in enumerate(scans, 1):
        name = os.path.commonpath([Path(path).absolute() for path in rows["path"]])
        if len(rows) < 2:
            say(f"{name} has a single slice, so it has no volume.")
            continue
        try:
            write_view3d(data.subset(rows.index), path := out / f"view3d-{number}.html", segmenter)
        except ValueError as error:
            refusals.append(f"{name}: {error}")
        else:
            say(f"Wrote {name} to {path}")
    if refusals:
        raise ValueError(indented_list("some scans cannot be drawn", refusals))
