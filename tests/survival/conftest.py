import numpy as np
import pandas as pd
import pytest


def simulate(n=120, seed=0, of_size=0.0, of_texture=1.2, n_noise=6):
    """A table of patients whose hazard follows their tumour's size and its texture."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(n, n_noise))).add_prefix("noise_")
    frame.insert(0, "patient", [f"P{seed}x{number:03}" for number in range(n)])
    size, frame["texture"] = rng.normal(size=(2, n))
    frame["diameter_mm"] = 20 * np.exp(size / 2)
    frame["age"], frame["stage"] = rng.integers(45, 85, n), rng.choice(["I", "II", "III"], n)
    events = rng.exponential(600 / np.exp(of_size * size + of_texture * frame["texture"]))
    ends = rng.uniform(200, 2000, n)
    frame["days"], frame["died"] = np.ceil(np.minimum(events, ends)), (events <= ends).astype(int)
    return frame


@pytest.fixture(scope="session")
def cohort():
    return simulate
