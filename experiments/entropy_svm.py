"""Entropy-selected deep features and five SVM kernels, after Ishtiaq et al. (2025).

Segments the lungs, extracts features with LungCFEx24 and VGG16, keeps 500 of each by Shannon and
by fuzzy entropy, fuses them, and scores five kernels by patient. Lesions are cropped in place of
that first step, and described by VGG16, DINOv2, a radial profile and, given masks, radiomics.
featurekit evaluate, train and extract take their models from this script.

\b
python experiments/entropy_svm.py
python experiments/entropy_svm.py --data scans/ --out out/
python experiments/entropy_svm.py --data nodules.csv --unit lesion
python experiments/entropy_svm.py --data scans/ --recipe paper --split augment-first
"""

from typing import Any

from featurekit.cli import EvaluateOptions, ModelOptions, SelectionOptions, recipes, run_experiment
from featurekit.evaluation import EntropySweep
from featurekit.preprocessing import Enhancer, LesionCropper, LungSegmenter
from featurekit.selection import FuzzyEntropySelector, ShannonEntropySelector

PAPER_COPIES, PAPER_EPOCHS = 4000, 50
PUBLISHED = {
    "shannon/quadratic": 0.9592,
    "shannon/fine_gaussian": 0.8854,
    "fuzzy/quadratic": 0.9445,
}


def preprocessing(options: ModelOptions) -> dict[str, Any]:
    """Keep the lesion, or the lungs. The paper also resizes a slice and thresholds its negative."""
    if options.unit == "lesion":
        return {"segmenter": LesionCropper()}
    memory = recipes.memory(options)
    if options.recipe == "paper":
        segmenter = LungSegmenter(options.roi, size=256, memory=memory)
        return {"segmenter": segmenter, "enhancer": Enhancer()}
    return {"segmenter": LungSegmenter(options.roi, memory=memory)}


def default_backbones(options: ModelOptions) -> str:
    if options.unit == "lesion":
        return "vgg16,dinov2,profile" + ",radiomics" * recipes.has_masks(options)
    return "lungcfex24,vgg16"


def sweep(options: SelectionOptions, on_images: bool = True) -> EntropySweep:
    """Select from each backbone by each entropy, fuse, and classify with each kernel."""
    names = recipes.backbone_names(options, default_backbones(options)) if on_images else []
    extractors = {name: recipes.backbone(name, options) for name in names}
    selectors = {
        "shannon": ShannonEntropySelector(options.k, rule=options.rule),
        "fuzzy": FuzzyEntropySelector(options.k, rule=options.rule),
    }
    is_plain = options.recipe == "paper" and options.equal_blocks is None  # As the paper joins.
    return EntropySweep(
        extractors,  # With none, the blocks are those of the feature table.
        {options.selector: selectors[options.selector]} | selectors,  # The headline's comes first.
        headline_kernel=options.kernel,  # By default quadratic for slices, and else linear.
        seed=options.seed,
        equal_blocks=False if is_plain else options.equal_blocks,
        normal_scores=options.normal_scores,
        baselines=options.baselines,
        **(preprocessing(options) if on_images else {}),
    )


def recipe(options: EvaluateOptions) -> recipes.Recipe:
    models = sweep(options, on_images=not options.features)
    if options.recipe != "paper":
        return recipes.Recipe(models, recipes.augmenter(options))
    departures = recipes.fewer_epochs(options, PAPER_EPOCHS)
    if options.copies is not None and options.copies < PAPER_COPIES:
        departures.append(
            f"Scaled down: {options.copies:,} slices a class where the paper has {PAPER_COPIES:,}."
        )
    augmenter = recipes.augmenter(options, PAPER_COPIES)
    return recipes.Recipe(models, augmenter, PUBLISHED, departures=departures)


if __name__ == "__main__":
    run_experiment(recipe, __doc__)
