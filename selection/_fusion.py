"""Join the selected features of several backbones."""

from collections.abc import Iterable, Mapping

from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import FeatureUnion, Pipeline


def make_master_vector(
    extractors: Iterable[BaseEstimator] | Mapping[str, BaseEstimator],
    selector: BaseEstimator | Mapping[str, BaseEstimator],
) -> FeatureUnion:
    """Select from each extractor's features separately, and join what is kept.

    Parameters
    ----------
    extractors : list or dict of transformers
        Each becomes a branch. A branch is named by its key in the dict, or else by its extractor's
        ``name``, such as ``vgg16``, or else by its class. Names that repeat are numbered.
    selector : transformer, or dict of transformers
        Each branch gets its own copy. A dict gives a selector for each branch, by name.

    Returns
    -------
    FeatureUnion
        Not yet fitted. Each branch has the steps ``extract`` and ``select``, so
        ``vgg16__select__k`` is a parameter. Each feature's name starts with that of its branch.

    Examples
    --------
    >>> from sklearn.preprocessing import StandardScaler
    >>> from featurekit.selection import ShannonEntropySelector
    >>> union = make_master_vector({"scaled": StandardScaler()}, ShannonEntropySelector(k=1))
    >>> union.fit([[5, 1], [5, 2], [5, 3], [5, 4]], [0, 0, 1, 1]).get_feature_names_out().tolist()
    ['scaled__x1']
    """
    if isinstance(extractors, Mapping):
        named = dict(extractors)
    else:
        steps = list(extractors)
        kinds = [getattr(step, "name", type(step).__name__.lower()) for step in steps]
        named = {
            f"{kind}-{kinds[: i + 1].count(kind)}" if kinds.count(kind) > 1 else kind: step
            for i, (kind, step) in enumerate(zip(kinds, steps, strict=True))
        }
    if not named:
        raise ValueError("extractors is empty: give at least one, such as [VGG16Extractor()].")
    own = selector if isinstance(selector, Mapping) else dict.fromkeys(named, selector)
    # An extractor already starts its columns with its own name.
    self_named = all(getattr(step, "name", None) == key for key, step in named.items())
    return FeatureUnion(
        [
            (name, Pipeline([("extract", extractor), ("select", clone(own[name]))]))
            for name, extractor in named.items()
        ],
        verbose_feature_names_out=not self_named,
    )
