"""What the detector is taught."""

import numpy as np
import pytest

from featurekit import detect
from featurekit._core.lesions import POINT
from featurekit._core.shipped import LUNG_FINDER
from featurekit.detection._aorta import with_aorta
from featurekit.detection._chest import Chest
from featurekit.detection._features import Candidates
from featurekit.detection._learning import Lesson
from featurekit.detection._lungs import Lungs
from featurekit.detection._marks import Marks


def test_a_small_nodule_is_false_for_the_pass_for_masses():
    """The marks are a mass, a small nodule, one without a size, and a large one to ignore."""
    marks = Marks(
        np.array([[0, 0, 0, 40], [100, 0, 0, 10], [200, 0, 0, np.nan]]), np.array([[300, 0, 0, 30]])
    )
    points = np.outer([0, 100, 200, 300, 400], [1, 0, 0])
    candidates = {
        name: Candidates(points, np.full(5, radius), np.empty((5, 0)))
        for name, radius in {"nodule": 4.5, "mass": 15}.items()
    }
    lesson = Lesson(candidates, marks)
    assert lesson.labels("nodule").tolist() == [-1, 1, 1, -1, 0]
    assert lesson.labels("mass").tolist() == [1, 0, -1, -1, 0]


@pytest.mark.slow
def test_a_wide_aorta_spares_the_marks_and_is_not_listed(chests):
    scan = chests.scans["chest-000"]
    chest = Chest.of(scan, Lungs.of(scan, LUNG_FINDER))
    edited, balls = with_aorta(scan, chest, np.empty((0, 4)), np.random.default_rng(0))
    middle = balls[len(balls) // 2]
    assert middle[0] > 0 and edited.array[*scan.to_index(middle[:3]).round().astype(int)] > -50
    assert np.sum((scan.array < -700) & (edited.array > -50)) * np.prod(scan.spacing) > 50_000

    listed = detect(edited).nodules.query("diameter_mm > 20")[POINT].to_numpy(float)
    assert (np.linalg.norm(listed[:, None] - balls[:, :3], axis=2) > balls[:, 3]).all()

    spared, none = with_aorta(scan, chest, middle[None], np.random.default_rng(0))
    assert spared is scan and not len(none)
