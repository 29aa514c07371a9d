"""Inputs of each kind, and an array that records how it is read."""

import numpy as np
import polars as pl
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

import nearwise as nw


class Stored:
    """No more than a shape and row slices."""

    def __init__(self, array, chunk_rows=None):
        self._array, self.shape, self.reads = array, array.shape, []
        if chunk_rows:
            self.chunks = chunk_rows, array.shape[1]

    def __getitem__(self, rows):
        assert isinstance(rows, slice) and rows.step is None
        self.reads.append(len(self._array[rows]))
        return self._array[rows].copy()


def assert_identical(found, expected):
    """Arrays, or the arrays of two search results."""
    if isinstance(expected, nw.Matches):
        found, expected = ((r.indptr, r.indices, r.distances) for r in (found, expected))
    if isinstance(expected, np.ndarray):
        found, expected = [found], [expected]
    for ours, theirs in zip(found, expected, strict=True):
        assert_array_equal(ours, theirs, strict=True)


def _numbers(rng, count):
    return rng.random((count, 40)) * (rng.random((count, 40)) < 0.3) + np.eye(40)[0]


def _sets(rng, count):
    return [{f"e{element}" for element in rng.integers(12, size=5)} for _ in range(count)]


def _with_gaps(rng, count):
    return np.where(rng.random((count, 3)) < 0.5, np.nan, rng.integers(3, size=(count, 3)))


def _words(rng, count, lengths=(0, 9)):
    return ["".join(rng.choice([*"abé"], rng.integers(*lengths))) for _ in range(count)]


def _table(rng, count):
    days = np.datetime64("2020-01-01") + rng.integers(400, size=count).astype("m8[D]")
    return pl.DataFrame(
        {"size": _with_gaps(rng, count)[:, 0], "tag": _words(rng, count, (1, 3)), "day": days}
    )


# A metric, its parameters, and a maker of rows.
KINDS = {
    "fortran": ("euclidean", {}, lambda rng, n: np.asfortranarray(_numbers(rng, n))),
    "float16": ("cosine", {}, lambda rng, n: _numbers(rng, n).astype(np.float16)),
    "learnt": ("mahalanobis", {}, lambda rng, n: rng.standard_normal((n, 3)) + 1e6),
    "scaled": ("correlation", {"scale": "zscore"}, _numbers),
    "asymmetric": ("kl", {}, _numbers),
    "gaps": ("nan_euclidean", {}, _with_gaps),
    "sparse": ("cosine", {}, lambda rng, n: csr_array(_numbers(rng, n))),
    "sparse made dense": ("correlation", {}, lambda rng, n: csr_array(_numbers(rng, n))),
    "booleans": ("jaccard", {}, lambda rng, n: _numbers(rng, n) > 0.5),
    "bits": ("hamming", {}, lambda rng, n: nw.Bits(np.packbits(_numbers(rng, n) > 0, axis=1))),
    "sets": ("russellrao", {}, _sets),
    "codes": ("hamming", {}, lambda rng, n: rng.choice(["a", "b", "c"], (n, 6))),
    "strings": ("levenshtein", {"processor": lambda text: text[1:]}, _words),
    "shares of strings": ("jaro_winkler", {}, _words),
    "letters": ("hamming", {}, lambda rng, n: _words(rng, n, (5, 6))),
    "table": ("gower", {"min_overlap": 3}, _table),
    "callable": (lambda u, v: abs(u - v).max() + u[0], {}, lambda rng, n: rng.random((n, 2))),
}


def kind(name, n, m):
    """(x, y, the keywords of a call)"""
    metric, params, make = KINDS[name]
    rng = np.random.default_rng(0)
    return make(rng, n), make(rng, m), {"metric": metric, **params}
