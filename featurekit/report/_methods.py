"""The methods paragraph, written from the settings that a run recorded."""

from collections.abc import Iterable
from typing import Any

from featurekit.evaluation import CONTROLS, Evaluation

_REGIONS = {
    "mask": "masking to the lung region",
    "crop": "cropping to the lung region",
    "blank": "blanking of the lungs and mediastinum",
    "none": "the whole slice",
}
_RULES = {
    "k": "up to {k} features",
    "mean": "the features above the mean score",
    "loop": "features by repeating the mean rule against an inner cross-validation",
}
_DETAILS = {
    "layer": "layer “{}”",
    "weights": "weights “{}”",
    "epochs": "epochs: up to {}",
    "learning_rate": "learning rate {}",
}


def methods(evaluation: Evaluation) -> str:
    """What was run and how it was measured, ready to paste into a paper."""
    summary = evaluation.summary
    settings, versions = summary["settings"], dict(summary["versions"])
    names = [result["model"] for result in evaluation.models]
    folded = any(split.fold or split.repeat for split in evaluation.plan.splits)
    text = [
        f"We classified {'slices' if evaluation.data else 'rows of precomputed features'} as "
        f"{_listed(summary['classes'], 'or')} with featurekit {versions.pop('featurekit')}.",
        *_models(settings),
        *_augmentation(summary),
    ]
    if (settings.get("every") or 1) > 1:
        text.append(f"One slice in {settings['every']} of each series or volume was used.")
    if settings["nested"]:
        text.append(
            "In each fold, an inner cross-validation of the training rows chose among these "
            "models by balanced accuracy, and we report that choice."
        )
    else:
        text.append(f"The primary model was {summary['headline']}.")
    text.append(summary["sentences"][1])
    if any(result["role"] == "calibrated" for result in evaluation.models):
        text.append(
            "Probabilities for each fold came from a logistic regression on the decision scores "
            "of the other folds, without offsets, so that they changed no label."
        )
    text.append(
        (
            f"Sensitivity and specificity are those of {settings['positive']}. "
            if settings["positive"]
            else "Sensitivity, specificity and AUC are means of each class against the rest. "
        )
        + f"The 95% intervals come from {settings['resamples']:,} Bayesian bootstrap resamples of "
        "whole groups within classes, with one misclassified group added for each lower bound and "
        "one correct group for each upper bound"
        + (", and were widened for the variance of training." if folded else ".")
    )
    if controls := [CONTROLS[name] for name in names if name in CONTROLS]:
        text.append(f"Controls, scored on the same rows: {'; '.join(controls)}.")
    if backbone := settings["control_backbone"]:
        text.append(f"Their frozen backbone was {_phrase(backbone)}.")
    if test := summary.get("permutation_test"):
        text.append(f"A permutation test moved labels between groups {len(test['null'])} times.")
    libraries = _listed(f"{name} {version}" for name, version in versions.items())
    text.append(f"We used seed {settings['seed']} and {libraries} (device: {summary['device']}).")
    return " ".join(text)


def _models(settings: dict[str, Any]) -> list[str]:
    if not (sweep := settings.get("sweep")):
        return [f"The estimator “{n}” was {_phrase(p)}." for n, p in settings["estimators"].items()]
    steps, extractors, svm = sweep["preprocessing"], sweep["blocks"].values(), sweep["classifier"]
    selectors, grid = sweep["selectors"].values(), sweep["grid"]
    kernels = [kernel.replace("_gaussian", " Gaussian") for kernel in next(iter(grid.values()))]
    text = [f"Preprocessing was {', then '.join(map(_phrase, steps))}."] if steps else []
    text += [f"Features came from {_listed(map(_phrase, extractors))}."] if extractors else []
    return [
        *text,
        f"On each fold's training rows, we applied {_listed(map(_phrase, selectors), 'or')} to "
        "each block of features, and joined what was kept.",
        f"The classifiers were one-against-one SVMs on standardised features ({_svm(svm)}), with "
        f"a {_listed(kernels, 'or')} kernel.",
    ]


def _augmentation(summary: dict[str, Any]) -> list[str]:
    if not (augmenter := summary["settings"]["augmenter"]):
        return []
    count = augmenter.get("n_per_class") if isinstance(augmenter, dict) else None
    target = f" to {count:,} slices a class" if count else ""
    if summary["split"] == "augment-first":
        return [
            f"The data were augmented{target} before they were split, so copies of one slice lie "
            "on both sides."
        ]
    return [f"Each fold's training rows, and no test rows, were augmented{target}."]


def _phrase(part: Any) -> str:
    """An estimator, as the settings record it, in words."""
    match part:
        case {"class": "Pipeline", "steps": steps}:
            return ", then ".join(_phrase(step) for _, step in steps if isinstance(step, dict))
        case {"class": "FeatureUnion", "transformer_list": branches}:
            return "the union of " + _listed(f"[{_phrase(branch)}]" for _, branch in branches)
        case {"class": "LungSegmenter", "roi": roi, "method": method, "size": size}:
            found = f" ({method.replace('_', '-')} method, or a mask where one was given)"
            resized = f" at {size}×{size} pixels" if size else ""
            return _REGIONS[roi] + ("" if roi == "none" else found) + resized
        case {"class": "Enhancer", "negative": negative, "adaptive_threshold": threshold}:
            steps = ["a negative"] * negative + ["an adaptive threshold"] * threshold
            return _listed(steps) or "no enhancement"
        case {"class": "ShannonEntropySelector" | "FuzzyEntropySelector" as kind, "rule": rule}:
            score = (
                f"fuzzy {part['method']}"
                if "method" in part
                else kind.removesuffix("EntropySelector")
            )
            return f"{score} entropy selection of {_RULES[rule].format(**part)}"
        case {"class": "KernelSVM", "kernel": kernel}:
            return f"a {kernel.replace('_gaussian', ' Gaussian')} SVM ({_svm(part)})"
        case {"class": "NoduleExtractor", "threshold": level, "vessel_filter": vessels}:
            where = " inside the lungs" if part["within"] == "lungs" else ""
            kept = f"keeping grey levels of {level:g} and above{where}"
            return f"{kept} (vessel filter: {vessels or 'none'})"
        case {"class": "Denoiser", "radius": radius}:
            return f"a median filter of radius {radius}"
        case {"class": "NetworkClassifier", "extractor": extractor}:
            return f"a classifier on {_phrase(extractor)}"
        case {"class": kind}:
            shown = [
                words.format(part[k]) for k, words in _DETAILS.items() if part.get(k) is not None
            ]
            name = kind.removesuffix("Extractor") + (f" ({', '.join(shown)})" if shown else "")
            inner = [
                value for value in part.values() if isinstance(value, dict) and "class" in value
            ]
            return name + (f" with {_listed(map(_phrase, inner))}" if inner else "")
        case dict():
            return _listed(f"{_phrase(selector)} ({block})" for block, selector in part.items())
    return str(part)


def _svm(part: dict[str, Any]) -> str:
    return f"C = {part['C']:g}" + (", class-weighted" if part["class_weight"] else "")


def _listed(items: Iterable[str], last: str = "and") -> str:
    words = list(items)
    return f" {last} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
