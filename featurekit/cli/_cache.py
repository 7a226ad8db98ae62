"""``featurekit cache``."""

import shutil

from rich.filesize import decimal

from featurekit._core.cache import cache_root, default_location
from featurekit.cli._commands import CacheCommandOptions
from featurekit.cli._output import say


def run(options: CacheCommandOptions) -> None:
    root = cache_root(options.cache or default_location())
    assert root is not None
    sizes = [path.stat().st_size for path in root.rglob("*") if path.is_file()]
    if options.clear and root.exists():
        shutil.rmtree(root)
    verb = "Cleared" if options.clear else "Holds"
    say(f"{root}\n{verb} {len(sizes):,} entries, {decimal(sum(sizes))}")
