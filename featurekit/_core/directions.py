"""Evenly spread directions, as unit vectors (z, y, x). The second half are opposite the first."""

import numpy as np


def on_sphere(count: int) -> np.ndarray:
    """A Fibonacci spiral over one hemisphere, and its mirror image through the centre."""
    heights = (np.arange(count // 2) + 0.5) / (count // 2)
    angles, radii = np.arange(count // 2) * np.pi * (3 - np.sqrt(5)), np.sqrt(1 - heights**2)
    half = np.column_stack([heights, radii * np.sin(angles), radii * np.cos(angles)])
    return np.vstack([half, -half])


def on_circle(count: int) -> np.ndarray:
    """In the axial plane."""
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    return np.column_stack([np.zeros(count), np.sin(angles), np.cos(angles)])
