"""What the sentences, the warnings and the notes all say in the same way."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from featurekit.evaluation._result import Evaluation

LARGE_GAIN = 0.1


def with_interval(figures: Any, metric: str = "balanced_accuracy") -> str:
    (low, high), form = figures["intervals"][metric], ".3f" if metric == "auc" else ".1%"
    return f"{figures[metric]:{form}} (95% interval {low:{form}} to {high:{form}})"


def within_any_sites(entry: Any) -> Any:
    return entry["within_site"] or entry


def where(result: Evaluation) -> str:
    return " within sites" if result.headline["within_site"] else ""


def fails_to_beat(result: Evaluation, control: str) -> bool:
    leads = (result.deciding(lead) for lead in result.differences if lead["control"] == control)
    return any(not lead["intervals"][metric][0] > 0 for lead, metric in leads)


def random_split_gain(result: Evaluation) -> tuple[float, str]:
    """The accuracy that a random split adds to a control, and a sentence about it."""
    accuracy = result.results["accuracy"]
    if "control/slice_split" not in accuracy or result.protocol.split not in ("grouped", "given"):
        return 0, ""
    frozen, leaky_frozen = accuracy[["control/frozen", "control/slice_split"]]
    small, leaky_small = accuracy[["control/thumbnail", "control/thumbnail_slice_split"]]
    return max(leaky_frozen - frozen, leaky_small - small), (
        f"Split at random by slice, a 16×16 thumbnail would reach an accuracy of {leaky_small:.1%} "
        f"(here {small:.1%}) and the frozen backbone {leaky_frozen:.1%} (here {frozen:.1%}). "
        "Figures from such a split cannot be compared with these."
    )
