"""Radiomics and the steps that follow it, in the words of the methods paragraph."""

from typing import Any

from featurekit._core.text import as_list

_FILTERS = {
    "log": "Laplacians of Gaussian at 1.5 and 2.5 mm",
    "sampled_log": "Laplacians of Gaussian at 1.5 and 2.5 mm, by plain samples of the kernel",
    "wavelet": "two undecimated levels of Daubechies 3 wavelets, averaged over turns",
}


def radiomics_phrase(part: dict[str, Any]) -> str:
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


def robust_phrase(part: dict[str, Any], extractor: str) -> str:
    return (
        f"{extractor} (less the features with an ICC(2,1) under {part['min_icc']:g} between the "
        "training lesions and four perturbed copies of each)"
    )


def pruner_phrase(part: dict[str, Any]) -> str:
    return (
        "pruning to the best by Shannon entropy of features with a Spearman correlation beyond "
        f"{part['threshold']:g}"
    )


def combat_phrase(part: dict[str, Any]) -> str:
    details = ["parametric, fitted on the training rows without their labels"]
    if covariates := _names(part["covariates"]):
        details.append(f"protecting {', '.join(covariates)}")
    if part["adapt"]:
        details.append("the effect of any new site was estimated from its unlabelled test rows")
    return f"ComBat harmonisation of the sites ({'; '.join(details)})"


def _names(value: Any) -> list[str]:
    return [value] if isinstance(value, str) else list(value)


def hub_phrase(part: dict[str, Any]) -> str:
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
