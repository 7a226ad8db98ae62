"""``featurekit audit`` and ``featurekit segment``: looking at data before any model does."""

import json
from pathlib import Path

from featurekit._core.files import atomic_path
from featurekit._core.outputs import Outputs
from featurekit.cli import _context
from featurekit.cli._commands import AuditOptions, SegmentOptions
from featurekit.cli._output import say
from featurekit.datasets import Dataset, FeatureTable, read_features
from featurekit.evaluation import Audit, audit


def audit_data(options: AuditOptions) -> None:
    if options.out is not None:
        _context.check_out_file(options, "audit")
    data = _to_audit(options)
    found = audit(data, memory=_context.memory(options))
    if options.out is not None:
        _write_audit(found, data, options.out)
    say(found)


def _to_audit(options: AuditOptions) -> Dataset | FeatureTable:
    if options.features and options.data is None:
        _context.refuse_options(options, "map_class window every skip_bad unit", "on --features")
        return read_features(options.features, **_context.reading(options))
    if options.features or options.data is None:
        raise ValueError("give either images as DATA, or a table with --features")
    _context.refuse_options(options, "id exclude", "without --features")
    return _context.load([options.data], options, labelled=False)[0]


def _write_audit(found: Audit, data: Dataset | FeatureTable, out: Path) -> None:
    content = found.to_dict() | {"paths": data.paths.tolist(), "columns": data.schema.columns}
    with Outputs(out.parent, "audit").replacing([out]), atomic_path(out) as partial:
        partial.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def segment_data(options: SegmentOptions) -> None:
    from featurekit.report import segment

    _context.check_out_folder(options, "segment")
    if options.unit == "lesion":
        raise ValueError("segment finds the lungs in whole slices: leave out --unit lesion")
    segmented = segment(
        options.data,
        options.out,
        method=options.method,
        stages=options.stages,
        view3d=options.view3d,
        memory=_context.memory(options),
        **_context.reading(options),
    )
    say(segmented)
