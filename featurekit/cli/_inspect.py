"""``featurekit audit`` and ``featurekit segment``: looking at data before any model does."""

import json
from pathlib import Path

import numpy as np

from featurekit._core.files import atomic_path
from featurekit.cli import _context
from featurekit.cli._options import AuditOptions, SegmentOptions
from featurekit.cli._output import say
from featurekit.evaluation import audit
from featurekit.preprocessing import LungSegmenter


def audit_data(options: AuditOptions) -> None:
    if options.out is not None:
        _context.check_writable(options.out, options.data)
    data = _context.load(options.data, options, labelled=False)
    found = audit(data, memory=_context.memory(options))
    if options.out is not None:
        with atomic_path(options.out) as path:
            text = json.dumps(
                found.to_dict()
                | {"paths": data.paths.tolist(), "columns": data.settings.get("columns", {})},
                indent=2,
            )
            path.write_text(text + "\n", encoding="utf-8")
    say(found)


def segment(options: SegmentOptions) -> None:
    from featurekit.report import write_segmentations, write_view3d

    _context.check_writable(options.out, options.data, folder=True)
    inside = options.out.resolve().is_relative_to(Path(options.data).expanduser().resolve())
    if inside and options.out.name != "masks":  # Loading passes over a folder of that name.
        raise ValueError(
            f"in {options.out} the pictures would pass for slices: write them elsewhere"
        )
    data = _context.load(options.data, options, labelled=False, ask=False)
    if options.view3d and data.groups is None:
        raise ValueError("--view3d needs a series, a volume or data with groups")
    segmenter = LungSegmenter(method=options.method, memory=_context.memory(options))
    missed = write_segmentations(data, options.out, segmenter, stages=options.stages)
    say(
        f"Wrote {len(data):,} masks and overlays to {options.out}; no lungs were found in {missed}."
    )
    if options.view3d and data.groups is not None:
        for number, group in enumerate(np.unique(data.groups), 1):
            if (rows := data.groups == group).sum() < 2:
                say(f"{group} has a single slice, so it has no volume.")
                continue
            path = options.out / f"view3d-{number}.html"
            write_view3d(data.subset(rows), path, segmenter)
            say(f"Wrote {group} to {path}")
