"""One step of a model, in the words of the methods paragraph."""

from collections.abc import Iterable
from typing import Any

from featurekit._core.text import as_list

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
_DETAILS = {
    "layer": "layer “{}”",
    "weights": "weights “{}”",
    "input_size": "input {0}×{0} pixels",
    "size": "input {0}×{0} pixels",
    "epochs": "epochs: up to {}",
    "learning_rate": "learning rate {}",
}
_FILTERS = {
    "log": "Laplacians of Gaussian at 1.5 and 2.5 mm",
    "sampled_log": "Laplacians of Gaussian at 1.5 and 2.5 mm, by plain samples of the kernel",
    "wavelet": "two undecimated levels of Daubechies 3 wavelets, averaged over turns",
}


def phrase(part: Any) -> str:
    """An estimator, as the settings record it, in words."""
    match part:
        case {"class": "Pipeline", "steps": steps}:
            return ", then ".join(phrase(step) for _, step in steps if isinstance(step, dict))
        case {"class": "FeatureUnion" | "SizedUnion", "transformer_list": branches}:
            return "the union of " + listed(f"[{phrase(branch)}]" for _, branch in branches)
        case {"class": "LungSegmenter", "roi": roi, "method": method, "size": size}:
            found = f" ({method.replace('_', '-')} method, or a mask where one was given)"
            resized = f" at {size}×{size} pixels" if size else ""
            return _REGIONS[roi] + ("" if roi == "none" else found) + resized
        case {"class": "LesionCropper", "window": [centre, width], "pixels": pixels}:
            return (
                f"cropping, for the networks, {part['size_mm']:g} mm about each lesion, or more "
                "for a large one, at "
                f"{pixels}×{pixels} pixels and {centre - width / 2:g} to {centre + width / 2:g} HU "
                f"(in a volume, the {listed(part['planes'])} planes)"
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
            return _hub_phrase(part)
        case {"class": "FunctionExtractor", "name": name, "version": version}:
            return f"our own function “{name}” (version {version})"
        case {"class": "SizeExtractor"}:
            return "the logarithm of the diameter"
        case {"class": "DensityExtractor"}:
            return "measures of size and density, from the sum of densities in the outline"
        case {"class": "ProfileExtractor"}:
            return "a radial profile of density on 64 axial rays"
        case {"class": "RadiomicsExtractor"}:
            return _radiomics_phrase(part)
        case {"class": "RobustFeatures", "extractor": extractor}:
            return _robust_phrase(part, phrase(extractor))
        case {"class": "CorrelationPruner"}:
            return _pruner_phrase(part)
        case {"class": "ComBat"}:
            return _combat_phrase(part)
        case {"class": "Enhancer", "negative": negative, "adaptive_threshold": threshold}:
            used = {"a negative": negative, "an adaptive threshold": threshold}
            return listed(name for name in used if used[name]) or "no enhancement"
        case {"class": "ShannonEntropySelector" | "FuzzyEntropySelector" as kind, "rule": rule}:
            score = (
                f"fuzzy {part['method']}"
                if "method" in part
                else kind.removesuffix("EntropySelector")
            )
            return f"{score} entropy selection of {_RULES[rule].format(**part)}"
        case {"class": "KernelSVM", "kernel": kernel}:
            return f"a {kernel.replace('_gaussian', ' Gaussian')} SVM ({penalty(part)})"
        case {"class": "NoduleExtractor", "threshold": level, "vessel_filter": vessels}:
            where = " inside the lungs" if part["within"] == "lungs" else ""
            kept = f"keeping grey levels of {level:g} and above{where}"
            return f"{kept} (vessel filter: {vessels or 'none'})"
        case {"class": "Denoiser", "radius": radius}:
            return f"a median filter of radius {radius}"
        case {"class": "NetworkClassifier", "extractor": extractor}:
            return f"a classifier on {phrase(extractor)}"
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
            return f"logistic regression ({penalty(part)})"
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
            return name + (f" with {listed(map(phrase, inner))}" if inner else "")
        case dict():
            return listed(f"{phrase(selector)} ({block})" for block, selector in part.items())
    return str(part)


def penalty(part: dict[str, Any]) -> str:
    """How a classifier is regularised, and whether it weighs the classes."""
    # From scikit-learn 1.10, logistic regression has alpha, and its C is "deprecated".
    name = "alpha" if isinstance(part.get("C", ""), str) else "C"
    return f"{name} = {part[name]:g}" + (", class-weighted" if part["class_weight"] else "")


def listed(items: Iterable[str], last: str = "and") -> str:
    """As in ``a, b and c``."""
    words = list(items)
    return f" {last} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _radiomics_phrase(part: dict[str, Any]) -> str:
    voxel, n_bins = part["voxel_mm"], part.get("n_bins")
    details = [
        f"{voxel} mm voxels" if voxel else "the scanner's voxels",
        f"{n_bins} bins" if n_bins else f"bins of {part['bin_width']} HU",
        f"keeping {part['hu_range']} HU",
    ]
    if voxel and part.get("interpolation") == "cubic":
        details[0] += " by cubic splines"
    if (families := part.get("families", "basic")) != "basic":
        details.insert(0, f"families: {', '.join(_names(families))}")
    text = ", ".join(details)
    if filters := _names(part.get("filters") or ()):
        text += f"; also on {' and '.join(map(_FILTERS.__getitem__, filters))}"
        text += f", in {n_bins or 32} bins"
    return f"IBSI radiomics ({text})"


def _robust_phrase(part: dict[str, Any], extractor: str) -> str:
    return (
        f"{extractor} (less the features with an ICC(2,1) under {part['min_icc']:g} between the "
        "training lesions and four perturbed copies of each)"
    )


def _pruner_phrase(part: dict[str, Any]) -> str:
    return (
        "pruning to the best by Shannon entropy of features with a Spearman correlation beyond "
        f"{part['threshold']:g}"
    )


def _combat_phrase(part: dict[str, Any]) -> str:
    details = ["parametric, fitted on the training rows without their labels"]
    if covariates := _names(part["covariates"]):
        details.append(f"protecting {', '.join(covariates)}")
    if part["adapt"]:
        details.append("the effect of any new site was estimated from its unlabelled test rows")
    return f"ComBat harmonisation of the sites ({'; '.join(details)})"


def _names(value: Any) -> list[str]:
    return [value] if isinstance(value, str) else list(value)


def _hub_phrase(part: dict[str, Any]) -> str:
    """A model of timm or transformers, and what was read of it."""
    layers = part.get("modules", part["layers"])
    named = "layers " + ", ".join(f"“{name}”" for name in as_list(layers or ()))
    at_centre = "pooled under a Gaussian at the lesion's centre, over two mirror images"
    if not layers:
        details = ["its pooled output, of the axial picture"]
    elif part["pooling"] == "mean":
        details = [f"{named}, averaged over the axial picture"]
    elif part["pooling"] == "centre" or part["layers"] == "lesion":
        details = [f"{named}, {at_centre}"]
    else:
        details = [f"{named}; a slice's were averaged, and a lesion's {at_centre}"]
    if "input" in part or part["size"]:
        details.append("input {}×{} pixels".format(*part.get("input", [part["size"]] * 2)))
    if part["revision"]:
        details.append(f"revision {part['revision']}")
    return f"the frozen model “{part['model']}” ({'; '.join(details)})"
