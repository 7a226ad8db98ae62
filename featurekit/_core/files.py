"""Writing files so that a crash never leaves half of one, and naming those that fail."""

import functools
import itertools
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from featurekit._core.expansion import TooLarge
from featurekit._core.messages import Message, log

_PARTIAL = ".partial-"


class WriteError(OSError):
    """A file or folder that cannot be written, as on a full or read-only disk."""

    def __str__(self) -> str:
        return f"cannot write to {self.filename}: {self.strerror}"


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[None]:
    """Name ``path`` in an OSError that names no file, or only a partial one."""
    try:
        yield
    except OSError as error:
        if error.filename and _PARTIAL not in str(error.filename):
            raise
        raise WriteError(error.errno, error.strerror or str(error), os.fspath(path)) from error


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same suffix. It replaces ``path`` if the block ends well."""
    target = Path(path)
    with writing(target), partial_path(target.parent, target.suffix) as partial:
        yield partial
        put_in_place(partial, target)


def put_in_place(partial: Path, target: Path) -> Path:
    """Rename a finished file to ``target``, and return where it now is.

    Windows cannot replace a CSV file that Excel has open. The new one then gets another name.
    """
    try:
        return partial.replace(target)
    except PermissionError:
        if target.suffix.lower() != ".csv" or not target.is_file():
            raise
    names = (target.with_stem(f"{target.stem}-{number}") for number in itertools.count(2))
    beside = partial.replace(next(name for name in names if not name.exists()))
    text = (
        f"Cannot replace {target}, which may be open in another program, so it still holds an "
        f"earlier run. The new table is {beside}: close the old one, and give the new one its name."
    )
    log(Message("file_in_use", "warning", text))
    return beside


@contextmanager
def partial_path(folder: Path, suffix: str = "") -> Iterator[Path]:
    """Yield an unused path in ``folder``, for a file or folder that lasts as long as the block.

    A lock, which ends with the process, tells it from one that a killed run left.
    """
    partial = folder / f"{_PARTIAL}{uuid.uuid4().hex}{suffix}"
    folder.mkdir(parents=True, exist_ok=True)
    _remove_abandoned_once(folder.absolute())
    with _owning(partial):
        yield partial


def remove_abandoned(folder: Path) -> None:
    """Remove the partial files in ``folder`` that no running process is writing."""
    for partial in list(folder.glob(f"{_PARTIAL}*")):
        with suppress(OSError), _owning(partial):  # A lock that is held raises TimeoutError.
            pass


# To list a folder before each of its thousands of files would take longer than to write them.
_remove_abandoned_once = functools.cache(remove_abandoned)


@contextmanager
def _owning(partial: Path) -> Iterator[None]:
    """Hold the lock of ``partial``, and remove both at the end."""
    lock = FileLock(partial.with_suffix(".lock"), timeout=0)
    lock.acquire()
    try:
        yield
    finally:
        lock.release()
        shutil.rmtree(partial, ignore_errors=True)
        for path in (partial, Path(lock.lock_file)):
            path.unlink(missing_ok=True)


@contextmanager
def decoding(path: str | os.PathLike[str], kind: str) -> Iterator[None]:
    """Turn any of the many errors of a parser into a ValueError that names the file."""
    try:
        yield
    except TooLarge as error:
        raise ValueError(f"cannot read {path}: {error}") from None
    except MemoryError:
        raise ValueError(f"cannot read {path}: there is not enough memory") from None
    except Exception as error:
        if isinstance(error, OSError) and error.filename:
            raise
        raise ValueError(f"{path} is cut off, damaged or not {kind} ({error})") from None
