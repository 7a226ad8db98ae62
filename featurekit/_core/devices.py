"""Which device JAX runs on, and how featurekit's programs are compiled for it.

JAX takes a second to import, and a run that finds its features in the cache has no use for it.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

NO_MEMORY = "there is not enough memory for it"

# Left on, XLA spends seconds tuning a kernel for each new shape of a product, and every fold has
# new shapes. cuBLAS needs no tuning. The tuning of convolutions must stay: without it they crawl.
_GPU_OPTIONS = {"xla_gpu_enable_triton_gemm": False}


def on_cpu() -> bool:
    return _backend() == "cpu"


def on_gpu() -> bool:
    return _backend() == "gpu"


def jit(function: Callable[..., Any], **settings: Any) -> Any:
    """``jax.jit`` for a whole program, with those options that ``XLA_FLAGS`` leaves open."""
    import jax

    own_flags = os.environ.get("XLA_FLAGS", "")
    options = {name: value for name, value in _GPU_OPTIONS.items() if name not in own_flags}
    return jax.jit(function, compiler_options=options if on_gpu() else None, **settings)


def is_out_of_memory(error: Exception) -> bool:
    """Whether an error of NumPy, OpenCV or JAX says so. JAX has two ways to say it."""
    text = str(error)
    says_so = "out of memory" in text.lower() and type(error).__name__ == "JaxRuntimeError"
    codes = "RESOURCE_EXHAUSTED", "Insufficient memory", "std::bad_alloc"
    return isinstance(error, MemoryError) or says_so or any(code in text for code in codes)


@contextmanager
def suppress_out_of_memory() -> Iterator[None]:
    """Leave the block if the memory runs out, so that one scan does not end a batch."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise


def _backend() -> str:
    if not any(map(find_spec, ("jax_plugins", "libtpu"))):  # JAX has no other device without one.
        return "cpu"
    import jax

    return jax.default_backend()
