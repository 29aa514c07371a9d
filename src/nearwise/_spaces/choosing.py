"""Chooses the space for a metric and its sources, and settles its parameters."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from nearwise._inputs.bits import Bits
from nearwise._inputs.dense import Columns
from nearwise._inputs.items import Sets
from nearwise._inputs.sparse import Sparse
from nearwise._inputs.strings import Strings
from nearwise._inputs.tables import Table
from nearwise._metrics import BY_NAME, Metric, MetricOption
from nearwise._metrics.composing import recipe_for
from nearwise._metrics.parameters import settle
from nearwise._metrics.recipes import Recipe
from nearwise._spaces.base import Space
from nearwise._spaces.bits import BitSpace
from nearwise._spaces.custom import CustomSpace
from nearwise._spaces.dense import DenseSpace, bands, checked_bands
from nearwise._spaces.sparse import SetSpace, SparseSpace, suits_sparse
from nearwise._spaces.strings import LetterSpace, StringSpace
from nearwise._spaces.tables import TableSpace, settle_tables
from nearwise._types import Array

_KINDS = {
    space.kind: space
    for space in (DenseSpace, SparseSpace, SetSpace, BitSpace, StringSpace, LetterSpace, TableSpace)
}


def make_space(kind: str, option: MetricOption, params: dict[str, Any], width: int) -> Space:
    """From settled parameters."""
    if callable(option):
        return CustomSpace(option, params, width)
    metric = BY_NAME[option]
    return _make(_KINDS[kind], metric, params, width, recipe_for(metric, params, width))


def choose_space(
    option: MetricOption,
    metric: Metric,
    given: Mapping[str, Any],
    sources: dict[str, Any],
    columns: Columns,
    search: bool,
) -> Space:
    width = next(iter(sources.values())).shape[1]
    if callable(option):
        return CustomSpace(option, dict(given), width)
    teachers = list(sources.items())[-1 if search else 0 :]
    kinds = {type(source) for source in sources.values()}
    if Table in kinds:
        params = settle_tables(given, teachers)
        return make_space("table", metric.name, params, len(params["ranges"]))
    if given:
        _refuse_misfits(given, kinds)
    if Strings in kinds and metric.name == "hamming":
        width = _string_length(sources, given.get("processor"))
    if Sets in kinds:
        given = _with_universe(metric, given, [sets for _, sets in teachers])

    checked: set[str] = set()

    def all_bands() -> Iterator[Array]:
        for name, source in teachers:
            missing = "missing" in metric.data
            yield from bands(source) if name in checked else checked_bands(source, name, missing)
            checked.add(name)

    params = settle(metric, given, width, columns, all_bands)
    recipe = recipe_for(metric, params, width)
    return _make(_kind(metric, recipe, width, [*sources.values()]), metric, params, width, recipe)


def space_for_more(space: Space, source: Any, adding: bool) -> Space:
    """Where a source meets the rows of an index: as in a one-off search, unless they are packed."""
    if isinstance(space, BitSpace) and not space.holds(source):
        return make_space("dense", space.metric.name, space.params, space.width)
    sparse = isinstance(source, Sparse) and suits_sparse(space.recipe, space.width)
    if sparse and type(space) is DenseSpace and not adding:
        return make_space("sparse", space.metric.name, space.params, space.width)
    return space


def _kind(metric: Metric, recipe: Recipe, width: int, sources: list[Any]) -> type[Space]:
    kinds = set(map(type, sources))
    if Strings in kinds:
        return LetterSpace if metric.name == "hamming" else StringSpace
    if Sets in kinds:
        return SetSpace
    if Bits in kinds:
        return BitSpace if recipe.counts else DenseSpace
    if Sparse in kinds:
        with_objects = any(source.dtype.kind == "O" for source in sources)
        return SparseSpace if suits_sparse(recipe, width) and not with_objects else DenseSpace
    if recipe.counts is None or metric.name == "cosine":  # whose searches are fast on numbers
        return DenseSpace
    return BitSpace if recipe.binary or all(side.dtype == bool for side in sources) else DenseSpace


def _refuse_misfits(given: Mapping[str, Any], kinds: set[type]) -> None:
    misfits = {
        "processor": (Strings not in kinds, "is only for strings"),
        "universe": (Sets not in kinds, "is only for sets; other rows have their columns"),
        "w": (Sets in kinds, "needs columns, which sets do not have; pass a sparse matrix"),
        "scale": (bool(kinds & {Sets, Bits}), "is for numbers, not for bits or sets"),
    }
    for key, (misfit, reason) in misfits.items():
        if misfit and given.get(key) is not None:
            raise TypeError(f"{key} {reason}")


def _string_length(sources: dict[str, Strings], processor: Any) -> int:
    firsts = (strings[:1].processed(processor, name) for name, strings in reversed(sources.items()))
    return max(1, next((len(first.texts[0]) for first in firsts if len(first)), 1))


def _with_universe(
    metric: Metric, given: Mapping[str, Any], teachers: list[Sets]
) -> Mapping[str, Any]:
    counts_absences = "universe" in metric.parameters and given.get("normalize") is not False
    if not counts_absences or given.get("universe") is not None:
        return given
    elements = set().union(*(row for sets in teachers for row in sets.sets))
    return {**given, "universe": max(1, len(elements))}


def _make(
    kind: type[Space], metric: Metric, params: dict[str, Any], width: int, recipe: Recipe
) -> Space:
    if kind in (BitSpace, SetSpace):
        assert recipe.counts is not None
        recipe = replace(recipe, formula=recipe.counts)
    return kind(metric, params, width, recipe)
