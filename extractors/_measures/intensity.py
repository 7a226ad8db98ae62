"""IBSI's intensity statistics, intensity histogram and intensity-volume histogram."""

import numpy as np

from featurekit.extractors._measures.matrices import entropy
from featurekit.extractors._measures.region import Region, equal_bins

_QUANTILES = np.array([0, 10, 25, 50, 75, 90, 100]) / 100
_FILTERED_STEPS = 1000


def statistics(values: np.ndarray) -> dict[str, float]:
    """A ratio whose divisor is 0 is 0."""
    values, n = np.sort(values).astype(float, copy=False), len(values)
    quantiles = np.interp(_QUANTILES * (n - 1), np.arange(n), values).tolist()
    low, p10, p25, median, p75, p90, high = quantiles
    mean, energy = values.sum() / n, values @ values
    centred = values - mean
    squares = centred * centred
    variance = squares.sum() / n
    middle = values[values.searchsorted(p10) : values.searchsorted(p90, "right")]
    return {
        "mean": mean,
        "var": variance,
        "skew": squares @ centred / n / variance**1.5 if high > low else 0,
        "kurt": squares @ squares / n / variance**2 - 3 if high > low else 0,
        "median": median,
        "min": low,
        "p10": p10,
        "p90": p90,
        "max": high,
        "iqr": p75 - p25,
        "range": high - low,
        "mad": np.abs(centred).sum() / n,
        # Of two values, neither lies between the percentiles.
        "rmad": np.abs(middle - middle.mean()).sum() / len(middle) if len(middle) else 0,
        "medad": np.abs(values - median).sum() / n,
        "cov": variance**0.5 / mean if abs(mean) > 1e-9 else 0,
        "qcod": (p75 - p25) / (p75 + p25) if abs(p75 + p25) > 1e-9 else 0,
        "energy": energy,
        "rms": (energy / n) ** 0.5,
    }


def intensity_features(region: Region) -> dict[str, float]:
    return {f"stat_{tag}": value for tag, value in statistics(region.inside).items()}


def histogram_features(region: Region) -> dict[str, float]:
    """The same of the grey levels. Of several modes, the one nearest the mean is taken."""
    features, counts = statistics(region.bins), np.bincount(region.bins)[1:]
    del features["energy"], features["rms"]
    shares, modes = counts / len(region.bins), np.flatnonzero(counts == counts.max()) + 1
    slopes = np.asarray(np.gradient(counts) if len(counts) > 1 else [0.0])
    features |= {
        "mode": modes[np.abs(modes - features["mean"]).argmin()],
        "entropy": float(entropy(shares)),
        "uniformity": float(shares @ shares),
        "max_grad": slopes.max(),
        "max_grad_g": int(slopes.argmax()) + 1,
        "min_grad": slopes.min(),
        "min_grad_g": int(slopes.argmin()) + 1,
    }
    return {f"ih_{tag}": value for tag, value in features.items()}


def volume_histogram_features(region: Region) -> dict[str, float]:
    """The share of the voxels that reach each intensity, from one end of the range to the other."""
    if region.hu_range is None:
        steps, scale = (
            equal_bins(region.inside, _FILTERED_STEPS) - 1,
            np.arange(_FILTERED_STEPS) + 1.0,
        )
    else:
        low, high = region.hu_range
        if region.n_bins is None and (width := region.bin_width / 10) > 1:
            scale = low + width * (np.arange(np.ceil((high - low) / width)) + 0.5)
        else:
            width, scale = 1, np.arange(low, high + 1.0)
        steps = np.minimum((region.inside - low) // width, len(scale) - 1).astype(int)
    reach = np.bincount(steps, minlength=len(scale))[::-1].cumsum()[::-1] / len(steps)
    last = len(scale) - 1
    v10, v90 = (reach[-(-last * percent // 100)] for percent in (10, 90))
    i10, i90 = (scale[min(int(np.count_nonzero(reach > share)), last)] for share in (0.1, 0.9))
    return {
        "ivh_v10": v10,
        "ivh_v90": v90,
        "ivh_i10": i10,
        "ivh_i90": i90,
        "ivh_diff_v10_v90": v10 - v90,
        "ivh_diff_i10_i90": i10 - i90,
    }
