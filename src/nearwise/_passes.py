"""Runs a search over the data, segment by segment, adding to one set of results."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from nearwise import _planning
from nearwise._ball_costs import ball_costs
from nearwise._balls import Balls, Ruler, find_balls
from nearwise._inputs.selection import Selection
from nearwise._kernels import engine
from nearwise._segments import Segment, Slabs, converted_rows, kept_filter, query_batches
from nearwise._spaces import FilterName, Rows, Space
from nearwise._spaces.dense import DenseSpace
from nearwise._types import Array

_QUERY_LEAF_ROWS = 64
_PROBES = 24  # queries that tell whether the data lies in clusters
_TILES = engine.FloatTiles()


@dataclass(slots=True)
class _Side:
    """A segment's rows as the kernels take them."""

    rows: Rows
    first_id: int
    order: Array | None = None  # the rows to use, sorted by label
    mask: Array | None = None  # or, with a filter kept for all rows, the ones to admit
    labels: Array | None = None  # each group's label, rising
    edges: Array | None = None  # where in `order` the groups start, and the last one ends

    def __len__(self) -> int:
        return len(self.rows if self.order is None else self.order)

    def for_kernels(self, space: Space) -> engine.Rows:
        return space.for_kernels(self.rows, self.order, self.first_id)


@dataclass(slots=True)
class Passes:
    space: Space
    queries: Rows
    data: Rows
    among_themselves: bool
    selection: Selection
    single: bool
    farthest: bool
    threads: int
    results: engine.Results
    report: Callable[[int], None] | None
    batches: Slabs = field(init=False)

    def __post_init__(self) -> None:
        self.batches = query_batches(self.space, self.queries, self.single)

    def search(self, segment: Segment) -> None:
        start, stop, kept = segment
        mask = None if self.selection.allowed is None else self.selection.allowed[start:stop]
        count = stop - start if mask is None else int(np.count_nonzero(mask))
        if count == 0:
            return
        side = _Side(converted_rows(self.space, self.data, segment, self.single), start)
        all_at_hand = self.among_themselves and len(side.rows) == len(self.data)
        batches = [(0, side.rows)] if all_at_hand else self.batches
        if balls := self._find_balls(side, mask, count, kept is not None):
            for first, rows in batches:
                self._answer_by_balls(_Side(rows, first), side, balls, count)
            return
        skipper = self._choose(segment, side, mask, count)
        for first, rows in batches:
            queries = _Side(rows, first)
            if isinstance(skipper, engine.Boxes):
                queries.order = self._nearby_first(queries, side, skipper)
            self._answer(queries, side, skipper, may_guess=True)

    def _find_balls(self, side: _Side, mask: Array | None, count: int, kept: bool) -> Balls | None:
        if self.farthest or self.selection.data_labels is not None:
            return None
        space, single, threads = self.space, self.single, self.threads
        n, k = len(self.queries), self.results.k
        costs = ball_costs(space, n, count, k, single, threads, kept)
        if costs is None:
            return None
        numbers = np.arange(count) if mask is None else np.flatnonzero(mask)
        probes = space.convert(self.queries[:_PROBES], single)
        ruler = Ruler(space, side.rows, single, threads)
        return find_balls(ruler, numbers, probes, self.results, costs)

    def _answer_by_balls(self, queries: _Side, side: _Side, balls: Balls, count: int) -> None:
        def limits(numbers: Array) -> Array:
            return self.results.limits(numbers + queries.first_id)

        skipped = len(queries) * count
        for numbers, members in balls.meetings(queries.rows, limits):
            ball = replace(side, order=members)
            skipper = self._new_filter(ball, len(numbers), len(members))
            self._answer(replace(queries, order=numbers), ball, skipper, may_guess=True)
            skipped -= len(numbers) * len(members)
        if self.report is not None:
            self.report(skipped)

    def _choose(
        self, segment: Segment, side: _Side, mask: Array | None, count: int
    ) -> engine.Filter:
        """Also gives the side the order or mask that the filter needs."""
        start, stop, kept = segment
        _, query_labels, data_labels = self.selection
        n = len(self.queries)
        if kept is not None and data_labels is None:
            name = self._filter_name(_planning.MANY, stop - start)
            if name != "tiles" and (
                mask is None or _planning.mask_beats_subset(name, n, count, stop - start)
            ):
                side.mask = None if mask is None else mask.view(np.uint8)
                return kept_filter(name, self.space, side.rows, segment, self.single, self.threads)
        side.order = None if mask is None else np.flatnonzero(mask)
        if query_labels is not None and data_labels is not None:
            sizes = _group(side, data_labels[start:stop])
            assert side.labels is not None
            pairs = int((np.bincount(query_labels)[side.labels] * sizes).sum())
            n, count = pairs // count, pairs // n
        return self._new_filter(side, n, count)

    def _new_filter(self, side: _Side, queries: int, count: int) -> engine.Filter:
        name = self._filter_name(queries, count)
        if name == "tiles":
            return _TILES
        rows = side.for_kernels(self.space)
        return self.space.prepare_filter(name, rows, side.edges, self.single, self.threads)

    def _filter_name(self, queries: int, rows: int) -> FilterName:
        k = self.results.k
        return _planning.choose_filter(self.space, queries, rows, k, self.farthest, self.single)

    def _nearby_first(self, queries: _Side, side: _Side, boxes: engine.Boxes) -> Array | None:
        """An order in which one query after another visits the same boxes."""
        if len(queries) <= 8 * _QUERY_LEAF_ROWS:
            return None
        tree = boxes.tree
        if not (self.among_themselves and len(queries) == len(side) == len(self.data)):
            assert isinstance(self.space, DenseSpace)
            rows = self.space.for_kernels(queries.rows)
            tree = self.space.tree(rows, None, self.single, self.threads, _QUERY_LEAF_ROWS)
        return tree.positions.astype(np.int64)

    def _run(
        self, queries: _Side, side: _Side, skipper: engine.Filter, may_guess: bool
    ) -> bytearray:
        """One pass. Returns the outcome for each query, in the order that it leaves them in."""
        groups = None
        if self.selection.query_labels is not None:
            groups = _pair_groups(queries, self.selection.query_labels[queries.first_id :], side)
        work = 0
        if isinstance(skipper, engine.FloatTiles):
            work = len(queries) * len(side) * self.space.row_work(side.rows)
        measure = self.space.measure(
            queries.for_kernels(self.space), side.for_kernels(self.space), self.single, work
        )
        outcomes = bytearray(len(queries))
        search = engine.Search(
            measure, self.results, self.among_themselves, may_guess, side.mask, outcomes
        )
        search.run(skipper, groups, self.threads, self.report)
        return outcomes

    def _to_repeat(self, queries: _Side, outcomes: bytearray, outcome: int) -> _Side:
        positions = np.flatnonzero(np.frombuffer(outcomes, np.uint8) == outcome)
        order = positions if queries.order is None else queries.order[positions]
        return _Side(queries.rows, queries.first_id, order)

    def _answer(self, queries: _Side, side: _Side, skipper: engine.Filter, may_guess: bool) -> None:
        outcomes = self._run(queries, side, skipper, may_guess)
        if engine.BAD_GUESS in outcomes:
            again = self._to_repeat(queries, outcomes, engine.BAD_GUESS)
            self._answer(again, side, skipper, may_guess=False)
        if engine.UNFILTERED in outcomes:
            again = self._to_repeat(queries, outcomes, engine.UNFILTERED)
            assert again.order is not None
            repeated = np.zeros(len(self.queries), np.uint8)
            repeated[again.first_id + again.order] = 1
            self.results.forget(repeated)
            self._answer(again, side, _TILES, may_guess=True)


def _group(side: _Side, labels: Array) -> Array:
    """Sort the side's rows by label, keeping their order within one. Returns the groups' sizes."""
    labels = labels[: len(side.rows)] if side.order is None else labels[side.order]
    # NumPy sorts 16-bit keys by radix.
    by_label = np.argsort(labels.astype(np.min_scalar_type(labels.max())), kind="stable")
    side.order = by_label if side.order is None else side.order[by_label]
    counts = np.bincount(labels)
    side.labels = np.flatnonzero(counts)
    side.edges = np.concatenate([[0], counts[side.labels].cumsum()])
    return counts[side.labels]


def _pair_groups(queries: _Side, labels: Array, side: _Side) -> Array:
    """Sort the queries by label, and list (i0, i1, j0, j1, data group) for labels on both sides."""
    _group(queries, labels)
    assert queries.labels is not None and queries.edges is not None
    assert side.labels is not None and side.edges is not None
    _, i, j = np.intersect1d(queries.labels, side.labels, assume_unique=True, return_indices=True)
    columns = queries.edges[i], queries.edges[i + 1], side.edges[j], side.edges[j + 1], j
    return np.column_stack(columns)
