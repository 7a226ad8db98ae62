"""Opening Keras models, and turning one into a JAX function of grey images."""

import hashlib
import inspect
import itertools
import os
import re
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from featurekit._core.devices import jit
from featurekit.extractors._runtime import device
from featurekit.extractors._runtime.extraction import Forward
from featurekit.extractors._runtime.weights import arrays_digest

# The applications that were not trained at 224×224. Without its top, a model does not say.
_TRAINED_SIZES = {
    "EfficientNetB1": 240,
    "EfficientNetB2": 260,
    "EfficientNetB3": 300,
    "EfficientNetB4": 380,
    "EfficientNetB5": 456,
    "EfficientNetB6": 528,
    "EfficientNetB7": 600,
    "EfficientNetV2B1": 240,
    "EfficientNetV2B2": 260,
    "EfficientNetV2B3": 300,
    "EfficientNetV2S": 384,
    "EfficientNetV2M": 480,
    "EfficientNetV2L": 480,
    "InceptionResNetV2": 299,
    "InceptionV3": 299,
    "NASNetLarge": 331,
    "Xception": 299,
}


def import_keras() -> Any:
    os.environ.setdefault("KERAS_BACKEND", "jax")
    import keras

    if keras.backend.backend() != "jax":
        raise ValueError(
            f"Keras is on its {keras.backend.backend()!r} backend: set KERAS_BACKEND=jax before "
            "keras is first imported."
        )
    return keras


def find_application(name: str) -> Callable[..., Any] | None:
    """The function in ``keras.applications`` with this name, or whose models have this name."""
    wanted = re.sub(r"_\d\.\d+_\w+$|[-_]", "", name).lower()  # As in "mobilenetv2_1.00_224".
    functions = inspect.getmembers(import_keras().applications, inspect.isfunction)
    return next((function for key, function in functions if key.lower() == wanted), None)


def build_application(application: Callable[..., Any], weights: Path | None, top: bool) -> Any:
    """The model with the weights in a file, or with those of ImageNet. Never with random ones."""
    name = application.__name__
    if weights is None:
        try:
            return application(include_top=top, weights="imagenet")
        except Exception as error:  # Keras reports a failed download as a bare Exception.
            raise OSError(
                f"Could not get {name}'s ImageNet weights ({error}). Fetch that file on another "
                "machine and pass it as weights=."
            ) from error
    model = application(include_top=top, weights=None)
    try:
        model.load_weights(weights)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"{weights} does not hold the weights of {name}(include_top={top}): pass that "
            f"model's .h5 or .weights.h5 file. Keras says: {str(error)[:200]}"
        ) from error
    return model


class KerasNetwork:
    """A model up to ``layer``, with its present weights, as a function of (n, h, w) uint8."""

    def __init__(
        self, model: Any, layer: str | int | None, preprocess: Any, size: int | None
    ) -> None:
        if not model.built:
            raise ValueError(
                f"The model {model.name!r} is not built, so it has no weights: train it, or build "
                "it and load them."
            )
        application = find_application(model.name)
        self.shape = _input_shape(model, application, size)
        self._preprocess = _preprocessing(model, application, preprocess)
        self._model = model if layer is None else _cut(model, layer)
        self._state = [
            [variable.value for variable in group]
            for group in (self._model.trainable_variables, self._model.non_trainable_variables)
        ]
        # The traced program covers what no configuration does: the code of custom layers.
        pixels = jax.ShapeDtypeStruct((1, *self.shape[:2]), np.uint8)
        program = jax.jit(self._apply).lower(self._state, pixels)
        self.program_digest = hashlib.sha256(program.as_text().encode()).hexdigest()
        self.n_features: int = program.out_info.shape[1]

    @cached_property
    def weights_digest(self) -> str:
        """The SHA-256 of the weights in order. Their names depend on what else Keras has built."""
        arrays = (np.asarray(weight.value) for weight in self._model.weights)
        return arrays_digest({str(i): array for i, array in enumerate(arrays)})

    def compile(self) -> Forward:
        # Copies, since Keras's training hands the model's own buffers back to the device.
        return partial(jit(self._apply), device.replicate(jax.tree.map(np.array, self._state)))

    def _apply(self, state: list[list[jax.Array]], pixels: jax.Array) -> jax.Array:
        x = pixels.astype(jnp.float32)
        if len(self.shape) == 3:
            x = jnp.repeat(x[..., None], self.shape[2], axis=3)
        with jax.default_matmul_precision("highest"):
            output, _ = self._model.stateless_call(*state, self._preprocess(x), training=False)
        outputs = [y.astype(jnp.float32) for y in jax.tree.leaves(output)]
        return jnp.column_stack([y.mean(tuple(range(1, y.ndim - 1))) for y in outputs])


def _input_shape(model: Any, application: Any, size: int | None) -> tuple[int, ...]:
    shape = getattr(model, "input_shape", None) or (model.get_build_config() or {}).get(
        "input_shape"
    )
    if (
        not isinstance(shape, tuple | list)
        or len(shape) < 3
        or not all(side is None or isinstance(side, int) for side in shape)
        or tuple(shape[3:]) not in ((), (1,), (3,))
    ):
        raise ValueError(
            f"The model {model.name!r} takes {shape}: expected one input of shape (n, h, w), "
            "(n, h, w, 1) or (n, h, w, 3). Wrap it in a keras.Model that has one."
        )
    fixed = {side for side in shape[1:3] if side is not None}
    if size is not None and fixed - {size}:
        raise ValueError(f"size={size} does not fit a model that takes {shape}: leave size out.")
    size = size or _TRAINED_SIZES.get(getattr(application, "__name__", ""), 224)
    return shape[1] or size, shape[2] or size, *shape[3:]


def _preprocessing(model: Any, application: Any, preprocess: Any) -> Callable[[Any], Any]:
    if callable(preprocess):
        return preprocess
    if preprocess == "unit":
        return lambda x: x / 255
    if preprocess is None:
        return lambda x: x
    if preprocess == "auto":
        return _evident_preprocessing(model, application)
    if (named := find_application(str(preprocess))) is None:
        raise ValueError(
            "preprocess must be 'auto', 'unit', None, the name of a Keras application or a "
            f"function, not {preprocess!r}"
        )
    return named.__globals__["preprocess_input"]


def _evident_preprocessing(model: Any, application: Any) -> Callable[[Any], Any]:
    """What the model's first layers call for, if its name does not say otherwise."""
    keras, steps = import_keras(), _steps(model)
    if isinstance(model, keras.Sequential | keras.Function):  # Others do not show their order.
        steps = list(itertools.takewhile(lambda step: not hasattr(step, "kernel"), steps))
    scales = any(isinstance(s, keras.layers.Rescaling | keras.layers.Normalization) for s in steps)
    function = application.__globals__["preprocess_input"] if application else lambda x: x
    # An application that scales its own input has a function that changes nothing.
    if (function(np.ones((1, 1, 1, 3), np.float32)) == 1).all():
        if scales:
            return function
        doubt = "does not start with a Rescaling or Normalization layer"
    elif scales or any(map(_is_own_arithmetic, steps)):
        doubt = f"is named like {application.__name__} but starts with preprocessing of its own"
    else:
        return function
    raise ValueError(
        f"The model {model.name!r} {doubt}, so the input that it was trained on is unknown. Pass "
        "preprocess=None for 0..255, 'unit' for 0..1, the name of a Keras application, or a "
        "function."
    )


def _steps(model: Any) -> list[Any]:
    """The layers and bare operations of a model, and of the models in it."""
    parts = getattr(model, "operations", None) or getattr(model, "layers", None)
    return [step for part in parts for step in _steps(part)] if parts else [model]


def _is_own_arithmetic(step: Any) -> bool:
    """Whether it is a custom layer, a Lambda or an operation such as ``x / 255``."""
    is_stock = type(step) is getattr(import_keras().layers, type(step).__name__, None)
    return not is_stock or isinstance(step, import_keras().layers.Lambda)


def _cut(model: Any, layer: str | int) -> Any:
    keras, names = import_keras(), [item.name for item in model.layers]
    if layer not in names and layer not in range(-len(names), len(names)):
        raise ValueError(
            f"layer must be the name or index of one of the model's {len(names)} layers, not "
            f"{layer!r}. The last are {names[-5:]}."
        )
    index = names.index(layer) if isinstance(layer, str) else layer % len(names)
    if isinstance(model, keras.Sequential):
        return keras.Sequential([keras.Input(model.input_shape[1:]), *model.layers[: index + 1]])
    if not isinstance(model, keras.Function):
        raise ValueError(
            f"layer={layer!r} needs a Functional or Sequential model: for a subclassed one, pass "
            "a model whose output is the features."
        )
    # `layer.output` is that of its first use, which for a nested model is outside this graph.
    outputs: list[Any] = []

    def record(operation: Any, *args: Any, **kwargs: Any) -> Any:
        output = operation(*args, **kwargs)
        if operation is model.layers[index]:
            outputs.append(output)
        return output

    copy = keras.models.clone_model(model, clone_function=lambda same: same, call_function=record)
    return keras.Model(copy.input, outputs[-1] if outputs else copy.input)
