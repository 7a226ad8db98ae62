"""Getting batches onto whichever devices JAX has, and through them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from featurekit._core.cache import Memory, cache_root
from featurekit._core.devices import is_out_of_memory as is_out_of_memory
from featurekit._core.devices import on_cpu as on_cpu

T = TypeVar("T")

_our_folders: set[str | None] = {None}


def keep_programs(memory: Memory) -> None:
    """Keep compiled programs under ``memory``, unless the user gave JAX a folder of their own."""
    import jax
    from jax.experimental.compilation_cache import compilation_cache

    root = cache_root(memory)
    folder = None if root is None else str(root / "programs")
    current = jax.config.values["jax_compilation_cache_dir"]
    if current in _our_folders and current != folder:
        if folder is not None:
            _remove_cut_off_programs(Path(folder))
            least = "jax_persistent_cache_min_compile_time_secs"  # By default a whole second.
            jax.config.update(least, min(jax.config.values[least], 0.1))
        _our_folders.add(folder)
        jax.config.update("jax_compilation_cache_dir", folder)
        compilation_cache.reset_cache()


def _remove_cut_off_programs(folder: Path) -> None:
    """JAX writes a program in place and never again, so a kill or a full disk spoils it for good.

    One that another process is writing just now is lost too, which costs one compilation.
    """
    from jax._src.compilation_cache import decompress_executable

    for path in folder.glob("*-cache"):
        try:
            decompress_executable(path.read_bytes())
        except Exception:  # The error is zlib's or Zstandard's, as JAX chose.
            with suppress(OSError):
                path.unlink()


def round_up(rows: int) -> int:
    """The least number of rows, from ``rows`` up, that the devices can share equally."""
    import jax

    return rows + -rows % jax.local_device_count()


def replicate(arrays: T) -> T:
    """Put a copy of each array on every device."""
    import jax

    return jax.device_put(arrays, _sharding())


def shard(arrays: T, rows: int) -> T:
    """Pad each array with zeros to ``rows`` rows, and split the rows between the devices.

    With one shape, the last batch runs on the same compiled program as the others.
    """
    import jax

    def pad(array: np.ndarray) -> np.ndarray:
        missing = rows - len(array)
        return np.pad(array, [(0, missing)] + [(0, 0)] * (array.ndim - 1)) if missing else array

    return jax.device_put(jax.tree.map(pad, arrays), _sharding("rows"))


def _sharding(*axes: str) -> Any:
    import jax
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    return NamedSharding(Mesh(np.array(jax.local_devices()), ("rows",)), PartitionSpec(*axes))


def has_room_for(n_bytes: int) -> bool:
    """Whether each device can spare this much, and keep most of its memory for the network."""
    import jax

    for each in jax.local_devices():
        use = each.memory_stats() or {}  # A CPU has none: its memory is the host's.
        if n_bytes > (use.get("bytes_limit", 0) - use.get("bytes_in_use", 0)) / 4:
            return False
    return True


def one_ahead(started: Iterable[T]) -> Iterator[T]:
    """Yield each piece of work once the next has been started, so that a device always has some."""
    waiting: list[T] = []
    for work in started:
        yield from waiting
        waiting = [work]
    yield from waiting


@contextmanager
def unless_out_of_memory() -> Iterator[None]:
    """Leave the block without an error if the device runs out of memory in it."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
