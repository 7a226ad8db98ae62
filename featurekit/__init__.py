"""Classify lung CT slices with deep features, entropy selection and SVMs."""

from pathlib import Path

__version__ = "0.1.0"

# In a checkout, extractors/, selection/ and classifiers/ lie beside this folder, not in it.
_root = Path(__file__).parent.parent
if (_root / "setup.cfg").is_file():
    __path__.append(str(_root))
