"""A metric's recipe for a width and settled parameters."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache, partial
from inspect import signature
from typing import Any

import numpy as np

from nearwise._inputs.dense import aligned
from nearwise._metrics import BY_NAME, Metric, transforms
from nearwise._metrics.recipes import Recipe
from nearwise._types import Array


def recipe_for(metric: Metric, params: Mapping[str, Any], width: int) -> Recipe:
    if not params:
        return _plain_recipe(metric.name, width)
    params = {key: aligned(v) if isinstance(v, np.ndarray) else v for key, v in params.items()}
    width = params.pop("universe", width)
    if "scale" not in params:
        return metric.recipe(width, **params)
    offset, spread = params.pop("scale")
    if "spread" in signature(metric.recipe).parameters:
        return metric.recipe(width, spread=spread, **params)
    return _after_rescaling(metric.recipe(width, **params), offset, spread)


@lru_cache(256)
def _plain_recipe(name: str, width: int) -> Recipe:
    return BY_NAME[name].recipe(width)


def _after_rescaling(recipe: Recipe, offset: Array, spread: Array) -> Recipe:
    rescale = partial(transforms.rescaled, offset, spread)
    transform, explain = recipe.transform or np.asarray, recipe.explain

    def explain_rescaled(rows: Array) -> tuple[Array, str]:
        assert explain is not None
        faults, complaint = explain(rescale(rows))
        return faults, f"after scale= {complaint}"

    return replace(
        recipe,
        transform=lambda rows: transform(rescale(rows)),
        explain=explain and explain_rescaled,
        keeps_zeros=False,
        counts=None,
    )
