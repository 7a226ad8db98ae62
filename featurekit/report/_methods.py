"""The methods paragraph, written from the settings that a run recorded."""

from collections.abc import Iterable, Iterator
from typing import Any

from featurekit._core.text import counted, in_a_sentence
from featurekit.evaluation import CONTROLS, Evaluation
from featurekit.report import _steps

# The rows that a model's steps learnt from: in an evaluation, and in a validation.
_FOLD_ROWS = "each fold's training rows"
_LOCKED_ROWS = "the training data"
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
#: What a network's parameters leave unsaid.
_PUBLISHED: dict[str, dict[str, Any]] = {
    "VGG16Extractor": {"weights": "timm/vgg16.tv_in1k", "input_size": 224},
    "ResNet50Extractor": {"weights": "timm/resnet50.a1_in1k", "input_size": 224},
    "InceptionV3Extractor": {"weights": "timm/inception_v3.tv_in1k", "input_size": 299},
    "XceptionExtractor": {"weights": "Keras's ImageNet", "size": 299},
    "DINOv2Extractor": {"weights": "facebook/dinov2-small", "input_size": 224},
    "DCNNExtractor": {"input_size": 64},
}
_AT_LESIONS = {
    "VGG16Extractor": "blocks 2 and 3 at 64×64 pixels, over eight turns and mirror images",
    "DINOv2Extractor": "blocks 3 and 6 at 112×112 pixels, over two mirror images",
}
_MEASURES = {"DensityExtractor", "ProfileExtractor", "RadiomicsExtractor", "SizeExtractor"}
_DIAMETERS = {"mask": "masks", "column": "the column “diameter_mm”", "image": "automatic outlines"}
# Of a reader's notes, what a paper must state. The rest are advice to the user.
_ASSUMPTIONS = {"assumed_for_lesions", "assumed_grey_levels"}
# These notes point to rows of a manifest, so a paper gets other words.
_REWORDED = {
    "assumed_offset": "Values that stated no scale were taken for Hounsfield units plus an offset.",
    "stray_voxels": "Stray voxels of a mask, away from its lesion, were left out.",
}
_DETAILS = {
    "layer": "layer “{}”",
    "weights": "weights “{}”",
    "input_size": "input {0}×{0} pixels",
    "size": "input {0}×{0} pixels",
    "epochs": "epochs: up to {}",
    "learning_rate": "learning rate {}",
}
_INTERVALS = {
    "DeLong": "DeLong's, on the logit scale, for an AUC of independent rows",
    "Obuchowski": "Obuchowski's, on the logit scale, for an AUC of rows that are clustered in {}",
    "exact": "exact mid-p binomial for a proportion of independent rows",
    "cluster-robust": "cluster-robust for other proportions (mid-p, at the effective sample size)",
}
_LEADS = {
    "DeLong": "DeLong's method",
    "Obuchowski": "Obuchowski's method",
    "DeLong, widened": "DeLong's method, widened for the variance of training",
    "Obuchowski, widened": "Obuchowski's method, widened for the variance of training",
}


def methods(evaluation: Evaluation) -> str:
    """What was run and how it was measured, ready to paste into a paper."""
    summary = evaluation.summary
    if evaluation.locked:
        return " ".join(_validation(evaluation, summary))
    settings, versions = summary["settings"], dict(summary["versions"])
    names = [result["model"] for result in evaluation.models]
    names = [name for name in names if name not in evaluation.duplicates]
    groups = "patients" if evaluation.cases.by_patient else "groups"
    text = [
        f"We classified {_rows(evaluation)} as {_classes(summary['classes'])} with featurekit "
        f"{versions.pop('featurekit')}.",
        *_inputs(evaluation),
        *_models(settings, evaluation.kept_everything),
    ]
    if summary["split"] == "augment-first":
        text += _augmentation(settings["augmenter"], "The data were")
        text.append("That was before they were split, so copies of one slice lie on both sides.")
    else:
        subject = "Each fold's training rows, and no test rows, were"
        text += _augmentation(settings["augmenter"], subject)
    if (settings.get("every") or 1) > 1:
        text.append(f"One slice in {settings['every']} of each series or volume was used.")
    if settings["nested"]:
        text.append(
            "In each fold, an inner cross-validation of the training rows, in three folds of "
            f"whole {groups}, chose among these models{_tuned(settings)} by balanced accuracy, "
            "and we report that choice."
        )
    else:
        text += _primary(evaluation)
    text += _design(evaluation)
    text += _sites(evaluation)
    sensitivity = evaluation.protocol.sensitivity
    if sensitivity:
        text.append(
            "In each fold, every model's threshold was set for a sensitivity of "
            f"{100 * sensitivity:g}% by an inner cross-validation of the training rows, in folds "
            f"of whole {groups}."
        )
    if any(result["role"] == "calibrated" for result in evaluation.models):
        text.append(
            "Probabilities for each fold came from a logistic regression on the decision scores "
            "of the other folds. They hold at the prevalence of these data, and changed no label."
        )
    text += _statistics(evaluation, groups)
    if controls := [CONTROLS[name] for name in names if name in CONTROLS]:
        text.append(f"Controls, scored on the same rows: {'; '.join(controls)}.")
    if backbone := settings["control_backbone"]:
        text.append(f"Their backbone was {_phrase(backbone)}.")
    if test := summary.get("permutation_test"):
        text.append(f"A permutation test moved labels between groups {len(test['null'])} times.")
    libraries = _listed(f"{name} {version}" for name, version in versions.items())
    if digests := [f"{name} {digest[:12]}" for name, digest in summary["weights"].items()]:
        text.append(f"The SHA-256 digests of the weights begin: {_listed(digests)}.")
    text.append(f"We used seed {settings['seed']} and {libraries} (device: {summary['device']}).")
    return " ".join(text)


def _validation(evaluation: Evaluation, summary: dict[str, Any]) -> list[str]:
    locked = evaluation.locked
    assert locked is not None
    card, versions, unit = locked.card, dict(summary["versions"]), evaluation.cases.unit
    training = card.metadata.get("settings") or {}
    text = [
        f"With featurekit {versions.pop('featurekit')}, we validated a locked model that "
        f"classifies {_rows(evaluation)} as {_classes(evaluation.classes)}."
    ]
    if card.trained_on:
        text.append(f"It had been trained on {card.trained_on}.")
    text += _estimator("The model", locked.estimator, _LOCKED_ROWS, locked.kept_everything)
    if training.get("nested"):
        text.append("These settings had been chosen by cross-validation of the training data.")
    text += _augmentation(training.get("augmenter"), "The training rows were")
    if card.rule:
        text.append(
            "Probabilities came from a logistic regression on the out-of-fold decision scores of "
            "the training data."
        )
    text += [
        card.rule,
        card.notice,
        *_inputs(evaluation),
        *_design(evaluation),
        f"No {unit} was left out for being unlike the training data.",
        *_sites(evaluation),
        *_statistics(evaluation, "patients" if evaluation.cases.by_patient else "groups"),
    ]
    if "control/size" in evaluation.results.index:
        text.append(
            "The control of size was a logistic regression on the logarithm of the diameter, "
            "fitted on the training data."
        )
    text.append(f"We used {_listed(f'{name} {version}' for name, version in versions.items())}.")
    return list(filter(None, text))


def _rows(evaluation: Evaluation) -> str:
    return f"{evaluation.cases.unit}s" if evaluation.data else "rows of precomputed features"


def _classes(names: list[str]) -> str:
    return _listed(map(in_a_sentence, names), "or")


def _design(evaluation: Evaluation) -> list[str]:
    """Who was tested, and how. In the findings, this sentence follows one about the model."""
    return [text.replace("It was", "The model was", 1) for text in _said(evaluation, {"design"})]


def _said(evaluation: Evaluation, codes: set[str]) -> list[str]:
    """The texts of its messages that have one of these codes."""
    return [message.text for message in evaluation.messages if message.code in codes]


def _sites(evaluation: Evaluation) -> Iterator[str]:
    if evaluation.cases.site:
        yield f"Sites were those of the column “{evaluation.cases.site}”."
    if evaluation.headline["within_site"]:
        yield (
            "The AUC within sites is taken over the pairs of test rows that come from one site. "
            "All other figures pool the sites."
        )


def _statistics(evaluation: Evaluation, groups: str) -> Iterator[str]:
    """What the figures are, and the methods that gave their intervals."""
    if positive := evaluation.question.positive:
        yield f"Sensitivity and specificity are those of {in_a_sentence(positive)}."
    elif evaluation.has_overall_sensitivity:
        yield "Sensitivity, specificity and AUC are means of each class against the rest."
    if evaluation.against:
        names = _listed(f"“{name}”" for name in evaluation.against)
        yield f"We compared the model with {names}, as given, on the rows that had a value."
    levels = filter(None, [evaluation.headline, evaluation.headline["per_group"]])
    used = {method for figures in levels for method in figures["methods"].values()}
    standard = [text.format(groups) for name, text in _INTERVALS.items() if name in used]
    if standard:
        yield f"The 95% intervals are {'; '.join(standard)}."
    leads = [*evaluation.differences, *evaluation.leads.values()]
    leads += [entry["difference"] for entry in evaluation.against.values()]
    if named := sorted({lead["methods"]["auc"] for lead in leads} & set(_LEADS)):
        tests = _listed((_LEADS[name] for name in named), "or")
        yield f"Paired differences in AUC were tested by {tests}."
    folded = any(split.fold or split.repeat for split in evaluation.plan.splits)
    yield (
        (
            f"Other intervals, and any with under 30 {groups} in a class,"
            if standard
            else "The 95% intervals"
        )
        + f" come from {evaluation.settings['resamples']:,} Bayesian bootstrap resamples of "
        f"whole {groups} within classes, with one misclassified {groups[:-1]} added for each "
        "lower bound and one correctly classified for each upper bound"
        + (", and were widened for the variance of training." if folded else ".")
    )
    if evaluation.with_probabilities:
        yield (
            "The calibration slope is that of a logistic regression on the stated log odds, and "
            "the intercept was fitted with that slope held at 1. The slope, the intercept, the "
            "Brier score and the net benefit have cluster-robust Wald intervals."
        )


def _inputs(evaluation: Evaluation) -> list[str]:
    """The window, what the readers assumed, and the columns that were used."""
    text, settings = [], evaluation.settings
    if diameters := settings.get("diameters"):
        text.append(f"Diameters came from {_listed(_DIAMETERS[name] for name in diameters)}.")
    elif window := settings.get("window"):
        centre, width = window
        text.append(f"Any DICOM or NIfTI file was windowed at {centre:g} HU, {width:g} HU wide.")
    text += _said(evaluation, _ASSUMPTIONS)
    text += [words for code, words in _REWORDED.items() if _said(evaluation, {code})]
    if stored := settings.get("stored_blocks"):
        blocks = _listed(f"“{name}” ({counted(n, 'feature')})" for name, n in stored.items())
        text.append(f"The features were those of {blocks}.")
        made = settings.get("features", {})
        files = made.get("files", {"": made}).values()
        if extractors := [e for file in files for e in file.get("extractors", {}).values()]:
            text.append(f"They had been extracted by {_listed(map(_phrase, extractors))}.")
    if excluded := settings.get("features", {}).get("excluded"):
        text.append(f"Kept out of the features: {_listed(f'“{name}”' for name in excluded)}.")
    if keys := settings.get("keys"):
        text.append(f"Tables were joined by {_listed(keys)}.")
    if clinical := settings["clinical"]:
        text.append(f"The clinical columns were {_listed(f'“{name}”' for name in clinical)}.")
    return text


def _primary(evaluation: Evaluation) -> list[str]:
    """Which of several models is the headline."""
    name = evaluation.headline["model"]
    if not evaluation.grid:
        is_one_of_several = len(evaluation.settings.get("estimators", ())) > 1
        return [f"The primary model was “{name}”."] if is_one_of_several else []
    selector, _, kernel = name.rpartition("/")
    parts = f"the {kernel.replace('_gaussian', ' Gaussian')} kernel"
    if not evaluation.kept_everything:
        parts = f"{_phrase(evaluation.settings['sweep']['selectors'][selector])} and {parts}"
    return [f"The primary model, which was fixed before the run, had {parts}."]


def _tuned(settings: dict[str, Any]) -> str:
    tried = settings["nested_grid"]
    parts = [f"{n} = {_listed((f'{v:g}' for v in tried[n]), 'or')}" for n in tried if tried[n]]
    return f", with {' and '.join(parts)}," if parts else ""


def _models(settings: dict[str, Any], kept_everything: bool) -> list[str]:
    """Every model of an evaluation: a sweep's, or the user's own."""
    sweep = settings.get("sweep")
    if not sweep:
        text, estimators = [], settings["estimators"]
        for place, (name, record) in enumerate(estimators.items()):
            subject = f"The estimator “{name}”"
            if place == 0:
                text += _estimator(subject, record, _FOLD_ROWS, kept_everything)
            else:
                text.append(f"{subject} was {_phrase(record)}.")
        return text

    selectors = [] if kept_everything else list(sweep["selectors"].values())
    text = _features(sweep["preprocessing"], sweep["blocks"], selectors, _FOLD_ROWS)
    text.append(_svms(sweep["classifier"], list(next(iter(sweep["grid"].values())))))
    baselines = sweep["baselines"].values()
    if baselines:
        text.append(f"Baselines on all features were {'; and '.join(map(_phrase, baselines))}.")
    return text


def _estimator(subject: str, record: Any, rows: str, kept_everything: bool = False) -> list[str]:
    """One estimator: step by step if it has the form of the default model, and else in one line.

    ``rows`` names the rows that it was fitted on.
    """
    match record:
        case {"steps": [*before, [_, {"transformer_list": branches}], [_, classifier]]}:
            is_default = all(_is_default_block(branch) for _, branch in branches)
        case _:
            is_default = False
    if not is_default:
        return [f"{subject} was {_phrase(record)}."]

    blocks = {name: dict(branch["steps"]) for name, branch in branches}
    by_block = {name: block.pop("select") for name, block in blocks.items() if "select" in block}
    selectors = list(by_block.values())
    if kept_everything:
        selectors = []
    elif len(set(map(_phrase, selectors))) > 1:
        selectors = [by_block]
    text = _features([step for _, step in before], blocks, selectors[:1], rows)
    if classifier["class"] == "KernelSVM":
        return [*text, _svms(classifier, [classifier["kernel"]])]
    return [*text, f"The classifier was {_phrase(classifier)}."]


def _is_default_block(branch: Any) -> bool:
    """Whether it extracts first, and follows any selector with a `BlockScaler` at most."""
    if not isinstance(branch, dict) or "steps" not in branch:
        return False
    steps = dict(branch["steps"])
    if not all(isinstance(step, dict) for step in steps.values()):
        return False
    names = list(steps)
    if names[-1] == "scale" and steps["scale"]["class"] == "BlockScaler":
        names.pop()
    return names[:1] == ["extract"] and "select" not in names[:-1] and "scale" not in names


def _features(
    preprocessing: list[Any], blocks: dict[str, Any], selectors: list[Any], rows: str
) -> list[str]:
    """All that comes before the classifier. Each of ``blocks`` has its steps by name."""
    text = _extraction(preprocessing, blocks, rows)
    steps = {name: step for block in blocks.values() for name, step in block.items()}
    between = [step for name, step in steps.items() if name not in ("extract", "scale")]
    each = "each block of features"
    if any(_is_clinical(block["extract"]) for block in blocks.values()):
        each += " but the clinical one"

    if between:
        text.append(f"On {rows}, {each} went through {_listed(map(_phrase, between))}.")
    if selectors:
        text.append(f"On {rows}, we applied {_listed(map(_phrase, selectors), 'or')} to {each}.")
    else:
        text.append("No feature was dropped by a selector.")
    if "scale" in steps and len(blocks) > 1:
        text.append(
            "The features were standardised, and the blocks were scaled to the same total variance "
            "and joined."
        )
    elif "scale" in steps:
        text.append("The features were standardised, and scaled to a total variance of 1.")
    elif len(blocks) > 1:
        text.append("The blocks were joined.")
    return text


def _extraction(preprocessing: list[Any], blocks: dict[str, Any], rows: str) -> list[str]:
    """How the model comes by its blocks of features, and fills in what they lack."""
    extractors, table_steps, has_clinical = [], set[str](), False
    for block in blocks.values():
        match block["extract"]:
            case {"steps": [[_, {"class": "ColumnPicker", "columns": "image"}], *steps]}:
                *preprocessing, extractor = (step for _, step in steps)
                extractors.append(extractor)
            case {"steps": [[_, {"class": "ColumnPicker"}], *steps]} if _prepare_a_table(steps):
                table_steps.update(step["class"] for _, step in steps)
            case {"class": "ClinicalEncoder"}:
                has_clinical = True
            case extractor:
                extractors.append(extractor)

    text, fitted = [], []
    preprocessing = [step for step in preprocessing if isinstance(step, dict)]
    if _only_measure(extractors):
        # A crop is for networks, so all that is left of the cropper is its centring.
        croppers = [step for step in preprocessing if step["class"] == "LesionCropper"]
        preprocessing = [step for step in preprocessing if step not in croppers]
        if any(cropper["centre"] or cropper["outline"] for cropper in croppers):
            text.append("A lesion without a mask was outlined automatically.")
    if preprocessing:
        text.append(f"Preprocessing was {', then '.join(map(_phrase, preprocessing))}.")
    if extractors:
        text.append(f"Features came from {_listed(map(_phrase, extractors))}.")
    if "SimpleImputer" in table_steps or has_clinical:
        fitted.append("any missing number was imputed by its median")
    if has_clinical:
        fitted.append("text was imputed by its commonest category, then one-hot encoded")
    if "NormalScores" in table_steps:
        fitted.append("the table's features were replaced by the normal scores of their ranks")
    if fitted:
        text.append(f"Using {rows} alone, {'; '.join(fitted)}.")
    return text


def _only_measure(extractors: list[Any]) -> bool:
    return all(isinstance(each, dict) and each.get("class") in _MEASURES for each in extractors)


def _prepare_a_table(steps: list[Any]) -> bool:
    """Whether these are only the steps that the default model gives to a table's columns."""
    records = [step if isinstance(step, dict) else {} for _, step in steps]
    return all(
        step.get("class") == "NormalScores" or step.get("strategy") == "median" for step in records
    )


def _is_clinical(extractor: Any) -> bool:
    return isinstance(extractor, dict) and extractor.get("class") == "ClinicalEncoder"


def _svms(svm: dict[str, Any], kernels: list[str]) -> str:
    """The SVM, under one kernel or under each of several."""
    names = _listed((kernel.replace("_gaussian", " Gaussian") for kernel in kernels), "or")
    subject = "classifier was a one-against-one SVM"
    if len(kernels) > 1:
        subject = "classifiers were one-against-one SVMs"
    features = " on standardised features" if svm["standardise"] else ""
    return f"The {subject}{features} ({_penalty(svm)}), with a {names} kernel."


def _augmentation(augmenter: Any, subject: str) -> list[str]:
    """Any copies of the training rows. ``subject`` names those rows, with their verb."""
    if not augmenter:
        return []
    record = augmenter if isinstance(augmenter, dict) else {}
    if record.get("class") == "StretchedCopies":
        return [
            "Each training lesion, and no test lesion, was also used with its grey levels "
            "stretched from black to white."
        ]
    if record.get("class") == "HardCopies":  # Those of the shipped model.
        return [
            "Each training lesion was also used with its grey levels stretched and with added "
            "noise, and some were used with added calcium."
        ]
    count = record.get("n_per_class")
    target = f" to {count:,} slices a class" if count else ""
    return [f"{subject} augmented{target}."]


def _phrase(part: Any) -> str:
    """An estimator, as the settings record it, in words."""
    match part:
        case {"class": "Pipeline", "steps": steps}:
            return ", then ".join(_phrase(step) for _, step in steps if isinstance(step, dict))
        case {"class": "FeatureUnion" | "SizedUnion", "transformer_list": branches}:
            return "the union of " + _listed(f"[{_phrase(branch)}]" for _, branch in branches)
        case {"class": "LungSegmenter", "roi": roi, "method": method, "size": size}:
            found = f" ({method.replace('_', '-')} method, or a mask where one was given)"
            resized = f" at {size}×{size} pixels" if size else ""
            return _REGIONS[roi] + ("" if roi == "none" else found) + resized
        case {"class": "LesionCropper", "window": [centre, width], "pixels": pixels}:
            return (
                f"cropping, for the networks, {part['size_mm']:g} mm about each lesion, or more "
                "for a large one, at "
                f"{pixels}×{pixels} pixels and {centre - width / 2:g} to {centre + width / 2:g} HU "
                f"(in a volume, the {_listed(part['planes'])} planes)"
                + ("; a lesion without a mask was centred on an automatic outline" * part["centre"])
                + (", which served as its mask" * part["outline"])
            )
        case {"class": kind, "layer": "lesion"} if kind in _AT_LESIONS:
            weights = part["weights"] or _PUBLISHED[kind]["weights"]
            return (
                f"{kind.removesuffix('Extractor')} (weights “{weights}”; {_AT_LESIONS[kind]}, "
                "pooled under a Gaussian at the lesion's centre)"
            )
        case {"class": "HubExtractor"}:
            return _steps.hub_phrase(part)
        case {"class": "FunctionExtractor", "name": name, "version": version}:
            return f"our own function “{name}” (version {version})"
        case {"class": "SizeExtractor"}:
            return "the logarithm of the diameter"
        case {"class": "DensityExtractor"}:
            return "measures of size and density, from the sum of densities in the outline"
        case {"class": "ProfileExtractor"}:
            return "a radial profile of density on 64 axial rays"
        case {"class": "RadiomicsExtractor"}:
            return _steps.radiomics_phrase(part)
        case {"class": "RobustFeatures", "extractor": extractor}:
            return _steps.robust_phrase(part, _phrase(extractor))
        case {"class": "CorrelationPruner"}:
            return _steps.pruner_phrase(part)
        case {"class": "ComBat"}:
            return _steps.combat_phrase(part)
        case {"class": "Enhancer", "negative": negative, "adaptive_threshold": threshold}:
            used = {"a negative": negative, "an adaptive threshold": threshold}
            return _listed(name for name in used if used[name]) or "no enhancement"
        case {"class": "ShannonEntropySelector" | "FuzzyEntropySelector" as kind, "rule": rule}:
            score = (
                f"fuzzy {part['method']}"
                if "method" in part
                else kind.removesuffix("EntropySelector")
            )
            return f"{score} entropy selection of {_RULES[rule].format(**part)}"
        case {"class": "KernelSVM", "kernel": kernel}:
            return f"a {kernel.replace('_gaussian', ' Gaussian')} SVM ({_penalty(part)})"
        case {"class": "NoduleExtractor", "threshold": level, "vessel_filter": vessels}:
            where = " inside the lungs" if part["within"] == "lungs" else ""
            kept = f"keeping grey levels of {level:g} and above{where}"
            return f"{kept} (vessel filter: {vessels or 'none'})"
        case {"class": "Denoiser", "radius": radius}:
            return f"a median filter of radius {radius}"
        case {"class": "NetworkClassifier", "extractor": extractor}:
            return f"a classifier on {_phrase(extractor)}"
        case {"class": "ColumnPicker"}:
            return "a choice of columns by name"
        case {"class": "SimpleImputer", "strategy": "median" | "mean" as strategy}:
            return f"imputation by the {strategy}"
        case {"class": "NormalScores"}:
            return "replacement by the normal scores of the ranks"
        case {"class": "ClinicalEncoder"}:
            return "imputation, one-hot encoding and scaling of the clinical columns"
        case {"class": "BlockScaler"}:
            return "scaling to a total variance of 1"
        case {"class": "StandardScaler", "with_mean": True, "with_std": True}:
            return "standardisation"
        case {"class": "LogisticRegression"}:
            return f"logistic regression ({_penalty(part)})"
        case {"class": "RandomForestClassifier", "n_estimators": trees}:
            weighted = ", class-weighted" if part["class_weight"] else ""
            return f"a random forest ({trees} trees{weighted})"
        case {"class": kind}:
            part = _PUBLISHED.get(kind, {}) | {k: v for k, v in part.items() if v is not None}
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


def _penalty(part: dict[str, Any]) -> str:
    # From scikit-learn 1.10, logistic regression has alpha, and its C is "deprecated".
    name = "alpha" if isinstance(part.get("C", ""), str) else "C"
    return f"{name} = {part[name]:g}" + (", class-weighted" if part["class_weight"] else "")


def _listed(items: Iterable[str], last: str = "and") -> str:
    words = list(items)
    return f" {last} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
