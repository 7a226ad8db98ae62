"""The public IQ-OTH/NCCD set."""

import logging
from pathlib import Path

IQ_OTH_NCCD = "iq-oth-nccd"
CLASSES = {"Be[ni]*": "benign", "Malignant*": "malignant", "Normal*": "normal"}

_HANDLE = "hamdallak/the-iqothnccd-lung-cancer-dataset"
_CREDIT = (
    "IQ-OTH/NCCD lung cancer dataset, by Al-Yasriy et al., marked by the two centres' oncologists "
    "and radiologists. Mendeley Data, doi:10.17632/bhmdr45bh2. Reported as CC BY 4.0: cite it."
)
_BY_HAND = f"download https://www.kaggle.com/datasets/{_HANDLE} and pass its folder"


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
        logging.getLogger("featurekit").warning(_CREDIT)
        return folder.parent
    raise OSError(f"the download in {root} has no folder 'Malignant cases': delete it and retry")
