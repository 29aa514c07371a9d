"""What Dask's workers run. Nothing here knows of Dask."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nearwise._inputs.bits import Bits
from nearwise._inputs.dense import read_dense
from nearwise._inputs.lazy import numbering_rows
from nearwise._inputs.selection import Selection
from nearwise._inputs.sparse import to_dense
from nearwise._kernels import engine
from nearwise._matrix import Matrix, Run
from nearwise._metrics import MetricOption
from nearwise._options import FLOAT32, FLOAT64
from nearwise._request import Request
from nearwise._results import PADDING
from nearwise._sampling import TileForm
from nearwise._spaces import Inputs, Rows, Space, make_space
from nearwise._types import Array, Data


@dataclass(frozen=True)
class Job:
    """What all tasks of a call share."""

    kind: str
    metric: MetricOption
    params: dict[str, Any]  # settled
    width: int
    single: bool
    result_type: np.dtype[Any]
    threads: int

    def space(self) -> Space:
        return make_space(self.kind, self.metric, self.params, self.width)


class Block(NamedTuple):
    """A range of an input's adopted rows."""

    name: str
    numbers: range
    rows: Rows
    selection: Selection  # for these rows


def as_block(label: Block, rows: Rows) -> Block:
    return label._replace(rows=rows)


def adopt_block(job: Job, label: Block, source: Data) -> Block:
    space = job.space()
    with numbering_rows(label.name, label.numbers):
        if not isinstance(source, Bits):
            source = read_dense(source, label.name, missing="missing" in space.metric.data)
        return as_block(label, space.adopt(source, label.name, remember=False))


def pick_rows(block: Block, numbers: Array) -> Array:
    return to_dense(block.rows[numbers - block.numbers.start])


def settle_form(job: Job, shape: tuple[int, int], *picked: list[Array]) -> TileForm | None:
    deciding = (np.concatenate(parts) for parts in picked)
    return Matrix.settle(job.space(), shape, shape[0] * shape[1], job.single, False, *deciding).form


def fill_block(
    shape: tuple[int, int], square: bool, job: Job, form: TileForm | None, x: Block, y: Block
) -> Array:
    space = job.space()
    out = np.empty((len(x.rows), len(y.rows)), job.result_type)
    matrix = Matrix(space, shape, job.single, square, form)
    rows, columns = (
        Run.of(side.numbers.start, space.convert(side.rows, job.single)) for side in (x, y)
    )
    try:
        matrix.fill(rows, columns, out, job.threads, None)
    except engine.BadValue:
        _name_bad_row(space, x, y)
        raise
    return out


def _name_bad_row(space: Space, *blocks: Block) -> None:
    for block in blocks:
        with numbering_rows(block.name, block.numbers):
            space.check(block.rows, block.name)


def entry_type(job: Job) -> np.dtype[Any]:
    """Distances are narrowed only after the last merge, as they are ranked on one machine."""
    return np.dtype([("distance", FLOAT32 if job.single else FLOAT64), ("index", np.int64)])


def search_block(
    k: int, among_themselves: bool, farthest: bool, job: Job, queries: Block, data: Block
) -> Array:
    """Each query's `k` best of these data rows, padded, and by their numbers in the whole."""
    entries = np.empty((len(queries.rows), k), entry_type(job))
    entries["distance"], entries["index"] = np.inf, PADDING
    own = among_themselves and queries.numbers == data.numbers
    k = min(k, len(data.rows) - own)
    if k < 1:
        return entries
    space, labels = job.space(), (queries.selection.query_labels, data.selection.data_labels)
    request = Request(
        Inputs(space, queries.rows, data.rows, job.single),
        own,
        segments=None,
        allow=data.selection.allowed,
        by=None if labels[0] is None else labels,
        dtype=None,
        threads=job.threads,
        progress=False,
    )
    with numbering_rows("queries", queries.numbers), numbering_rows("data", data.numbers):
        distances, indices = request.nearest(k, farthest)
    np.add(indices, data.numbers.start, out=indices, where=indices != PADDING)
    entries["distance"][:, :k], entries["index"][:, :k] = distances, indices
    return entries


def keep_lists(entries: Array, **reduction: Any) -> Array:
    return entries


def merge_lists(k: int, farthest: bool, entries: Array, **reduction: Any) -> Array:
    """The `k` best of each row. NaN sorts after every number, and padding after that."""
    distances, indices = entries["distance"], entries["index"]
    keys = indices, -distances if farthest else distances, indices == PADDING
    return np.take_along_axis(entries, np.lexsort(keys)[:, :k], axis=1)


@np.errstate(over="ignore")
def take_field(entries: Array, field: str, dtype: np.dtype[Any]) -> Array:
    return entries[field].astype(dtype)
