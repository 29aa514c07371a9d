"""What searches return."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nearwise._types import Array

if TYPE_CHECKING:
    from scipy.sparse import csr_array

PADDING = np.iinfo(np.int64).max  # fails when used as an index, as -1 would not


class Pairs(NamedTuple):
    """Three columns of equal length, with an entry for each match."""

    query: Array
    match: Array
    distance: Array


@dataclass(frozen=True, eq=False)
class Matches:
    """Query i's matches are `indices[indptr[i]:indptr[i + 1]]`, nearest first."""

    indptr: Array
    indices: Array
    distances: Array
    n_data: int
    self_search: bool

    def pairs(self) -> Pairs:
        """The query, match and distance of every match. A self-search lists both directions."""
        queries = np.repeat(np.arange(len(self.indptr) - 1), np.diff(self.indptr))
        return Pairs(queries, self.indices, self.distances)

    def to_sparse(self) -> "csr_array[Any]":
        """A CSR array of the distances, zeros kept, for scikit-learn's `metric="precomputed"`.

        Rows stay in order of distance. In a self-search each starts with its diagonal zero.
        """
        from scipy.sparse import csr_array

        n = len(self.indptr) - 1
        if self.self_search:
            distances = np.insert(self.distances, self.indptr[:-1], 0)
            indices = np.insert(self.indices, self.indptr[:-1], np.arange(n))
            indptr = self.indptr + np.arange(n + 1)
        else:
            distances, indices, indptr = self.distances.copy(), self.indices, self.indptr
        # Parts of scikit-learn and SciPy take only 32-bit indices.
        width = np.int32 if max(len(indices), n, self.n_data) < 2**31 else np.int64
        parts = distances, indices.astype(width), indptr.astype(width)
        return csr_array(parts, shape=(n, self.n_data))

    def groups(self) -> Array:
        """A label per row of a self-search, equal for rows that a chain of matches connects."""
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import connected_components

        if not self.self_search:
            raise ValueError("groups() needs a self-search: call within(rows) without data")
        edges = np.ones(len(self.indices)), self.indices, self.indptr
        graph = csr_array(edges, shape=(self.n_data, self.n_data))
        return connected_components(graph, directed=False)[1].astype(np.int64)


@dataclass(frozen=True, eq=False)
class Neighbors:
    """Unpacks as `(distances, indices)`, both (n, k), best first.

    Where `allow` or `by` leaves fewer than k rows, the rest is distance `inf` at the largest int64.
    """

    distances: Array
    indices: Array
    n_data: int
    self_search: bool

    def __iter__(self) -> Iterator[Array]:
        return iter((self.distances, self.indices))

    def __len__(self) -> int:
        return 2

    def __getitem__(self, part: int) -> Array:
        return (self.distances, self.indices)[part]

    def pairs(self) -> Pairs:
        """As `Matches.pairs`, without the padding."""
        return self._as_matches().pairs()

    def to_sparse(self) -> "csr_array[Any]":
        """As `Matches.to_sparse`, without the padding."""
        return self._as_matches().to_sparse()

    def _as_matches(self) -> Matches:
        found = self.indices != PADDING
        indptr = np.concatenate([[0], found.sum(axis=1).cumsum()])
        return Matches(
            indptr, self.indices[found], self.distances[found], self.n_data, self.self_search
        )
