"""A tree or manifest to a dataset."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np
import pandas as pd

from featurekit.datasets._dataset import Dataset
from featurekit.datasets._slices import as_images


def load_images(source: str | os.PathLike[str]) -> Dataset:
    """Load a class-per-folder tree or a ``path,label,group`` CSV."""
    source = Path(source)
    if source.is_dir():
        files = sorted(path for path in source.glob("*/*") if path.is_file())
        labels, groups = np.array([path.parent.name for path in files]), None
    else:
        table = pd.read_csv(source, dtype=str, keep_default_na=False)
        files = [source.parent / path for path in table["path"]]
        labels = np.array(table["label"], str)
        groups = np.array(table["group"], str) if "group" in table else None
    return Dataset(
        as_images(files),
        labels,
        groups,
        np.array(files, str),
        np.zeros(len(files), int),
        group_source=None if groups is None else "manifest",
    )
