"""Variants of a model with a master vector. They hold the model's own steps, and so share work."""

from collections.abc import Mapping
from operator import itemgetter
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from featurekit._core.estimators import blocks_of
from featurekit._core.fitting import Fitter, Sides, with_parts


def with_classifier(model: Pipeline, classifier: Any) -> Pipeline:
    return with_parts(model, [*model.steps[:-1], (model.steps[-1][0], classifier)])


def with_blocks(model: Pipeline, blocks: Mapping[str, Pipeline]) -> Pipeline:
    *first, (name, union), last = model.steps
    return with_parts(model, [*first, (name, with_parts(union, list(blocks.items()))), last])


def selectors_of(model: Pipeline) -> dict[str, Any]:
    """The selector of each block that has one."""
    return {name: b["select"] for name, b in blocks_of(model).items() if "select" in b.named_steps}


def with_selectors(model: Pipeline, selector: Any) -> Pipeline:
    """With another selector in each block that has one. A dict gives each block its own."""
    blocks = blocks_of(model)
    for name in selectors_of(model):
        own = selector[name] if isinstance(selector, Mapping) else selector
        steps = blocks[name].named_steps | {"select": own}
        blocks[name] = with_parts(blocks[name], list(steps.items()))
    return with_blocks(model, blocks)


def without_steps(model: Pipeline, *names: str) -> Pipeline:
    """With the steps of these names taken out of every block."""
    blocks = {
        name: with_parts(block, [step for step in block.steps if step[0] not in names])
        for name, block in blocks_of(model).items()
    }
    return with_blocks(model, blocks)


def with_random_columns(
    model: Pipeline, fitter: Fitter, X: Sides, rng: np.random.Generator
) -> Pipeline:
    """With as many columns of each block as its selector keeps in this fold, drawn at random."""
    pickers = {}
    for name, selector in selectors_of(fitter.up_to_last(model, X)[0]).items():
        if (mask := getattr(selector, "support_", None)) is None:
            given, kept = fitter.seen_by(selector)
            mask = np.arange(given.shape[1]) < kept.shape[1]
        columns = itemgetter(np.s_[:, rng.permutation(mask)])
        pickers[name] = FunctionTransformer(columns, validate=True)
    return with_selectors(model, pickers)
