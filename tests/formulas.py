"""The whole catalogue from its formulas, one row against many, in extended precision."""

import numpy as np
import oracle
from scipy.stats import rankdata

WIDE = np.longdouble


def ratio(top, bottom, otherwise=0):
    return np.where(bottom != 0, top / np.where(bottom != 0, bottom, 1), otherwise)


def unit(rows):
    return ratio(rows, oracle.lengths(rows)[..., None])


def shares(rows):
    return rows / rows.sum(axis=-1, keepdims=True)


def kl_terms(x, y):
    t = ratio(x - y, x + y)
    series = (x - y) * t * (1 + (1 + t) * sum(t**n / (n + 2) for n in range(1, 9, 2)))
    return np.where(x == 0, y, np.where(abs(t) < 1e-2, series, x * np.log(x / y) - x + y))


def minkowski(x, y, w, p=2):
    gaps = abs(x - y) * (w > 0)
    peak = gaps.max(axis=-1, keepdims=True)
    total = (w * ratio(gaps, peak) ** p).sum(-1)
    return peak[:, 0] * (1 if p == np.inf else total ** (1 / WIDE(p)))


def cosine(x, y, w):
    return 1 - (unit(x * w**0.5) * unit(y * w**0.5)).sum(-1)


def correlation(x, y, w):
    x, y = (rows - rows[..., [w.argmax()]] for rows in (x, y))
    x, y = (rows - (rows * w).sum(-1, keepdims=True) / w.sum() for rows in (x, y))
    return np.where((x * w).any(-1) & (y * w).any(-1), cosine(x, y, w), np.nan)


def angular(x, y, w):
    u, v = unit(x), unit(y)
    angle = np.arctan2(oracle.lengths(u - v), oracle.lengths(u + v)) / np.arctan2(WIDE(1), 0)
    return np.where(x.any(-1) & y.any(-1), angle, 0.5)


def jensenshannon(x, y, w, base=np.e):
    p, q = shares(x), shares(y)
    return np.sqrt((kl_terms(p, (p + q) / 2) + kl_terms(q, (p + q) / 2)).sum(-1) / 2 / np.log(base))


def haversine(x, y, w, degrees=False, unit=None):
    angle = np.arctan2(WIDE(1), 0) / 90 if degrees else 1
    north, east = ((x - y) * angle / 2).T
    rings = np.cos(x[0] * angle) * np.cos(y[:, 0] * angle)
    near = np.sin(north) ** 2 + rings * np.sin(east) ** 2
    far = np.sin((x[0] + y[:, 0]) * angle / 2) ** 2 + rings * np.cos(east) ** 2
    return 2 * np.arctan2(abs(near) ** 0.5, abs(far) ** 0.5) * (6371.0088 if unit else 1)


def binary(coefficient):
    def distance(x, y, w, **params):
        x, y = x != 0, y != 0
        a, b, c = ((w * part).sum(-1) for part in (x & y, x & ~y, ~x & y))
        return coefficient(a, b, c, w.sum(), **params)

    return distance


FORMULAS = {
    "euclidean": minkowski,
    "sqeuclidean": lambda x, y, w: minkowski(x, y, w) ** 2,
    "cityblock": lambda x, y, w: minkowski(x, y, w, 1),
    "chebyshev": lambda x, y, w: minkowski(x, y, w, np.inf),
    "minkowski": minkowski,
    "seuclidean": lambda x, y, w, V: minkowski(x, y, 1 / WIDE(V)),
    "mahalanobis": lambda x, y, w, VI: np.sqrt(abs(((x - y) @ WIDE(VI) * (x - y)).sum(-1))),
    "canberra": lambda x, y, w: (w * ratio(abs(x - y), abs(x) + abs(y))).sum(-1),
    "braycurtis": lambda x, y, w: np.nan_to_num(
        (w * abs(x - y)).sum(-1) / (w * abs(x + y)).sum(-1), posinf=np.inf
    ),
    "nan_euclidean": lambda x, y, w: np.sqrt(
        np.nansum((x - y) ** 2, -1) / (~np.isnan(x - y)).sum(-1) * len(x)
    ),
    "cosine": cosine,
    "correlation": correlation,
    "spearman": lambda x, y, w: correlation(WIDE(rankdata(x)), WIDE(rankdata(y, axis=-1)), w),
    "angular": angular,
    "tanimoto": lambda x, y, w: oracle.paired(x, y, "tanimoto"),
    "dot": lambda x, y, w: -(x * y).sum(-1),
    "jensenshannon": jensenshannon,
    "hellinger": lambda x, y, w: oracle.lengths(shares(x) ** 0.5 - shares(y) ** 0.5) / 2**0.5,
    "bhattacharyya": lambda x, y, w: -np.log(np.sqrt(shares(x) * shares(y)).sum(-1)),
    "chisquare": lambda x, y, w: ratio((x - y) ** 2, x + y).sum(-1),
    "kl": lambda x, y, w: kl_terms(x, y).sum(-1),
    "itakura_saito": lambda x, y, w: np.where(x == y, 0, kl_terms(y, x) / y).sum(-1),
    "bregman": lambda x, y, w, phi, grad: np.array(
        [phi(x) - phi(row) - grad(row) @ (x - row) for row in y]
    ),
    "hamming": lambda x, y, w, normalize=True: (w * (x != y)).sum(-1) / w.sum() ** normalize,
    "mismatch": lambda x, y, w: ratio((w * (x != y)).sum(-1), (w * ((x != 0) | (y != 0))).sum(-1)),
    "ruzicka": lambda x, y, w: ratio((w * abs(x - y)).sum(-1), (w * np.maximum(x, y)).sum(-1)),
    "jaccard": binary(lambda a, b, c, n: ratio(b + c, a + b + c)),
    "dice": binary(lambda a, b, c, n: ratio(b + c, 2 * a + b + c)),
    "rogerstanimoto": binary(lambda a, b, c, n: 2 * (b + c) / (n + b + c)),
    "russellrao": binary(lambda a, b, c, n: (n - a) / n),
    "sokalsneath": binary(lambda a, b, c, n: ratio(2 * (b + c), a + 2 * (b + c))),
    "yule": binary(lambda a, b, c, n: ratio(2 * b * c, a * (n - a - b - c) + b * c)),
    "ochiai": binary(lambda a, b, c, n: 1 - ratio(a, np.sqrt((a + b) * (a + c)), b + c == 0)),
    "overlap": binary(lambda a, b, c, n: 1 - ratio(a, a + np.minimum(b, c), b + c == 0)),
    "tversky": binary(
        lambda a, b, c, n, alpha=1, beta=1: 1 - ratio(a, a + alpha * b + beta * c, b + c == 0)
    ),
    "set_difference": binary(lambda a, b, c, n: b),
    "symmetric_difference": binary(lambda a, b, c, n: b + c),
    "haversine": haversine,
}

# (relative, absolute) errors in float64 and in float32, as docs/metrics.md states them.
RELATIVE = (1e-12, 0), (1e-5, 0)
ABSOLUTE = (0, 1e-14), (0, 2e-6)
TOLERANCES = {
    **dict.fromkeys(["cosine", "correlation", "spearman", "tanimoto"], ABSOLUTE),
    **dict.fromkeys(["angular", "hellinger", "bhattacharyya"], ((1e-12, 1e-12), (2e-5, 2e-5))),
    **dict.fromkeys(["kl", "itakura_saito", "mahalanobis"], ((1e-11, 0), (1e-5, 0))),
    "jensenshannon": ((1e-11, 1e-14), (5e-5, 2e-6)),
    "haversine": ((1e-11, 1e-15), (1e-5, 1e-15)),
    "bregman": ((1e-11, 1e-11), (1e-5, 1e-11)),
    "dot": ((1e-12, 1e-12), (1e-5, 1e-4)),
}


@np.errstate(all="ignore")
def cdist(x, y, metric, w=None, **params):
    x, y = np.asarray(x, WIDE), np.asarray(y, WIDE)
    w = np.ones(x.shape[1], WIDE) if w is None else np.asarray(w, WIDE)
    return np.array([FORMULAS[metric](row, y, w, **params) for row in x])


@np.errstate(all="ignore")
def assert_close(result, expected, metric):
    info = np.finfo(result.dtype)
    relative, absolute = TOLERANCES.get(metric, RELATIVE)[result.dtype == np.float32]
    if metric not in TOLERANCES and expected.size and np.nanmax(expected, initial=0) <= 2:
        absolute = 1e-14 * (metric in ("russellrao", "ochiai", "overlap", "tversky", "yule"))
    tolerance = relative * abs(expected) + absolute + 200 * info.smallest_subnormal
    right = np.isfinite(expected) & (abs(result - expected) <= tolerance)
    right |= np.isnan(result) & np.isnan(expected)
    right |= (result == np.inf) & (expected * (1 + relative) >= info.max)
    assert right.all(), (np.argwhere(~right)[0], result[~right][0], expected[~right][0])
