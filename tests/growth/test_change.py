"""The error bar, the status and the doubling time."""

import numpy as np
import pytest

from featurekit.growth import Change, volume_error


@pytest.mark.parametrize(
    ("ratio", "error", "status"),
    [
        (1.26, 0.05, "grown"),
        (1.24, 0.01, "stable"),
        (0.74, 0.05, "shrunk"),
        (0.76, 0.05, "stable"),
        (1.0, 0.12, "uncertain"),
        (1.4, 0.2, "uncertain"),
        (1.5, 0.2, "grown"),
        (0.7, 0.2, "uncertain"),
    ],
)
def test_a_change_must_pass_both_the_error_and_a_quarter(ratio, error, status):
    assert Change(ratio, error, 365).status == status


def test_the_intervals_hold_the_truth_nineteen_times_in_twenty():
    ratios = 2 * np.exp(np.random.default_rng(0).normal(0, 0.08, 4000))
    changes = [Change(ratio, 0.08, 200) for ratio in ratios]
    _, low, high = np.transpose([change.relative() for change in changes])
    _, shortest, longest = np.transpose([change.doubling_days() for change in changes])
    assert np.mean((low < 1) & (high > 1)) == pytest.approx(0.95, abs=0.01)
    assert np.mean((shortest < 200) & (longest > 200)) == pytest.approx(0.95, abs=0.01)


def test_a_doubling_time_needs_sure_growth_and_some_days():
    assert Change(8, 0.05, 300).doubling_days()[0] == pytest.approx(100)
    for change in (Change(1.05, 0.05, 300), Change(0.5, 0.05, 300), Change(2, 0.05, 0)):
        assert np.isnan(change.doubling_days()).all()


def test_whatever_makes_a_nodule_harder_widens_its_error():
    plain = volume_error(8, 1)
    assert volume_error(16, 1) < plain < volume_error(8, 3)
    assert plain < volume_error(8, 1, attached_share=0.4)
    assert plain < volume_error(8, 1, is_subsolid=True)
