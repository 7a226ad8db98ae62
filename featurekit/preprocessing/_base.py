"""What the image-to-image transformers share."""

from abc import ABC, abstractmethod
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.utils import Tags, TransformerTags

from featurekit._core.images import Images
from featurekit._core.masks import check_masks, have_masks
from featurekit.datasets import as_images


class ImageTransformer(BaseEstimator, ABC):
    """A stateless step from images to lazy ``Images``."""

    @abstractmethod
    def _check(self) -> None:
        """Raise ValueError for a bad parameter."""

    @abstractmethod
    def _apply(self, images: Images) -> Images: ...

    def _reads_masks(self) -> bool:
        return False

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the parameters, and note whether masks were given. Nothing is learnt."""
        self._check()
        images = as_images(X)
        if self._reads_masks():
            self.masks_given_ = have_masks(images)
        return self

    def transform(self, X: Any) -> Images:
        """Transform each image. Its pixels are computed only when they are used.

        Parameters
        ----------
        X : Images, ndarray of shape (n, h, w), or a list of arrays or paths
            The slices or lesions.

        Returns
        -------
        Images
            One image for each in ``X``.
        """
        self._check()
        check_masks(self, images := as_images(X))
        return self._apply(images)

    def fit_transform(self, X: Any, y: Any = None) -> Images:
        """``fit``, and then ``transform``."""
        return self.fit(images := as_images(X)).transform(images)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Do nothing: images stay images in a Pipeline that returns data frames."""
        return self

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """Images have no columns: pass the question on to the next step."""
        return input_features

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags = TransformerTags(preserves_dtype=[])
        tags.requires_fit = False
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        return tags
