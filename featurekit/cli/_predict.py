"""``featurekit predict``."""

from pathlib import Path

import pandas as pd

from featurekit._core.messages import pointing_to_flags
from featurekit._core.outputs import Outputs
from featurekit.cli import _context, _survival, _terminal
from featurekit.cli._commands import PredictOptions
from featurekit.cli._output import say, short_names
from featurekit.models import MEASURES, Prediction, predict

_SHOWN = 40
_ONLY_IN_FILE = set(MEASURES) - {"diameter_mm", "mean_diameter_mm", "volume_mm3", "texture"}


def run(options: PredictOptions) -> None:
    sources = [*(options.scans or []), *map(str, options.features or [])]
    _context.check_out_file(options, "predict", Prediction.files(options.out)[1:])
    model = _context.load_classifier(options)
    if _survival.applies(options, model):
        _survival.predict(model, sources, options)
        return
    found = predict(
        model,
        sources,
        site=options.site,
        explain=options.explain,
        **_context.class_order(options),
        **_context.reading(options),
    )
    _write_outlines(found, options)
    written = found.save(options.out)
    _write_heat_maps(found, options.out.with_name(f"{options.out.stem}-explained"))

    names = {} if found.images is None else short_names(found.rows["path"])
    rows = found.rows.drop(columns=["group", "volume_id", "note"], errors="ignore")
    _show(f"{found.question.unit.capitalize()}s", rows, names)
    for title, table in {"Groups": found.patients, "Scans": found.scans}.items():
        if table is not None and len(table) < len(rows):
            _show(title, table.drop(columns=["folders", "note"], errors="ignore"), names)
    pooling = found.question.describe() if len(found.patients) < len(rows) else ""
    if rules := " ".join(filter(None, [found.rule, pooling])):
        say(f"\n{rules}")
    for message in pointing_to_flags(found.messages, options.out):
        say(f"\n{message}")
    say(f"\nWrote {' and '.join(map(str, written))}. For research only: this is not a diagnosis.")


def _write_heat_maps(found: Prediction, folder: Path) -> None:
    written = []
    if found.explanations:
        from featurekit.report import explained_captions, write_explanations

        names, captions = found.rows["path"].tolist(), explained_captions(found)
        written = write_explanations(found.images, found.explanations, names, folder, captions)
        say(f"Wrote heat maps to {folder}")
    _remove_earlier(folder, written)


def _write_outlines(found: Prediction, options: PredictOptions) -> None:
    folder, written = options.out.with_name(f"{options.out.stem}-outlines"), []
    if options.outlines:
        from featurekit.report import write_outlines

        written = write_outlines(found, folder)
        say(f"Wrote masks and pictures to {folder}")
    # A manifest may name an earlier run's masks, so those stay.
    _remove_earlier(folder, [*written, *folder.glob("*.nii.gz")])


def _remove_earlier(folder: Path, kept: list[Path]) -> None:
    """The pictures of an earlier run go, since they would pass for these rows'."""
    outputs = Outputs(folder, "predict")
    earlier = set(outputs.written_earlier()) - set(kept)
    for path in earlier.difference(outputs.foreign(earlier)):
        path.unlink()


def _show(title: str, frame: pd.DataFrame, names: dict[str, str]) -> None:
    """Print the first rows, each with any flag beside its answer. Paths go by their ``names``."""
    shown = frame.head(_SHOWN).drop(
        columns=["threshold", "flag_codes", *_ONLY_IN_FILE], errors="ignore"
    )
    for column in shown.filter(["path", "group", "volume_id"]):
        shown[column] = [names.get(value, value) for value in shown[column]]
    if "diameter_from" in shown and "column" not in set(shown["diameter_from"]):
        shown = shown.drop(columns="diameter_from")
    for name in shown.filter(["diameter_mm", "mean_diameter_mm", "volume_mm3"]):
        shown[name] = shown[name].map("{:g}".format, na_action="ignore")
    if not any(shown["flag"]):
        shown = shown.drop(columns="flag")
    if len(frame) > _SHOWN:
        title += f" (the first {_SHOWN} of {len(frame):,})"
    header = [_terminal.column_title(name) for name in shown]
    _terminal.show_table(title, header, shown.itertuples(index=False))
