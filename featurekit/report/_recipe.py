"""A whole model, from its preprocessing to its classifier, in the sentences of the methods."""

from typing import Any

from featurekit.report._steps import listed, penalty, phrase

# The rows that a model's steps learnt from: in an evaluation, and in a validation.
_FOLD_ROWS = "each fold's training rows"
TRAINING_DATA = "the training data"
_MEASURES = {"DensityExtractor", "ProfileExtractor", "RadiomicsExtractor", "SizeExtractor"}


def model_sentences(settings: dict[str, Any], kept_everything: bool) -> list[str]:
    """Every model of an evaluation: a sweep's, or the user's own."""
    sweep = settings.get("sweep")
    if not sweep:
        text, estimators = [], settings["estimators"]
        for place, (name, record) in enumerate(estimators.items()):
            subject = f"The estimator “{name}”"
            if place == 0:
                text += estimator_sentences(subject, record, _FOLD_ROWS, kept_everything)
            else:
                text.append(f"{subject} was {phrase(record)}.")
        return text

    selectors = [] if kept_everything else list(sweep["selectors"].values())
    text = _features(sweep["preprocessing"], sweep["blocks"], selectors, _FOLD_ROWS)
    text.append(_svms(sweep["classifier"], list(next(iter(sweep["grid"].values())))))
    baselines = sweep["baselines"].values()
    if baselines:
        text.append(f"Baselines on all features were {'; and '.join(map(phrase, baselines))}.")
    return text


def estimator_sentences(
    subject: str, record: Any, rows: str, kept_everything: bool = False
) -> list[str]:
    """One estimator: step by step if it has the form of the default model, and else in one line.

    ``rows`` names the rows that it was fitted on.
    """
    match record:
        case {"steps": [*before, [_, {"transformer_list": branches}], [_, classifier]]}:
            is_default = all(_is_default_block(branch) for _, branch in branches)
        case _:
            is_default = False
    if not is_default:
        return [f"{subject} was {phrase(record)}."]

    blocks = {name: dict(branch["steps"]) for name, branch in branches}
    by_block = {name: block.pop("select") for name, block in blocks.items() if "select" in block}
    selectors = list(by_block.values())
    if kept_everything:
        selectors = []
    elif len(set(map(phrase, selectors))) > 1:
        selectors = [by_block]
    text = _features([step for _, step in before], blocks, selectors[:1], rows)
    if classifier["class"] == "KernelSVM":
        return [*text, _svms(classifier, [classifier["kernel"]])]
    return [*text, f"The classifier was {phrase(classifier)}."]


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
        text.append(f"On {rows}, {each} went through {listed(map(phrase, between))}.")
    if selectors:
        text.append(f"On {rows}, we applied {listed(map(phrase, selectors), 'or')} to {each}.")
    else:
        text.append("All features were kept.")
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
        text.append(f"Preprocessing was {', then '.join(map(phrase, preprocessing))}.")
    if extractors:
        text.append(f"Features came from {listed(map(phrase, extractors))}.")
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
    names = listed((kernel.replace("_gaussian", " Gaussian") for kernel in kernels), "or")
    subject = "classifiers were SVMs" if len(kernels) > 1 else "classifier was an SVM"
    features = " on standardised features" if svm["standardise"] else ""
    return f"The {subject}{features} ({penalty(svm)}), with a {names} kernel."


def multiclass_sentences(records: Any, n_classes: int) -> list[str]:
    """How any SVM among the recorded estimators tells over two classes apart."""
    if n_classes > 2 and _holds_an_svm(records):
        return ["An SVM had one machine for each pair of classes (one-against-one)."]
    return []


def _holds_an_svm(record: Any) -> bool:
    if isinstance(record, dict):
        return record.get("class") == "KernelSVM" or _holds_an_svm(list(record.values()))
    return isinstance(record, list) and any(map(_holds_an_svm, record))


def augmentation_sentences(augmenter: Any, subject: str) -> list[str]:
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
