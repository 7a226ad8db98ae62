"""Stock classifiers, which a reviewer expects to see beside any other."""

from typing import Any

from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def make_baselines(seed: int) -> dict[str, Any]:
    """Ridge logistic regression and a random forest, class-weighted and otherwise as they come."""
    logistic = LogisticRegression(class_weight="balanced", max_iter=1000)
    return {
        "baseline/logistic_regression": make_pipeline(StandardScaler(), logistic),
        "baseline/random_forest": RandomForestClassifier(
            class_weight="balanced", random_state=seed
        ),
    }
