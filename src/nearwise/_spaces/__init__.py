"""Brings a call's data into the space of its metric."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from nearwise._inputs import is_narrow
from nearwise._inputs.dense import column_names
from nearwise._inputs.items import Sets
from nearwise._inputs.lazy import read_lazily
from nearwise._metrics import MetricOption, find_metric
from nearwise._spaces.base import FilterName, Rows, Space
from nearwise._spaces.choosing import choose_space, make_space, space_for_more
from nearwise._spaces.deferred import adopt_by_slabs
from nearwise._spaces.overlaps import intersected
from nearwise._spaces.reading import ABSENT, read_more, read_sources, refuse_positions
from nearwise._types import Data

__all__ = [
    "ABSENT",
    "FilterName",
    "Inputs",
    "Rows",
    "Space",
    "make_space",
    "open_inputs",
    "read_more",
    "space_for_more",
]


class Inputs(NamedTuple):
    space: Space
    x: Rows  # the same object as `y` if there was only one input
    y: Rows
    narrow: bool  # all inputs were float32 or float16


def open_inputs(
    option: MetricOption,
    params: Mapping[str, Any],
    x: Data,
    y: Data,
    *,
    search: bool,
    stream: bool = False,
    paired: bool = False,
    portable: bool = False,
    vet: Callable[[int, int, bool], None] | None = None,
) -> Inputs:
    """Columns take the order of `y`, and a search learns from it alone. `y` may be None.

    With `stream`, rows may be `Deferred`. `vet` gets both row counts and `narrow` before any work.
    With `paired`, only row i meets row i. With `portable`, `make_space` can make the space again.
    """
    metric = find_metric(option, params)
    names = ("queries", "data") if search else ("X", "Y")
    if stream:
        x, y = read_lazily(x, y, names, metric.data)
    sources, columns = read_sources(metric, x, y, names, one_row=search)
    if params and not search:
        refuse_positions(params, column_names(x), columns)
    (first, source), (last, model) = next(iter(sources.items())), next(reversed(sources.items()))
    narrow = is_narrow(source) and is_narrow(model)
    if vet is not None:
        vet(len(source), len(model), narrow)
    space = choose_space(option, metric, params, sources, columns, search)
    two_sets = isinstance(source, Sets) and source is not model
    if two_sets and not portable and (counted := intersected(space, source, model, paired)):
        return Inputs(*counted, narrow)
    adopt = adopt_by_slabs if stream else type(space).adopt
    rows = adopt(space, model, last, True)
    queries = rows if source is model else adopt(space, source, first, False)
    return Inputs(space, queries, rows, narrow)
