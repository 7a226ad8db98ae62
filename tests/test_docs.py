"""The checks of `make docs`, the script that draws the pictures, and the order of the help."""

import re
import runpy
import subprocess
import sys
from pathlib import Path
from shutil import copy

import pytest

from featurekit.cli import main

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent


def test_the_site_fails_on_broken_links_unlisted_pages_and_missing_names(tmp_path):
    files = {
        "setup.cfg": "[options]\npackages = featurekit.detection featurekit._core",
        "README.md": "# A\n\n## Manual\n\n[a](docs/api.md) [b](docs/api.md#modules) "
        "[c](docs/api.md#no-heading) [d](docs/no-page.md#x)",
        "docs/api.md": "# B\n\n## Modules\n\n[a](reference/some.rst)",
        "docs/unlisted.md": "# C",
        "docs/reference/some.rst": "D\n=\n\n.. automodule:: featurekit.detection\n"
        "   :members:\n   :exclude-members: outline",
    }
    (tmp_path / "docs/reference").mkdir(parents=True)
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    copy(ROOT / "docs/conf.py", tmp_path / "docs")

    command = [sys.executable, "-m", "sphinx", "-qW", "-b", "dummy", "-c", "docs", ".", "site"]
    built = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert built.returncode == 1
    assert built.stderr.count("WARNING") == 4, built.stderr
    for fault in ("no-heading", "no-page", "unlisted.md", "detection.outline is missing"):
        assert fault in built.stderr


def test_the_script_draws_every_picture_that_the_manual_has_and_shows(tmp_path):
    runpy.run_path(str(ROOT / "docs/draw_pictures.py"))["draw"](tmp_path)

    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    text = "".join(page.read_text(encoding="utf-8") for page in pages)
    shown = set(re.findall(r"pictures/([\w.-]+)\)", text))
    assert {path.name for path in tmp_path.iterdir()} == shown
    assert {path.name for path in (ROOT / "docs/pictures").iterdir()} == shown


def test_help_opens_with_the_everyday_options_and_ends_with_the_papers(capsys):
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["evaluate", "--help"])
    flags = re.findall(r"^\W (--[a-z-]+)", capsys.readouterr().out, re.MULTILINE)

    everyday = flags[: flags.index("--help")]
    assert {"--data", "--out", "--unit", "--label", "--group"} <= set(everyday)
    assert len(everyday) <= 15
    assert set(flags[-4:]) == {"--recipe", "--copies", "--rule", "--selector"}
