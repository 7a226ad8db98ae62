import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy import ndimage

from featurekit.extractors._networks.conv_pool import conv_pool
from featurekit.extractors._networks.layers import BatchNorm, ConvNorm, max_pool, moments
from featurekit.extractors._networks.narrow_conv import narrow_conv
from featurekit.extractors._networks.winograd import WinogradConv
from featurekit.extractors._runtime.augment import Augmentation, _sample, augment

pytestmark = pytest.mark.slow


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def value_and_slopes(function, *inputs):
    def both(*inputs):
        value, backward = jax.vjp(function, *inputs)
        return value, *backward(normal(*value.shape, seed=1))

    with jax.default_matmul_precision("highest"):  # A GPU would round to TF32.
        return jax.jit(both)(*inputs)


def assert_same_with_slopes(ours, plain, *inputs):
    for a, b in zip(value_and_slopes(ours, *inputs), value_and_slopes(plain, *inputs), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4, rtol=1e-4)


def convolve(x, kernel, stride=1, padding=1, axes="NHWC"):
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), [(padding, padding)] * 2, None, None, (axes, "HWIO", axes)
    )


@pytest.mark.parametrize("shape", [(8, 8), (7, 10)])
def test_winograd_equals_direct_convolution(shape):
    conv = nnx.eval_shape(lambda: nnx.Conv(3, 5, (3, 3), rngs=nnx.Rngs(0)))
    conv.kernel, conv.bias = nnx.Param(normal(3, 3, 3, 5)), nnx.Param(normal(5))
    x = normal(2, *shape, 3)
    fast = nnx.jit(lambda layer, x: layer(x))(WinogradConv(conv), x)
    np.testing.assert_allclose(fast, conv(x), atol=2e-4)


def test_max_pool_and_its_gradient_equal_flax_with_ties_and_odd_sizes():
    x = normal(2, 7, 6, 3).round()
    expected = value_and_slopes(lambda x: nnx.max_pool(x, (2, 2), (2, 2)), x)
    for ours, theirs in zip(value_and_slopes(max_pool, x), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    np.testing.assert_array_equal(jax.jit(max_pool)(x), expected[0])


@pytest.mark.parametrize(
    ("shape", "stride", "training"),
    [
        ((4, 6, 6), 1, True),
        ((4, 6, 6), 1, False),
        # On a CPU, these are cut into tiles.
        ((3, 8, 12), 1, True),
        ((1, 4, 4), 1, False),
        ((4, 12, 8), 2, True),
    ],
)
def test_pooling_before_the_norm_equals_flax_pooling_after_it(shape, stride, training):
    def ours(x, kernel, scale):
        layer = nnx.eval_shape(lambda: ConvNorm(2, 3, np.dtype("float32"), nnx.Rngs(0), stride))
        layer.conv.kernel, layer.norm = nnx.Param(kernel), BatchNorm(3)
        layer.norm.scale[...] = scale
        return layer.pooled(x, training)

    def plain(x, kernel, scale):
        x = convolve(x, kernel, stride)
        mean, var = (x.mean((0, 1, 2)), x.var((0, 1, 2))) if training else (0, 1)
        return nnx.max_pool((x - mean) / jnp.sqrt(var + 1e-5) * scale, (2, 2), (2, 2))

    inputs = normal(*shape, 2) + 1, normal(3, 3, 2, 3), np.float32([1.5, -0.5, -2])
    assert_same_with_slopes(ours, plain, *inputs)


@pytest.mark.parametrize(
    ("shape", "side", "stride", "padding"),
    [
        ((3, 9, 12, 1), 3, 1, 0),
        ((3, 11, 8, 2), 3, 1, 0),
        ((2, 10, 9, 2), 5, 1, 0),
        ((1, 7, 10, 2), 3, 1, 1),
        ((1, 9, 14, 2), 5, 2, 2),
    ],
)
def test_conv_pool_and_its_gradients_equal_xlas_at_any_size(shape, side, stride, padding):
    assert_same_with_slopes(
        lambda x, kernel: conv_pool(x, kernel, stride, padding)[0],
        lambda x, kernel: nnx.max_pool(convolve(x, kernel, stride, padding), (2, 2), (2, 2)),
        normal(*shape),
        normal(side, side, shape[-1], 3, seed=2),
    )


@pytest.mark.parametrize("stride", [1, 2])
def test_tied_corners_of_a_flat_region_share_one_gradient(stride):
    x = normal(2, 16, 16, 1)
    x[0, :, :10], x[1, :10] = 0, 1
    assert_same_with_slopes(
        lambda kernel: conv_pool(x, kernel, stride, 1)[0],
        lambda kernel: nnx.max_pool(convolve(x, kernel, stride), (2, 2), (2, 2)),
        normal(3, 3, 1, 3),
    )


@pytest.mark.parametrize(("channels", "filters"), [(2, 5), (3, 3), (5, 2)])
def test_narrow_conv_and_its_gradients_equal_xlas(channels, filters):
    x, kernel = normal(channels, 4, 7, 3), normal(3, 3, channels, filters, seed=2)
    assert_same_with_slopes(narrow_conv, lambda *both: convolve(*both, axes="CHWN"), x, kernel)


def test_batch_norm_predicts_as_it_trained_after_one_step():
    layer, x = BatchNorm(3), 3 * normal(20, 3) + 2
    trained = layer(x, moments(x))
    np.testing.assert_allclose(trained, (x - x.mean(0)) / x.std(0), atol=1e-5)
    np.testing.assert_allclose(layer(x, None), trained, atol=1e-5)


def test_sampling_equals_scipy_inside_and_outside_the_image():
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 256, (9, 9), np.uint8)
    where = rng.uniform(-3, 12, (2, 20, 20)).astype(np.float32)
    expected = ndimage.map_coordinates(pixels.astype(float), where, order=1, mode="nearest")
    np.testing.assert_allclose(jax.jit(_sample)(pixels, *where), expected, atol=1e-3)


def test_flipping_mirrors_about_half_of_the_images_and_leaves_the_rest():
    pixels = np.random.default_rng(0).integers(0, 256, (60, 6, 6), np.uint8)
    changed = np.asarray(augment(Augmentation(flip=True), pixels, jax.random.key(0)))
    same, mirrored = ((changed == x).all((1, 2)) for x in (pixels, pixels[..., ::-1]))
    assert (same != mirrored).all()
    assert 20 <= mirrored.sum() <= 40


def test_rotation_moves_a_dot_along_its_circle_within_the_limit():
    pixels = np.zeros((40, 33, 33), np.uint8)
    pixels[:, 15:18, 27:30] = 255
    changed = np.asarray(augment(Augmentation(rotation=20), pixels, jax.random.key(0)))
    y, x = (np.array([ndimage.center_of_mass(image) for image in changed]) - 16).T
    np.testing.assert_allclose(np.hypot(y, x), 12, atol=0.1)
    angles = np.degrees(np.arctan2(y, x))
    assert -20.2 < angles.min() < -12 and 12 < angles.max() < 20.2
