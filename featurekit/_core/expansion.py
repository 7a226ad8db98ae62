"""The limit on how far a file may expand when it is read. docs/inputs.md states it."""

import copy
import os
import zipfile
from pathlib import Path

RATIO = 20
#: The bytes that any file may take beyond ``RATIO`` times its size.
ARRAYS = 500_000_000
#: The same for XML and JSON, which take ten times their size once parsed.
MARKUP = 50_000_000


class TooLarge(ValueError):
    """A file that would take too much memory. `decoding` adds its name."""


def limit(path: str | os.PathLike[str], allowance: int = ARRAYS) -> int:
    """The most bytes that the file may expand to."""
    return allowance + RATIO * Path(path).stat().st_size


def check_expansion(size: int, most: int) -> None:
    """Refuse a file that expands to ``size`` bytes, if its `limit` is ``most``."""
    if size > most:
        raise TooLarge(
            f"it expands to {size / 1e6:,.0f} MB or more, over the limit of {most / 1e6:,.0f} MB "
            "for a file of its size. If it is not damaged and you trust it, save it without "
            "compression or empty cells"
        )


def check_archive(archive: zipfile.ZipFile, most: int, suffix: str = "") -> None:
    """Refuse members that declare more than ``most`` bytes in all, or hold more than they declare.

    To read a member whole, zipfile inflates all that it holds, and only then cuts that short.
    """
    check_expansion(unpacked_size(archive, suffix), most)
    for member in archive.infolist():
        if member.filename.endswith(suffix) and member.compress_type != zipfile.ZIP_STORED:
            longer = copy.copy(member)
            longer.file_size += 1
            with archive.open(longer) as file:
                if sum(map(len, iter(lambda: file.read(2**20), b""))) > member.file_size:
                    raise ValueError("a part of it is larger than it says")


def unpacked_size(archive: zipfile.ZipFile, suffix: str = "") -> int:
    """The declared size of the members whose names end in ``suffix``."""
    members = [member for member in archive.infolist() if member.filename.endswith(suffix)]
    # zipfile unpacks the other methods without regard to the declared size.
    if {member.compress_type for member in members} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise ValueError("it is compressed by another method than Deflate")
    return sum(member.file_size for member in members)
