"""IBSI's intensity statistics, and two features of the histogram."""

import numpy as np


def entropy(shares: np.ndarray) -> float:
    """In bits."""
    shares = shares[shares > 0]
    return float(-shares @ np.log2(shares))


def intensity_features(values: np.ndarray, levels: np.ndarray) -> dict[str, float]:
    """``values`` are the voxels' Hounsfield units, and ``levels`` their bins."""
    low, p10, p25, median, p75, p90, high = np.percentile(values, (0, 10, 25, 50, 75, 90, 100))
    centred = values - values.mean()
    variance = np.mean(centred**2)
    scores = centred / np.sqrt(variance) if high > low else None
    middle = values[(values >= p10) & (values <= p90)]  # Of two values, neither.
    shares = np.bincount(levels) / len(levels)
    return {
        "stat_mean": values.mean(),
        "stat_var": variance,
        "stat_skew": 0 if scores is None else np.mean(scores**3),
        "stat_kurt": 0 if scores is None else np.mean(scores**4) - 3,
        "stat_median": median,
        "stat_min": low,
        "stat_p10": p10,
        "stat_p90": p90,
        "stat_max": high,
        "stat_iqr": p75 - p25,
        "stat_range": high - low,
        "stat_mad": np.abs(centred).mean(),
        "stat_rmad": np.abs(middle - middle.mean()).mean() if middle.size else 0,
        "stat_medad": np.abs(values - median).mean(),
        "stat_energy": np.sum(values**2),
        "stat_rms": np.sqrt(np.mean(values**2)),
        "ih_entropy": entropy(shares),
        "ih_uniformity": np.sum(shares**2),
    }
