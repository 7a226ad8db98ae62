"""The hybrid of VGG16 and U-Net++, on what is dense inside the lungs.

The default is the light preset, which a CPU can train, and keeps masses on the chest wall. --recipe
paper has the nine steps, the paper's vessel filter and the full network, and needs a GPU.

\b
python experiments/hybrid.py --data scans/
python experiments/hybrid.py --data scans/ --split slice --test-size 0.3
python experiments/hybrid.py --data scans/ --ablations --test-size 0.3
"""

from dataclasses import dataclass
from typing import Annotated, Any

from sklearn.pipeline import Pipeline, make_pipeline
from typer import Option

from featurekit.classifiers import NetworkClassifier
from featurekit.cli import EvaluateOptions, recipes, run_experiment
from featurekit.datasets import Dataset
from featurekit.preprocessing import LungSegmenter, NoduleExtractor

# Without augmentation the paper gives only a range, 83 to 85%.
PUBLISHED = {"hybrid": 0.96, "hybrid/no_vessel_filter": 0.938}


@dataclass(kw_only=True)
class Options(EvaluateOptions):
    ablations: Annotated[
        bool, Option(help="Also train without the vessel filter, and without augmentation.")
    ] = False


def recipe(options: Options, data: Dataset) -> recipes.Recipe:
    if options.backbones not in (None, "hybrid"):
        raise ValueError("this experiment has one backbone; featurekit evaluate fuses others")
    paper = options.recipe == "paper"

    def model(filter_vessels: bool = True, **settings: Any) -> Pipeline:
        vessel_filter = "largest" if paper else "opening"
        method = "nine_step" if paper else "body"
        return make_pipeline(
            LungSegmenter(options.roi, method, memory=recipes.memory(options)),
            NoduleExtractor(
                vessel_filter if filter_vessels else None, within="lungs" if paper else "all"
            ),
            NetworkClassifier(recipes.backbone("hybrid", options, **settings)),
        )

    models = {"hybrid": model()}
    if options.ablations:
        models["hybrid/no_vessel_filter"] = model(filter_vessels=False)
        models["hybrid/no_augmentation"] = model(augment=False)
    departures = recipes.fewer_epochs(options, 20)
    if not paper:
        departures.append(
            "This is the light preset. The paper trains the full one on private data."
        )
    return recipes.Recipe(models, recipes.augmenter(options), PUBLISHED, departures=departures)


if __name__ == "__main__":
    run_experiment(recipe, __doc__, Options)
