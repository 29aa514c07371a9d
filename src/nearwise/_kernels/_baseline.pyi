from collections.abc import Callable, Sequence
from typing import Any

from nearwise._types import Array

_Progress = Callable[[int], None] | None

MOST_THIN: int
RECTANGLE: int
SQUARE_OF_SELF: int
CONDENSED: int
PAIRED: int
BAD_GUESS: int
LINE_UNIT: int
MOST_FOREST_COLUMNS: int
CERTAIN: int
ROUNDED: int
CANCELLED: int
LINKAGES: tuple[str, ...]
UNFILTERED: int

class BadValue(ValueError): ...

class Entries:
    def __init__(self, columns: Array, values: Array, width: int) -> None: ...
    def are_sorted(self, starts: Array) -> bool: ...
    def fill_sizes(self, formula: Formula, spans: Array) -> None: ...

class Rows:
    count: int
    columns: int
    array: Array
    row_numbers: Array | None
    entries: Any
    def __init__(
        self,
        array: Array,
        order: Array | None = None,
        first_id: int = 0,
        entries: Any = None,
        row_entries: int = 0,
    ) -> None: ...

class LinearMap:
    array: Array
    slack: float
    def __init__(self, array: Array, slack: float = 0) -> None: ...

class Rule:
    arrays: list[Array | None]
    def __init__(
        self, name: str, settings: Sequence[Array | None] = (), power: float = 1, total: float = 1
    ) -> None: ...

class Coefficient:
    bounds_overlap: bool
    bounds_cosine: bool
    def __init__(
        self,
        shape: str,
        top: Sequence[float] = ...,
        bottom: Sequence[float] = ...,
        empty: float = 0,
    ) -> None: ...

class Formula:
    step_name: str
    root: bool
    unit_rows: bool
    signed_values: bool
    is_plain_metric: bool
    sphere: float
    linear: LinearMap | None
    rule: Rule | None
    coefficient: Coefficient | None
    def __init__(
        self,
        step: str = "product",
        *,
        root: bool = False,
        unit_rows: bool = False,
        linear: LinearMap | None = None,
        link: str | None = None,
        gain: float = 1,
        blank: float = 1,
        sphere: float = 0,
        rule: Rule | None = None,
        coefficient: Coefficient | None = None,
    ) -> None: ...

class Measure:
    def __init__(self, formula: Formula, queries: Rows, data: Rows, single: bool) -> None: ...

class DenseMeasure(Measure):
    def __init__(
        self,
        formula: Formula,
        queries: Rows,
        data: Rows,
        single: bool,
        expanded: bool = False,
        centre: Rows | None = None,
    ) -> None: ...

class SparseMeasure(Measure): ...
class RuleMeasure(Measure): ...
class BitMeasure(Measure): ...

class CallableMeasure(Measure):
    def __init__(
        self,
        formula: Formula,
        queries: Rows,
        data: Rows,
        single: bool,
        function: Callable[[int, int], float],
    ) -> None: ...

class OverlapMeasure(Measure):
    def __init__(
        self, formula: Formula, queries: Rows, data: Rows, single: bool, overlaps: Array
    ) -> None: ...

class Scorer:
    def __init__(self, name: str, function: Callable[..., float], normalize: bool) -> None: ...

class StringMeasure(Measure):
    def __init__(
        self,
        formula: Formula,
        queries: Rows,
        data: Rows,
        single: bool,
        scorer: Scorer,
        fill: Callable[..., Any],
    ) -> None: ...

class Results:
    k: int
    def forget(self, repeated: Array) -> None: ...
    def limits(self, queries: Array) -> Array: ...

class Nearest(Results):
    def __init__(self, distances: Array, ids: Array, filled: Array, farthest: bool) -> None: ...

class Within(Results):
    entries: int
    def __init__(self, radius: float, single: bool, rows: int) -> None: ...
    def count(self, counts: Array) -> None: ...
    def move(self, cursors: Array, ids: Array, distances: Array) -> None: ...

class Filter: ...
class FloatTiles(Filter): ...

class Screen(Filter):
    def __init__(self, measure: Measure, centre: Array, scale: float, threads: int) -> None: ...

class Tree:
    positions: Array
    def __init__(
        self,
        rows: Rows,
        formula: Formula,
        single: bool,
        edges: Array | None,
        leaf_rows: int,
        threads: int,
    ) -> None: ...

class Boxes(Filter):
    tree: Tree
    def __init__(self, tree: Tree) -> None: ...

class BitPanels(Filter):
    def __init__(self, rows: Rows, edges: Array | None, threads: int) -> None: ...

class StringPanels(Filter):
    def __init__(self, rows: Rows, edges: Array | None, threads: int) -> None: ...

class Postings:
    def __init__(self, measure: Measure, edges: Array | None, threads: int) -> None: ...

class SparseFilter(Filter):
    def __init__(self, postings: Postings) -> None: ...

class Search:
    def __init__(
        self,
        measure: Measure,
        results: Results,
        among_themselves: bool,
        may_guess: bool,
        allowed: Array | None,
        outcomes: bytearray,
    ) -> None: ...
    def run(
        self, skipper: Filter, groups: Array | None, threads: int, progress: _Progress
    ) -> None: ...

class TileAssignment:
    labels: Array
    def __init__(self, measure: Measure) -> None: ...
    def update(self, drifts: Array, threads: int) -> None: ...

class ScreenAssignment:
    labels: Array
    def __init__(self, measure: Measure) -> None: ...
    def regroup(self, measure: Measure) -> None: ...
    def update(self, screen: Screen, drifts: Array, threads: int) -> int: ...

class SparseAssignment:
    labels: Array
    distances: Array
    doubts: Array
    def __init__(self, rows: Rows, centres: Rows) -> None: ...
    def update(self, threads: int) -> None: ...

class ClusterSums:
    members: Array
    def __init__(self, rows: Rows, columns: int, weights: Array, k: int) -> None: ...
    def update(self, labels: Array, threads: int) -> None: ...

class Forest:
    merged: int
    def __init__(self, ids: Array, distances: Array, merges: Array) -> None: ...
    def grow(self) -> bool: ...
    def doubts(self) -> tuple[Array, Array]: ...
    def learn(self, rows: Array, ids: Array, distances: Array) -> None: ...

class BoxForest(Forest):
    def __init__(self, boxes: Tree, formula: Formula, merges: Array) -> None: ...
    def typical_scan(self) -> int: ...
    def grow_all(self, threads: int) -> None: ...

def agglomerate(
    matrix: Array, method: str, merges: Array, exponent: int, progress: _Progress
) -> None: ...
def spread_band(band: Array, start: int, stop: int, matrix: Array) -> None: ...
def extremes(rows: Rows) -> tuple[float, float]: ...
def move_centres(
    sums: ClusterSums, centres: Rows, on_sphere: bool, drifts: Array, threads: int
) -> None: ...
def lower_costs(line: Array, costs: Array, weights: Array, unit: float) -> float: ...
def nearest_summaries(
    formula: Formula, rows: Array, nominal: Array, means: Array, frequencies: Array, threads: int
) -> tuple[Array, Array]: ...
def tally_table(
    rows: Array, labels: Array, weights: Array, nominal: Array, periods: Array, counts: Array
) -> Array: ...
def cheapest_merges(
    measure: Measure, sizes: Array, costs: Array, partners: Array, threads: int
) -> None: ...
def disjoint_pairs(a: Array, b: Array, n: int) -> Array: ...
def number_clusters(merges: Array) -> None: ...
def fill_matrix(
    measure: Measure, layout: int, array: Array, threads: int, progress: _Progress
) -> None: ...
def small_matrix(
    formulas: dict[str, Formula], metric: object, layout: int, x: object, y: object
) -> Array | None: ...
def pack_letters(texts: list[str]) -> tuple[Array, Array, list[int]]: ...
def read_lists(rows: list[Any]) -> Array | None: ...
def number_items(
    groups: list[Any], known: dict[Any, int], first: int, step: int
) -> tuple[Array, Array, dict[Any, int]]: ...
def count_overlaps(x: list[Any], y: list[Any], paired: bool) -> Array | None: ...
def sort_entries(given: Entries, starts: Array, target: Entries) -> None: ...
def sort_rows(starts: Array, ids: Array, distances: Array, threads: int) -> None: ...
def unit_rows(rows: Array) -> None: ...
def rows_from_columns(columns: Array, rows: Array) -> None: ...
def rows_near_one(rows: Array) -> Array: ...
def weighted_rows(roots: Array, rows: Array) -> Array: ...
def sphere_rows(turn: float, pole: float, places: Array) -> Array: ...
def centred_rows(rows: Array) -> Array: ...
def share_rows(rows: Array) -> Array: ...
def halved_rows(mass: float, rows: Array) -> Array: ...
def widen_ranges(band: Array, low: Array, high: Array) -> None: ...
def centre_columns(band: Array, low: Array, factors: Array) -> tuple[Array, ...]: ...
def cancellation_share(formula: Formula, single: bool) -> float: ...
def cosine_floor(formula: Formula, single: bool) -> float: ...
def follows_from_overlap(formula: Formula) -> bool: ...
def openmp_threads() -> int: ...
def before_fork() -> None: ...
def has_openmp() -> bool: ...
