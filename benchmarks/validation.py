"""Train on LIDC-IDRI's patients from GE scanners, and validate on those of the other makers.

    python benchmarks/validation.py --data DATA [--backbones profile,size] [--out FOLDER]

DATA holds lidc-2d.csv and lidc-patients.csv. The threshold is set for a sensitivity of 95%, and
the model is compared with the radiologists' diameter, which is also its block `size`. Prints the
figures of docs/validation.md.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from featurekit import load_model, make_model, save_model, train, validate
from featurekit._core.cache import default_location
from featurekit._core.estimators import set_memory
from featurekit.datasets import load_lesions
from featurekit.models import figure_titles, main_figures


def cell(figures: Any, metric: str) -> str:
    low, high = figures["intervals"][metric]
    return f"{figures[metric]:.3f} ({low:.3f} to {high:.3f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--backbones", help="default: those of the default model")
    parser.add_argument("--out", type=Path, default=Path("out/validation"))
    options = parser.parse_args()

    data = load_lesions(options.data / "lidc-2d.csv", join=options.data / "lidc-patients.csv")
    is_ge = data.rows["manufacturer"].str.startswith("GE").to_numpy()
    old, new, memory = data.subset(is_ge), data.subset(~is_ge), str(default_location())
    backbones = options.backbones.split(",") if options.backbones else None
    recipe = make_model(old, backbones=backbones, memory=memory)
    save_model(train(recipe, old, sensitivity=0.95, controls=False), options.out / "ge.fk")
    set_memory(model := load_model(options.out / "ge.fk"), memory)
    result = validate(model, new, site="manufacturer")
    result.save(options.out, images=False)

    headline, card = result.headline, result.locked.card
    figures = main_figures(headline, headline, "malignant")
    print(f"Trained on {card.trained_on}.\n{result}\n")
    print("| figure (95% interval) | GE, cross-validated | other makers |\n| --- | --- | --- |")
    for name, title in figure_titles(figures).items():
        sides = (own.get(name, [np.nan]) for own in (card.figures, figures))
        cells = ["{:.3f} ({:.3f} to {:.3f})".format(*own) if own[1:] else "" for own in sides]
        print(f"| {title} | {' | '.join(cells)} |")
    for metric in ("slope", "intercept"):
        print(f"| calibration {metric} | | {cell(headline['calibration']['malignant'], metric)} |")
    size = next(each for each in result.models if each["model"] == "control/size")
    lead = next(each for each in result.differences if each["control"] == "control/size")
    for title, own in {"the model": headline, "the diameter": size, "the lead": lead}.items():
        print(f"| AUC within makers, {title} | | {cell(own['within_site'], 'auc')} |")


if __name__ == "__main__":
    main()
