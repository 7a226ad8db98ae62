"""The package as a whole: its examples, its imports and its wheel."""

import doctest
import importlib
import re
import shlex
import subprocess
import sys
import zipfile
from importlib.util import find_spec
from pathlib import Path
from shutil import copytree, ignore_patterns

import pandas as pd
import pytest

from featurekit.cli import main
from featurekit.datasets import make_follow_up, make_phantoms, write_volume

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent
SOURCES = {
    path: Path("" if folder == "featurekit" else "featurekit") / path.relative_to(ROOT)
    for folder in ("featurekit", "extractors", "selection", "classifiers", "experiments")
    for path in sorted((ROOT / folder).rglob("*"))
    if path.is_file() and "__pycache__" not in path.parts
}
WITH_EXAMPLES = [
    ".".join(installed.with_suffix("").parts).removesuffix(".__init__")
    for path, installed in SOURCES.items()
    if path.suffix == ".py" and ">>> " in path.read_text(encoding="utf-8")
]
EXAMPLE = re.compile(r"```(python|console)\n(.*?)```", re.DOTALL)
PAGES = {
    path.name: blocks
    for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    if (blocks := EXAMPLE.findall(path.read_text(encoding="utf-8")))
}


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_docstring_examples(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(importlib.import_module(module))
    assert attempted
    assert not failed


@pytest.mark.parametrize("page", PAGES)
def test_manual_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for language, block in PAGES[page]:
        if "HubExtractor" in block and not find_spec("timm"):
            continue  # .ci/hub runs it.
        if language == "python":
            exec(compile(block, page, "exec"), names)
            continue
        for line in block.splitlines():
            with pytest.raises(SystemExit, match=r"^0$"):
                main(shlex.split(line.removeprefix("$ featurekit")))


def test_the_commands_of_the_readme_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    chest = make_phantoms(1, 2, unit="scan")
    chest.save("scans")
    clicks = chest.marks[["x_mm", "y_mm", "z_mm"]].assign(path="scans/chest-000.nii.gz")
    clicks.to_csv("clicks.csv", index=False)
    visits = make_follow_up()
    write_volume(visits.earlier, Path("2025", "patient.nii.gz"))
    write_volume(visits.later, Path("2026", "patient.nii.gz"))
    make_phantoms(18, 1, unit="lesion").save(".")
    lesions = pd.read_csv("masks.csv")
    lesions[:12].to_csv("nodules.csv", index=False)
    lesions[12:].to_csv("other-hospital.csv", index=False)

    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    for command in re.findall(r"^featurekit (.*)", readme, re.MULTILINE):
        words = shlex.split(command, comments=True)
        if words[0] in ("evaluate", "validate"):
            words.append("--no-images")  # The report's heat maps would take most of the time.
        if words[0] == "follow":
            words += ["--days", "365"]  # Only DICOM has dates.
        with pytest.raises(SystemExit, match=r"^0$"):
            main(words)

    reports = {path.parent.name for path in tmp_path.glob("*/report.html")}
    assert reports == {"found", "growth", "out", "validated"}
    assert len(pd.read_csv("predicted.csv")) == len(pd.read_csv("found/nodules.csv")) >= 2


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("featurekit.cli", "numpy sklearn jax"),
        ("featurekit.selection", "jax keras cv2"),
        ("featurekit.classifiers", "jax keras cv2"),
        ("featurekit.evaluation", "jax keras pydicom"),
        ("featurekit.extractors", "jax keras pydicom"),
        ("featurekit.report", "jax skops SimpleITK"),
    ],
)
def test_imports_stay_light(module, heavy):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not set(heavy.split()) & set(loaded)


def test_the_wheel_holds_every_source_file_and_nothing_else(tmp_path):
    copy = copytree(
        ROOT,
        tmp_path / "copy",
        ignore=ignore_patterns(".*", "build", "out", "*.egg-info", "__pycache__"),
    )
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, copy], check=True
    )
    names = zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
    assert {n for n in names if ".dist-info/" not in n} == {p.as_posix() for p in SOURCES.values()}


def test_the_library_names_no_flag_of_the_command():
    library = [p for p in SOURCES if p.suffix == ".py" and not {"cli", "experiments"} & {*p.parts}]
    assert len(library) > 100
    flag = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
    assert {path.name for path in library if flag.search(path.read_text("utf-8"))} == set()
