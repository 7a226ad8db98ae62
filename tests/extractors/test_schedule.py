import numpy as np
import pytest

from featurekit.extractors._runtime.schedule import Schedule, hold_out_groups


def history(val_loss):
    return {"loss": [1.0] * len(val_loss), "val_loss": val_loss}


def test_cosine_warms_up_and_falls_to_zero():
    schedule = Schedule(20, 1.0, "cosine", 0.1, None)
    rates = [schedule.rate(history([1] * epoch), 0) for epoch in (0, 2, 10, 20)]
    assert rates == pytest.approx([0, 0.9755, 0.5, 0], abs=1e-4)


@pytest.mark.parametrize(
    ("losses", "rate"),
    [([1, 2, 2, 2, 2], 8), ([1, 2, 2, 2, 2, 2], 4), ([1, 2, 2, 0, 2, 2], 8), ([1] * 11, 2)],
)
def test_plateau_cuts_the_rate_after_five_epochs_without_gain(losses, rate):
    schedule = Schedule(50, 8, "plateau", 0.5, None)
    assert schedule.rate(history(losses), 0) == rate
    assert schedule.rate({"loss": losses}, 0) == rate


def test_a_lucky_first_epoch_is_neither_kept_nor_a_reason_to_stop():
    schedule = Schedule(12, 1, "cosine", 0.1, patience=2)
    losses = [0.1, 2, 2, 2, 2, 1.5, 1.2, 1.3, 1.4]
    finished = [schedule.is_finished(history(losses[:n])) for n in range(10)]
    assert finished == [False] * 9 + [True]
    assert schedule.best_epoch(history(losses)) == 6


@pytest.mark.parametrize("seed", range(20))
def test_validation_takes_whole_groups_and_a_bounded_share_of_every_class(seed):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.repeat(np.arange(45), rng.integers(1, 30, 45)))
    labels = np.where((groups < 3) & (rng.random(len(groups)) < 0.5), 0, groups % 3)
    held_out = hold_out_groups(labels, groups, 0.15, seed)
    assert not set(groups[held_out]) & set(groups[~held_out])
    assert all(0 < held_out[labels == label].mean() <= 0.225 for label in range(3))
    renamed = np.array([f"patient {99 - group}" for group in groups])
    np.testing.assert_array_equal(hold_out_groups(labels, renamed, 0.15, seed), held_out)


def test_nothing_is_held_out_when_a_class_has_too_few_groups():
    assert not hold_out_groups(np.array([0] * 20 + [1] * 3), np.arange(23), 0.15, 0).any()
