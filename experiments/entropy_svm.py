"""Entropy-selected deep features and five SVM kernels, after Ishtiaq et al. (2025).

Segments the lungs, extracts features with LungCFEx24 and VGG16, keeps 500 of each by Shannon and
by fuzzy entropy, fuses them, and scores five kernels by patient. The same job as featurekit
evaluate; featurekit/cli/recipes.py builds its models.

\b
python experiments/entropy_svm.py
python experiments/entropy_svm.py --data scans/ --out out/
python experiments/entropy_svm.py --data scans/ --recipe paper --split augment-first
"""

from featurekit.cli import run_experiment
from featurekit.cli.recipes import entropy_svm

if __name__ == "__main__":
    run_experiment(entropy_svm, __doc__)
