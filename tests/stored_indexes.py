"""One index of each kind of space. Run as a program, it stores them as a fixture of this format."""

import pickle
import sys

import numpy as np
from scipy.sparse import csr_array

import nearwise as nw

ROWS = np.array([[1, 0, 2], [0, 3, 1], [4, 4, 0], [1, 1, 1], [2, 0, 9]], np.float32)
TABLE = {
    "n": [1.5, None, 4, 2],
    "c": ["a", "b", "a", None],
    "o": ["s", "m", "l", "s"],
    "t": np.array(["2020-01-01", "2021-01-01", "NaT", "2020-06-01"], "M8[D]"),
}


def gradient(row):
    return 2 * row


def squares(row):
    return row @ row


def gap(u, v, power):
    return abs(u - v).max() ** power


CASES = {  # data, metric, parameters, a query
    "learnt": (ROWS, "mahalanobis", {"scale": "zscore"}, ROWS[1] + 1),
    "weighted": (ROWS, "correlation", {"w": [1, 2, 3]}, [1, 5, 2]),
    "bregman": (ROWS, "bregman", {"phi": squares, "grad": gradient}, [1, 5, 2]),
    "codes": ([["a", 1], ["b", 2**60 + 1], ["a", 3]], "hamming", {}, ["b", 2**60 + 1]),
    "sparse": (csr_array(ROWS), "hellinger", {}, [1, 5, 2]),
    "bits": (ROWS > 0, "tversky", {"alpha": 0.5}, [1, 0, 0]),
    "sets": ([{"x", 1}, {"y"}, {1, "y"}], "hamming", {}, {"y", "x"}),
    "strings": (["Paris", "Lyon", "Lille"], "osa", {"processor": str.lower}, "LYNO"),
    "letters": (["abc", "abd", "xyz"], "hamming", {}, "xbd"),
    "table": (TABLE, "gower", {"kinds": {"o": list("sml")}}, {k: v[1] for k, v in TABLE.items()}),
    "custom": (ROWS, gap, {"power": 2}, [1, 5, 2]),
}


def store(path):
    indexes = {
        name: nw.Index(data, metric, **more) for name, (data, metric, more, _) in CASES.items()
    }
    with open(path, "wb") as file:
        pickle.dump(indexes, file, 4)


if __name__ == "__main__":
    from stored_indexes import store  # so that pickles name this module, not __main__

    store(sys.argv[1])
