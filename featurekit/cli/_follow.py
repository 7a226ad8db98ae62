"""``featurekit follow`` and ``featurekit remeasure``."""

from typing import Any

import pandas as pd

from featurekit.cli import _context, _detect, _terminal
from featurekit.cli._growth_options import FollowOptions, RemeasureOptions
from featurekit.cli._output import say
from featurekit.growth import Growth, follow, remeasure
from featurekit.report import detection_files, growth_files

_SHOWN = 40


def run(options: FollowOptions) -> None:
    _context.check_out_folder(options, "follow", growth_files(options.out))
    running: Any = options
    with _context.workers(running):
        growth = follow(
            options.earlier,
            options.later,
            days=options.days,
            detector=options.detector,
            memory=_context.memory(running),
            **_context.layout(options),
        )
    _save_and_show(growth, options)


def run_again(options: RemeasureOptions) -> None:
    folder = options.folder if options.folder.is_dir() else options.folder.parent
    if folder.resolve() == options.out.resolve():
        raise ValueError(f"--out {options.out} holds your corrections: choose another folder")
    if (folder / "growth.csv").is_file():
        _context.check_out_folder(options, "follow", growth_files(options.out))
    else:
        _context.check_out_folder(options, "detect", detection_files(options.out))
    running: Any = options
    with _context.workers(running):
        result = remeasure(options.folder, model=options.model, memory=_context.memory(running))
    if isinstance(result, Growth):
        _save_and_show(result, options)
    else:
        _detect.save_and_show(result, options.out, options.images)


def _save_and_show(growth: Growth, options: FollowOptions | RemeasureOptions) -> None:
    growth.save(options.out, images=options.images)
    say(repr(growth))
    if (growth.nodules["status"] == "uncertain").any():
        say("Uncertain does not mean false. The column note of growth.csv gives each one's reason.")
    if len(growth.nodules):
        _show_nodules(growth)
    say(f"\nWrote growth.csv, pairs.csv, masks/ and report.html to {options.out}")


def _show_nodules(growth: Growth) -> None:
    nodules = growth.nodules.head(_SHOWN)
    shown = nodules[["patient", "lesion", "side", "status"]].copy()
    if len(growth.pairs) == 1:
        del shown["patient"]
    shown["mm³ then"] = list(map(_whole, nodules["earlier_volume_mm3"]))
    shown["mm³ now"] = list(map(_whole, nodules["volume_mm3"]))
    shown["change (95%)"] = list(map(_change, nodules.itertuples()))
    shown["doubling days"] = list(map(_whole, nodules["doubling_days"]))
    title = "Nodules"
    if len(shown) < len(growth.nodules):
        title += f" (the first {_SHOWN} of {len(growth.nodules):,})"
    _terminal.show_table(title, list(shown), shown.itertuples(index=False), narrow=True)


def _whole(number: float) -> str:
    return "" if pd.isna(number) else f"{number:.0f}"


def _change(nodule: Any) -> str:
    if pd.isna(nodule.change):
        return ""
    return f"{nodule.change:+z.0%} ({100 * nodule.change_low:+z.0f} to {nodule.change_high:+z.0%})"
