"""Chooses the space for a call's metric and data, and brings the data into it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from inspect import signature
from typing import Any, NamedTuple

import numpy as np

from nearwise._inputs import align, is_narrow, read, reordering
from nearwise._inputs.bits import Bits
from nearwise._inputs.dense import Columns, column_names, is_plain
from nearwise._inputs.items import SET_COLUMNS, Sets, is_empty_list
from nearwise._inputs.lazy import Lazy, read_lazily
from nearwise._inputs.sparse import Sparse
from nearwise._inputs.strings import Strings, is_strings, read_strings
from nearwise._inputs.tables import Table, read_table
from nearwise._metrics import BY_NAME, CUSTOM, Metric, MetricOption, find_metric, transforms
from nearwise._metrics.parameters import BY_COLUMN, is_named, settle
from nearwise._metrics.recipes import Recipe
from nearwise._spaces.base import FilterName, Rows, Space
from nearwise._spaces.bits import BitSpace
from nearwise._spaces.custom import CustomSpace, read_anything
from nearwise._spaces.deferred import adopt_by_slabs
from nearwise._spaces.dense import DenseSpace, check_values, checked_bands
from nearwise._spaces.sparse import SetSpace, SparseSpace, suits_sparse
from nearwise._spaces.strings import LetterSpace, StringSpace
from nearwise._spaces.tables import TableSpace, settle_tables
from nearwise._types import Array, Data

__all__ = [
    "ABSENT",
    "FilterName",
    "Inputs",
    "Rows",
    "Space",
    "make_space",
    "open_inputs",
    "read_more",
]

ABSENT = object()  # the queries of an index that is being built
_KINDS = {
    space.kind: space
    for space in (DenseSpace, SparseSpace, SetSpace, BitSpace, StringSpace, LetterSpace, TableSpace)
}


class Inputs(NamedTuple):
    space: Space
    x: Rows  # the same object as `y` if there was only one input
    y: Rows
    narrow: bool  # all inputs were float32 or float16


class _Like(NamedTuple):
    """What the rows that others are compared with have."""

    width: int
    columns: Columns
    strings: bool


def open_inputs(
    option: MetricOption,
    params: Mapping[str, Any],
    x: Data,
    y: Data,
    *,
    search: bool,
    stream: bool = False,
    vet: Callable[[int, int, bool], None] | None = None,
) -> Inputs:
    """Columns take the order of `y`, and a search learns from it alone. `y` may be None.

    With `stream`, rows may be `Deferred`. `vet` gets both row counts and `narrow` before any work.
    """
    metric = find_metric(option, params)
    names = ("queries", "data") if search else ("X", "Y")
    if stream:
        x, y = read_lazily(x, y, names, metric.data)
    if x is ABSENT or y is None:
        name, data = (names[1], y) if x is ABSENT else (names[0], x)
        sources, columns = {name: _read(metric, data, name, one_row=False)}, column_names(data)
    elif is_empty_list(y) and not is_empty_list(x) and "tables" not in metric.data:
        other, columns = _read(metric, x, names[0], one_row=search), None
        like = _Like(other.shape[1], None, isinstance(other, Strings))
        sources = {names[0]: other, names[1]: _read_like(metric, y, names, like, one_row=False)}
    else:
        model, columns = _read(metric, y, names[1], one_row=False), column_names(y)
        like = _Like(model.shape[1], columns, isinstance(model, Strings))
        other = model if x is y else _read_like(metric, x, names, like, one_row=search)
        sources = {names[0]: other, names[1]: model}
        if not search and params and _are_shuffled(column_names(x), columns):
            _refuse_positions(params)
    (first, source), (last, model) = next(iter(sources.items())), next(reversed(sources.items()))
    narrow = is_narrow(source) and is_narrow(model)
    if vet is not None:
        vet(len(source), len(model), narrow)
    space = _choose(option, metric, params, sources, columns, search)
    adopt = adopt_by_slabs if stream else type(space).adopt
    rows = adopt(space, model, last, True)
    queries = rows if source is model else adopt(space, source, first, False)
    return Inputs(space, queries, rows, narrow)


def read_more(space: Space, data: Data, name: str, columns: Columns) -> Any:
    """A source with the columns of an index."""
    like = _Like(space.width, columns, isinstance(space, StringSpace | LetterSpace))
    return _read_like(space.metric, data, (name, "the index"), like, one_row=True)


def make_space(kind: str, option: MetricOption, params: dict[str, Any], width: int) -> Space:
    """From settled parameters."""
    if callable(option):
        return CustomSpace(option, params, width)
    metric = BY_NAME[option]
    return _make(_KINDS[kind], metric, params, width, _recipe(metric, params, width))


def _read(metric: Metric, data: Data, name: str, one_row: bool) -> Any:
    if isinstance(data, Lazy) or (is_plain(data) and "numbers" in metric.data):
        return data
    if metric is CUSTOM:
        return read_anything(data, name, one_row=one_row)
    if "tables" in metric.data:
        return read_table(data, name, one_row=one_row)
    if "strings" in metric.data and ("numbers" not in metric.data or is_strings(data)):
        return read_strings(data, name, one_row=one_row)
    return read(data, name, metric.data, one_row=one_row)


def _read_like(
    metric: Metric, data: Data, names: tuple[str, str], like: _Like, one_row: bool
) -> Any:
    if like.strings:
        return read_strings(data, names[0], one_row=one_row)
    if "tables" in metric.data:  # whose space matches their columns
        return read_table(data, names[0], one_row=one_row)
    if is_empty_list(data):  # which says nothing of its kind
        return Sets([]) if like.width == SET_COLUMNS else np.empty((0, like.width), bool)
    if isinstance(data, Lazy) or is_plain(data):
        source: Any = data
    elif metric is CUSTOM:
        source = read_anything(data, names[0], one_row=one_row)
    else:
        source = read(data, names[0], metric.data, one_row=one_row)
    order = reordering(data, like.columns, names)
    if order and metric is not CUSTOM:  # while an error can still name the user's column
        check_values(source, names[0], "missing" in metric.data)
    return align(source, order, like.width, names)


def _are_shuffled(columns: Columns, model: Columns) -> bool:
    return columns != model and {*(columns or ())} == {*(model or ())}


def _refuse_positions(params: Mapping[str, Any]) -> None:
    for key in (*BY_COLUMN, "kinds"):
        if params.get(key) is not None and not is_named(params[key]):
            raise ValueError(
                f"X and Y have their columns in different orders, so {key} could follow either. "
                f"Put them in one order, or give {key} by column name."
            )


def _choose(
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
    if Strings not in kinds and given.get("processor") is not None:
        raise TypeError("processor is only for strings")
    if Strings in kinds and metric.name == "hamming":
        name, strings = next(
            (side for side in teachers[::-1] if len(side[1])), next(iter(sources.items()))
        )
        width = max([1, *map(len, strings[:1].processed(given.get("processor"), name).texts)])
    if Sets in kinds:
        given = _for_sets(metric, given, [sets for _, sets in teachers])
    elif given.get("universe") is not None:
        raise TypeError("universe is only for sets; other rows have their number of columns")

    def all_bands() -> Iterator[Array]:
        for name, source in teachers:
            yield from checked_bands(source, name, "missing" in metric.data)

    if kinds & {Sets, Bits} and given.get("scale") is not None:
        raise TypeError("scale is for numbers, not for bits or sets")
    params = settle(metric, given, width, columns, all_bands)
    recipe = _recipe(metric, params, width)
    kind: type[Space] = DenseSpace
    if Strings in kinds:
        kind = LetterSpace if metric.name == "hamming" else StringSpace
    elif Sets in kinds:
        kind = SetSpace
    elif Bits in kinds:
        kind = BitSpace if recipe.counts else DenseSpace
    elif Sparse in kinds:
        with_objects = any(source.dtype.kind == "O" for source in sources.values())
        kind = SparseSpace if suits_sparse(recipe, width) and not with_objects else DenseSpace
    elif recipe.counts and (recipe.binary or _are_booleans(metric, sources)):
        kind = BitSpace
    return _make(kind, metric, params, width, recipe)


def _are_booleans(metric: Metric, sources: dict[str, Any]) -> bool:
    """Cosine stays dense, so that an index of booleans still takes any query."""
    return metric.name != "cosine" and all(source.dtype == bool for source in sources.values())


def _for_sets(metric: Metric, given: Mapping[str, Any], teachers: list[Sets]) -> Mapping[str, Any]:
    if given.get("w") is not None:
        raise TypeError("w needs columns, which sets do not have; pass a sparse matrix instead")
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


def _recipe(metric: Metric, params: Mapping[str, Any], width: int) -> Recipe:
    if not params:
        return _plain_recipe(metric.name, width)
    params = dict(params)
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
