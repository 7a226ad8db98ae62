"""The public IQ-OTH/NCCD set, and our manifest of it.

The manifest's file names and classes are the set's own. Its groups are model-labelled, from image
similarity, the table's position and neighbouring file numbers: the set publishes no patient ids.
"""

from pathlib import Path

import pandas as pd

from featurekit._core.messages import Message, log
from featurekit._core.text import counted, listing

IQ_OTH_NCCD = "iq-oth-nccd"

_MANIFEST = Path(__file__).with_name("iq-oth-nccd.csv")
# Without a version, kagglehub asks Kaggle for the latest before it looks in its cache.
_HANDLE = "hamdallak/the-iqothnccd-lung-cancer-dataset/versions/1"
_CREDIT = (
    "IQ-OTH/NCCD lung cancer dataset, by Al-Yasriy et al., marked by the two centres' oncologists "
    "and radiologists. Mendeley Data, doi:10.17632/bhmdr45bh2. Reported as CC BY 4.0: cite it. "
    "It has no patient ids, so the groups are featurekit's own, and model-labelled."
)
_BY_HAND = (
    f"download https://www.kaggle.com/datasets/{_HANDLE}, copy {_MANIFEST} next to its three class "
    "folders, and pass that copy"
)


def download_iq_oth_nccd() -> Path:
    """Return the folder of the three classes, which kagglehub downloads once and then keeps."""
    try:
        import kagglehub
    except ImportError:
        raise OSError(
            f"fetching {IQ_OTH_NCCD} needs kagglehub: pip install kagglehub, or {_BY_HAND}"
        ) from None
    try:
        root = Path(kagglehub.dataset_download(_HANDLE))
    except Exception as error:  # kagglehub's errors share no base class.
        raise OSError(f"could not download {IQ_OTH_NCCD} ({error}): {_BY_HAND}") from error
    for folder in sorted(root.rglob("Malignant cases")):
        log(Message("credit", "note", _CREDIT))
        return folder.parent
    raise OSError(f"the download in {root} has no folder 'Malignant cases': delete it and retry")


def manifest_for(folder: Path, skip_bad: bool) -> pd.DataFrame:
    """Our manifest, naming the files in the downloaded ``folder``."""
    table = pd.read_csv(_MANIFEST)
    missing = [name for name in table["path"] if not (folder / name).exists()]
    if missing and not skip_bad:
        raise OSError(
            f"the download in {folder} lacks {counted(len(missing), 'file')} "
            f"({listing(missing, 3)}): delete it and retry"
        )
    return table.assign(path=[folder.absolute() / name for name in table["path"]])
