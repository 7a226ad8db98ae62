import os

import joblib
import numpy as np
import pytest

from featurekit._core.images import ArraySlice, DerivedSlice, Images
from featurekit.extractors import DCNNExtractor

pytestmark = pytest.mark.slow

distributed = pytest.importorskip("distributed")


def test_a_dask_cluster_that_loses_a_worker_gives_the_local_features(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (12, 64, 64), np.uint8)
    extractor = DCNNExtractor(epochs=0).fit(pixels, [0, 1] * 6)
    fuse = tmp_path / "fuse"
    fuse.touch()
    parent = os.getpid()

    def read_or_die(item):
        """The first worker to read a slice dies."""
        assert os.getpid() != parent
        try:
            fuse.unlink()
        except FileNotFoundError:
            return item.load()
        os._exit(1)

    images = Images(DerivedSlice(ArraySlice(image), read_or_die) for image in pixels)
    cluster = distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, distributed.Client(cluster), joblib.parallel_config("dask"):
        features = extractor.transform(images)
    assert not fuse.exists()
    np.testing.assert_allclose(features, extractor.transform(pixels), atol=1e-5)
