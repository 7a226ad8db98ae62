"""Model files that can be passed between labs."""

from featurekit.persistence._file import FORMAT, load_metadata, load_model, save_model

__all__ = ["FORMAT", "load_metadata", "load_model", "save_model"]
