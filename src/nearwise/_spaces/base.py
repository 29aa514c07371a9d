"""What the calls know of a metric on one kind of data."""

from typing import Any, ClassVar, Literal, TypeAlias

from nearwise._kernels import engine
from nearwise._metrics import Metric
from nearwise._metrics.recipes import Recipe
from nearwise._types import Array

Rows: TypeAlias = Any  # what a space adopts: it has a `shape`, a length, and rows by slice or array
FilterName = Literal["tiles", "screen", "boxes", "postings", "panels", "letters"]


class Space:
    """A metric with settled parameters, and the form that its rows take.

    A source is adopted whole, which must be cheap; an Index stores the result. The kernels then
    get adopted rows a slab at a time, converted.
    """

    kind: ClassVar[str]  # its name in a pickle
    most_threads: ClassVar[int | None] = None

    def __init__(self, metric: Metric, params: dict[str, Any], width: int, recipe: Recipe) -> None:
        self.metric, self.params, self.width, self.recipe = metric, params, width, recipe
        self.formula = recipe.formula
        self.vocabulary: dict[Any, Any] = {}  # numbers for the objects in rows that are searched

    def adopt(self, source: Any, name: str, remember: bool) -> Rows:
        """`remember` is false for rows that will only be compared with remembered ones."""
        raise NotImplementedError

    def storable(self, rows: Rows) -> Rows:
        """Adopted rows as an array or sparse rows, which an index can grow."""
        return rows

    def restore(self, rows: Rows) -> Rows:
        """Adopted rows, from a pickle."""
        return rows

    def as_source(self, rows: Rows) -> Any:
        """Adopted rows, for another space to adopt."""
        return rows

    def check(self, rows: Rows, name: str, chosen: Array | None = None) -> None:
        """Name a bad value that `adopt` left to the kernels, in the rows of the mask `chosen`."""

    def converted_bytes(self, rows: Rows) -> int:
        """For each row; 0 if the kernels read them where they lie."""
        return 0

    def convert(self, rows: Rows, single: bool) -> Rows:
        return rows

    def for_kernels(self, rows: Rows, order: Array | None = None, first_id: int = 0) -> engine.Rows:
        """For converted rows."""
        return engine.Rows(rows, order, first_id)

    def row_work(self, rows: Rows) -> int:
        """About what one pair costs, in the time of a Euclidean column."""
        return self.width

    def measure(
        self, queries: engine.Rows, data: engine.Rows, single: bool, tile_work: int = 0
    ) -> engine.Measure:
        """`single` asks for float32 distances. `tile_work` is the work to be done in tiles."""
        raise NotImplementedError

    def filters(self, farthest: bool) -> tuple[FilterName, ...]:
        """Those that hold for it, besides tiles."""
        return ()

    def prepare_filter(
        self, name: FilterName, data: engine.Rows, edges: Array | None, single: bool, threads: int
    ) -> engine.Filter:
        """One of its filters for the data, in groups that start and end at `edges`."""
        raise NotImplementedError
