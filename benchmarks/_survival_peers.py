"""scikit-survival's side of benchmarks/survival.py. It runs in that library's own environment.

python _survival_peers.py coxnet|forest|figures TABLE PREDICTIONS

It prints its answer as JSON. scikit-survival is under the GPL, and is never a dependency.
"""

import json
import sys
import time
import warnings

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler
from sksurv import metrics
from sksurv.util import Surv

TIME, EVENT = "Survival.time", "deadstatus.event"


def coxnet(X: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    """An elastic net. Each inner fold fits its whole path once, which is faster than a search."""
    from sksurv.linear_model import CoxnetSurvivalAnalysis

    model = CoxnetSurvivalAnalysis(l1_ratio=0.5, n_alphas=30, alpha_min_ratio=0.05).fit(X, y)
    scores = np.zeros(len(model.alphas_))
    for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(X, y["event"]):
        inner = CoxnetSurvivalAnalysis(l1_ratio=0.5, alphas=model.alphas_).fit(X[train], y[train])
        for place, alpha in enumerate(model.alphas_):
            risks = inner.predict(X[test], alpha=alpha)
            scores[place] += harrell(y[test], risks)[0]
    return model.predict(new, alpha=model.alphas_[scores.argmax()])


def forest(X: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    from sksurv.ensemble import RandomSurvivalForest

    return RandomSurvivalForest(low_memory=True, random_state=0).fit(X, y).predict(new)


def harrell(y: np.ndarray, risks: np.ndarray) -> tuple:
    return metrics.concordance_index_censored(y["event"], y["time"], risks)


def within_folds(predictions: pd.DataFrame) -> float:
    """Harrell's C over the pairs of each fold, from scikit-survival's counts."""
    counts = np.zeros(3)
    for _, fold in predictions.groupby(["repeat", "fold"]):
        y = Surv.from_arrays(fold["event"] == 1, fold["time"])
        counts += harrell(y, fold["risk"].to_numpy())[1:4]
    right, _, tied = counts
    return (right + tied / 2) / counts.sum()


def cross_validate(method: str, path: str, predictions: pd.DataFrame) -> dict:
    """On featurekit's folds, with its features and clinical columns."""
    start = time.process_time()
    table = pd.read_csv(path, index_col="PatientID")
    y = Surv.from_arrays(table[EVENT] == 1, table[TIME])
    X = table.select_dtypes("number").drop(columns=[TIME, EVENT])
    X = X.join(pd.get_dummies(table["Overall.Stage"], dtype=float))
    for _, fold in predictions.groupby(["repeat", "fold"]):
        is_train = ~table.index.isin(fold["patient"])
        filled = X.fillna(X[is_train].median())
        scaler = StandardScaler().fit(filled[is_train])
        train, test = (scaler.transform(x) for x in (filled[is_train], filled.loc[fold["patient"]]))
        fit = {"coxnet": coxnet, "forest": forest}[method]
        predictions.loc[fold.index, "risk"] = fit(train, y[is_train], test)
    return {"c_index": within_folds(predictions), "seconds": time.process_time() - start}


def figures(predictions: pd.DataFrame, horizon: float) -> dict:
    """Every figure of one model's predictions."""
    from sksurv.nonparametric import kaplan_meier_estimator

    y = Surv.from_arrays(predictions["event"] == 1, predictions["time"])
    risks, curves = predictions["risk"].to_numpy(), {}
    for name, own in predictions.groupby("risk_group"):
        _, survival, (low, high) = kaplan_meier_estimator(
            own["event"] == 1, own["time"], conf_type="log-log"
        )
        curves[name] = {"survival": survival.tolist(), "low": low.tolist(), "high": high.tolist()}
    return {
        "c_index": within_folds(predictions),
        "uno_c_index": metrics.concordance_index_ipcw(y, y, risks, tau=horizon)[0],
        "auc": metrics.cumulative_dynamic_auc(y, y, risks, [horizon])[0][0],
        "brier": metrics.brier_score(y, y, predictions["survival"], [horizon])[1][0],
        "curves": curves,
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    task, table, path = sys.argv[1:]
    ours = pd.read_csv(path).query("role == 'headline'")
    print(
        json.dumps(figures(ours, 730) if task == "figures" else cross_validate(task, table, ours))
    )
