"""Entropy-selected deep features and five SVM kernels, after Ishtiaq et al. (2025).

Segments the lungs, extracts features with LungCFEx24 and VGG16, keeps 500 of each by Shannon and
by fuzzy entropy, fuses them, and scores five kernels by patient. Lesions are cropped in place of
that first step, and described by VGG16, DINOv2, a radial profile and, given masks, radiomics.
featurekit evaluate runs the same models.

\b
python experiments/entropy_svm.py
python experiments/entropy_svm.py --data scans/ --out out/
python experiments/entropy_svm.py --data nodules.csv --unit lesion
python experiments/entropy_svm.py --data scans/ --recipe paper --split augment-first
"""

from featurekit import make_model
from featurekit.cli import EvaluateOptions, recipes, run_experiment
from featurekit.datasets import Dataset, FeatureTable
from featurekit.evaluation import EntropySweep
from featurekit.selection import FuzzyEntropySelector, ShannonEntropySelector


def recipe(options: EvaluateOptions, data: Dataset | FeatureTable) -> recipes.Recipe:
    # An ordinary Pipeline. For slices it is
    #     LungSegmenter -> [LungCFEx24 -> selector, VGG16 -> selector] -> KernelSVM("quadratic")
    model = make_model(data, **recipes.model_arguments(options))

    # The sweep gives that model each selector and each kernel. The headline's selector is first.
    selectors = {
        "shannon": ShannonEntropySelector(options.k, rule=options.rule),
        "fuzzy": FuzzyEntropySelector(options.k, rule=options.rule),
    }
    selectors = {options.selector: selectors[options.selector]} | selectors
    sweep = EntropySweep(model, selectors, baselines=options.baselines)
    return recipes.beside_the_paper(sweep, options)


if __name__ == "__main__":
    run_experiment(recipe, __doc__)
