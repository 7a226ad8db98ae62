"""A small DCNN against three pretrained baselines, after Vinothkumar et al. (2025).

Each baseline is frozen, with a softmax head. Besides the usual files, comparison.png shows the
accuracy, AUC, recall and loss of each.

\b
python experiments/dcnn.py --data scans/
python experiments/dcnn.py --data scans/ --split slice --test-size 0.15
"""

from functools import partial

from sklearn.pipeline import make_pipeline

from featurekit.classifiers import NetworkClassifier
from featurekit.cli import EvaluateOptions, recipes, run_experiment
from featurekit.datasets import Dataset
from featurekit.preprocessing import Denoiser, LungSegmenter
from featurekit.report import write_comparison_plot

PUBLISHED = {"dcnn": 0.9827, "resnet50": 0.952, "inception_v3": 0.9336, "xception": 0.9524}


def recipe(options: EvaluateOptions, data: Dataset) -> recipes.Recipe:
    models, not_measured = {}, {}
    for name in recipes.model_arguments(options)["backbones"] or PUBLISHED:
        extractor = recipes.backbone(name, options)
        try:
            if name == "xception" and options.backbones is None:
                extractor.weights_digest()
        except OSError as error:
            not_measured[name] = str(error)
            continue
        segmenter = LungSegmenter(options.roi, memory=recipes.memory(options))
        models[name] = make_pipeline(Denoiser(), segmenter, NetworkClassifier(extractor))
    return recipes.Recipe(
        models,
        recipes.augmenter(options),
        PUBLISHED,
        not_measured,
        recipes.fewer_epochs(options, 50),
        after=partial(write_comparison_plot, path=options.out / "comparison.png"),
    )


if __name__ == "__main__":
    run_experiment(recipe, __doc__)
