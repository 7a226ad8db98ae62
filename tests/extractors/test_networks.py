"""The shapes and wiring of the trained networks, and that each learns."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from featurekit._core.modules import initial_arrays, load_module
from featurekit.datasets import as_images
from featurekit.extractors import (
    DCNNExtractor,
    HybridExtractor,
    LungCFEx24Extractor,
    VGG16Extractor,
)
from featurekit.extractors._networks import dcnn as _dcnn
from featurekit.extractors._networks import unet as _unet
from featurekit.extractors._networks.layers import max_pool
from featurekit.extractors._runtime import device as _device

pytestmark = pytest.mark.slow


def shapes(extractor, n_classes=3):
    """Of the network's parameters, features and logits, without computing anything."""

    def trace():
        network = extractor._network(n_classes)
        pixels = jnp.zeros((2, extractor._side(), extractor._side()), np.uint8)
        return nnx.state(network, nnx.Param), network(pixels, jnp.zeros((2, 512)))

    params, (features, logits) = jax.eval_shape(trace)
    return params, features.shape, logits.shape


def stripes(n, size, seed):
    """Noisy stripes: across for class 0, down for class 1."""
    rng, labels = np.random.default_rng(seed), np.arange(n) % 2
    wave = np.sin(np.arange(size) * 25 / size + rng.uniform(0, 7, (n, 1)))
    waves = np.where(labels[:, None, None], wave[:, None], wave[:, :, None])
    return (128 + 60 * waves + rng.uniform(-40, 40, waves.shape)).astype(np.uint8), labels


@pytest.fixture
def blind_vgg(monkeypatch):
    """A VGG16 that tells nothing, and the images that it was given."""
    seen = []

    def transform(self, X):
        seen.extend(X.digests)
        return np.full((len(X), 512), 0.25, np.float32)

    monkeypatch.setattr(VGG16Extractor, "transform", transform)
    return seen


def test_dcnn_has_the_published_maps_and_parameter_count(monkeypatch):
    sides = []

    def pool(x):
        sides.extend([x.shape[1], max_pool(x).shape[1]])
        return max_pool(x)

    monkeypatch.setattr(_dcnn, "max_pool", pool)
    params, *outputs = shapes(DCNNExtractor.paper(), n_classes=4)
    assert sides == [62, 31, 29, 14, 10, 5]
    assert sum(leaf.size for leaf in jax.tree.leaves(params)) == 473_368
    assert outputs == [(2, 260), (2, 4)]


def test_lungcfex24_gives_4096_features_at_the_published_size():
    extractor = LungCFEx24Extractor.paper(epochs=3)
    assert (extractor.input_size, extractor.batch_size, extractor.epochs) == (256, 96, 3)
    assert shapes(extractor)[1:] == ((2, 4096), (2, 3))


def test_the_published_hybrid_has_64_to_1024_filters_and_trains_vgg16():
    params, *outputs = shapes(HybridExtractor.paper())
    nodes = params["unet"]["nodes"]
    filters = [nodes[f"x{i}0"]["second"]["conv"]["kernel"].shape[-1] for i in range(5)]
    assert filters == [64, 128, 256, 512, 1024]
    assert nodes["x04"]["first"]["conv"]["kernel"].shape == (3, 3, 4 * 64 + 128, 64)
    assert sum(leaf.size for leaf in jax.tree.leaves(params["vgg"])) == 14_714_688
    assert params["dense"]["kernel"].shape == (576, 512)
    assert outputs == [(2, 576), (2, 3)]


def test_each_unet_node_reads_its_own_level_and_the_one_below(monkeypatch):
    reads = {}

    class Node(nnx.Module):
        """Answers with one channel that holds its own name, and notes the names it reads."""

        def __init__(self, *_):
            self.name = None

        def __call__(self, x, training, axis):
            reads[self.name] = x.shape[1], np.asarray(x)[0, 0, 0].tolist()
            return np.full((*x.shape[:3], 1), self.name, np.float32)

    monkeypatch.setattr(_unet, "_Node", Node)
    unet = _unet.UNetPlusPlus(1, 1, None, None)
    for name, node in unet.nodes.items():
        node.name = int(name[1:])  # X(i, j) is 10 i + j
    assert unet(np.full((1, 16, 16, 1), -1.0), False).max() == 4
    assert reads == {
        0: (16, [-1]), 1: (16, [0, 10]), 2: (16, [0, 1, 11]), 3: (16, [0, 1, 2, 12]),
        4: (16, [0, 1, 2, 3, 13]),
        10: (8, [0]), 11: (8, [10, 20]), 12: (8, [10, 11, 21]), 13: (8, [10, 11, 12, 22]),
        20: (4, [10]), 21: (4, [20, 30]), 22: (4, [20, 21, 31]),
        30: (2, [20]), 31: (2, [30, 40]),
        40: (1, [30]),
    }  # fmt: skip


@pytest.mark.parametrize(
    ("build", "side", "run"),
    [
        (
            lambda: _dcnn.DCNN(2, np.dtype("float32"), nnx.Rngs(0)),
            64,
            lambda network, x: network(x[..., 0] * 255, key=jax.random.key(0))[0],
        ),
        (
            lambda: _unet.UNetPlusPlus(2, 5, np.dtype("float32"), nnx.Rngs(0)),
            8,
            lambda network, x: network(x, training=True),
        ),
    ],
    ids=["dcnn", "unet"],
)
def test_matrix_products_give_the_answers_and_gradients_of_xlas_convolutions(
    build, side, run, monkeypatch
):
    monkeypatch.setattr(_unet, "LEVELS", 2)
    rng = np.random.default_rng(0)
    images = rng.random((3, side, side, 1), np.float32)
    arrays = {
        name: array + rng.normal(0, 0.03, array.shape)
        for name, array in initial_arrays(build, 0).items()
    }

    def results(on_cpu):
        monkeypatch.setattr(_device, "on_cpu", lambda: on_cpu)
        graph, state = nnx.split(load_module(build, arrays))

        def loss(state):
            network = nnx.merge(graph, state, copy=True)
            output = run(network, images)
            return jnp.square(output).sum(), (output, nnx.state(network, nnx.BatchStat))

        program = jax.jit(jax.grad(loss, has_aux=True)).lower(state)
        assert ("stablehlo.convolution" in program.as_text()) != on_cpu
        return jax.tree.leaves(program.compile()(state))

    for ours, plain in zip(results(on_cpu=True), results(on_cpu=False), strict=True):
        assert np.linalg.norm(ours - plain) <= 1e-4 * np.linalg.norm(plain)


def test_dcnn_learns():
    images, labels = stripes(26, 64, seed=1)
    extractor = DCNNExtractor(epochs=15).fit(*stripes(26, 64, seed=0))
    assert (extractor.predict_proba(images).argmax(1) == labels).all()


def test_the_hybrid_learns_through_its_unet(blind_vgg):
    images, labels = stripes(16, 16, seed=1)
    extractor = HybridExtractor(
        input_size=16, width=2, epochs=20, learning_rate=3e-3, augment=False
    )
    extractor.fit(*stripes(32, 16, seed=0))
    assert len(blind_vgg) == 32
    assert (extractor.predict_proba(images).argmax(1) == labels).all()
    features = extractor.transform(images)
    assert (features[:, :512] == 0.25).all()
    assert features[:, 512:].std(0).max() > 0.01


def test_the_hybrids_copies_depend_on_the_pixels_and_not_on_the_fold(blind_vgg):
    images, _ = stripes(4, 32, seed=0)
    pixels, _ = HybridExtractor(random_state=1)._training_inputs(as_images(images))
    assert pixels.shape == (3, 4, 48, 48)
    assert len(set(blind_vgg)) == 12
    HybridExtractor(random_state=2)._training_inputs(as_images(images[[3, 1]]))
    assert len(set(blind_vgg)) == 12


def test_fine_tuning_starts_from_the_pretrained_vgg16_and_augments_afresh():
    weights = VGG16Extractor().get_weights()
    extractor = HybridExtractor.paper(width=1, epochs=0).fit(*stripes(2, 16, seed=0))
    kernel = extractor.params_["vgg.features.28.kernel"]
    np.testing.assert_array_equal(kernel.transpose(3, 2, 0, 1), weights["features.28.weight"])
    assert extractor._plan().augmentation.shift == 0.3
    assert extractor.set_params(augment=False)._plan().augmentation is None


def test_the_hybrid_needs_a_size_that_halves_four_times():
    with pytest.raises(ValueError, match="multiple of 16, not 50"):
        HybridExtractor(input_size=50).fit(*stripes(2, 16, seed=0))
