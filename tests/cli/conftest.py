import cv2
import pytest

from featurekit.cli import main
from featurekit.datasets import make_phantoms


@pytest.fixture(scope="session")
def scans(tmp_path_factory):
    """A class/patient/file tree of 9 patients. One class has a name that is a formula."""
    root = tmp_path_factory.mktemp("scans")
    data = make_phantoms(9, 2, size=96)
    for i, (image, label, group) in enumerate(
        zip(data.images, data.labels, data.groups, strict=True)
    ):
        folder = root / label.replace("benign", "=1+1") / f"secret-{group}"
        folder.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(folder / f"{i}.png"), image)
    return root


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run the command in an empty folder. Returns stdout, or stderr where it should fail."""
    monkeypatch.chdir(tmp_path)

    def run(*args, status=0):
        with pytest.raises(SystemExit) as stop:
            main(
                [
                    word
                    for arg in args
                    for word in (arg.split() if isinstance(arg, str) else [str(arg)])
                ]
            )
        out, err = capsys.readouterr()
        assert stop.value.code == status, err
        return err if status else out

    return run
