"""Kinds of data that break distance code. Each maker returns n + m rows, the queries first."""

import numpy as np


def gaussian(rng, n, m, d, info):
    return rng.standard_normal((n + m, d))


def offset(rng, n, m, d, info):
    return gaussian(rng, n, m, d, info) + 0.01 / info.eps


def counts(rng, n, m, d, info):
    return rng.poisson(10.0 ** rng.integers(1, 5), (n + m, d)).astype(float)


def huge_column(rng, n, m, d, info):
    rows = gaussian(rng, n, m, d, info)
    rows[:, 0] = 1e5 * np.sign(rows[:, 0])
    return rows


def huge_rows(rng, n, m, d, info):
    rows = gaussian(rng, n, m, d, info)
    rows[[0, n]] *= float(info.max) / 16
    rows[rng.integers(n + m)] = 1e7
    return rows


def clusters(rng, n, m, d, info):
    centres = 100 * rng.standard_normal((5, d))
    return centres[rng.integers(5, size=n + m)] + 1e-3 * gaussian(rng, n, m, d, info)


def duplicates(rng, n, m, d, info):
    return rng.standard_normal((7, d))[rng.integers(7, size=n + m)]


def grid(rng, n, m, d, info):
    return rng.integers(-1, 2, (n + m, d)).astype(float)


def near_ties(rng, n, m, d, info):
    return duplicates(rng, n, m, d, info) * (1 + info.eps * rng.integers(-3, 4, (n + m, d)))


def sphere(rng, n, m, d, info):
    rows = gaussian(rng, n, m, d, info)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    rows[:n] *= 1e-4
    return rows


def subnormal(rng, n, m, d, info):
    return np.rint(50 * gaussian(rng, n, m, d, info)) * float(info.smallest_subnormal)


def tiny(rng, n, m, d, info):
    return gaussian(rng, n, m, d, info) * float(info.smallest_normal) ** 0.53


def vast(rng, n, m, d, info):
    return gaussian(rng, n, m, d, info) * float(info.max) ** 0.6


def every_scale(rng, n, m, d, info):
    exponents = rng.integers(info.minexp, info.maxexp - 4, (n + m, 1))
    return np.ldexp(gaussian(rng, n, m, d, info), exponents)


def worst_first(rng, n, m, d, info):
    return gaussian(rng, n, m, d, info) + np.r_[np.zeros(n), np.linspace(200, 0, m)][:, None]


def far_queries(rng, n, m, d, info):
    rows = gaussian(rng, n, m, d, info)
    rows[:n] *= 10.0 ** rng.integers(1, 9, (n, 1))
    return rows


def mostly_zero(rng, n, m, d, info):
    return rng.exponential(size=(n + m, d)) * (rng.random((n + m, d)) < min(0.3, 2 / d))


def manifold(rng, n, m, d, info):
    return rng.standard_normal((n + m, 2)) @ rng.standard_normal((2, d))


def equal_terms(rng, n, m, d, info):
    """Rounding errors in long sums all point one way."""
    return np.repeat(rng.standard_normal((n + m, 2)), -(-d // 2), axis=1)[:, :d]


def lost_terms(rng, n, m, d, info):
    """After the first column's, each product is just too small to change a running sum."""
    rows = np.full((n + m, d), 0.99 * (float(info.eps) / 2) ** 0.5)
    rows[:, 0] = 1
    rows[:, -1] = rng.uniform(-0.4, 0.4, n + m)
    return rows


def aligned_rounding(rng, n, m, d, info):
    """Every value rounds the same way in an 8-bit code, so the screen's errors add up in full."""
    rows = rng.choice([0.49, -0.49, 0.51, 1.49], (n + m, 1)) * rng.choice([1, 1, 1, -1], (n + m, d))
    rows[:, 0] = rng.choice([63, 127], n + m)
    return rows * (-1.0) ** np.arange(n + m)[:, None]


MAKERS = (
    *(gaussian, offset, huge_column, huge_rows, clusters, duplicates, grid, near_ties, sphere),
    *(subnormal, tiny, vast, every_scale, worst_first, far_queries, mostly_zero, manifold),
    *(equal_terms, lost_terms, aligned_rounding, counts),
)


def make(maker, n, m, d, dtype=np.float64, seed=0):
    rows = maker(np.random.default_rng(seed), n, m, d, np.finfo(dtype)).astype(dtype)
    return rows[:n], rows[n:]
