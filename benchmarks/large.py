"""Inputs and results larger than memory, and Dask. Linux only; writes up to 9 GB under TMPDIR."""

import argparse
import multiprocessing
import os
import re
import resource
import signal
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from rapidfuzz.distance import Levenshtein
from scipy import sparse
from scipy.spatial import distance

import nearwise as nw
from benchmarks.resources import INTERRUPT_AFTER, MB, interrupt_delay, with_peak

COLUMNS = 128
SLAB = 250_000  # rows made or checked at a time
K = 10

Row = tuple[str, str, str]  # the work, what was measured, and the target


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """In a new process, whose peak memory and limits are its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def best_times(*calls: Callable[[], Any], turns: int = 3) -> list[float]:
    """Taking turns spreads a noisy spell over everyone."""
    times = np.empty((turns, len(calls)))
    for turn, place in np.ndindex(times.shape):
        start = time.perf_counter()
        calls[place]()
        times[turn, place] = time.perf_counter() - start
    return times.min(axis=0).tolist()


def uniform(rows: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng([rows, seed]).random((rows, COLUMNS), np.float32)


def write_rows(path: Path, rows: int) -> np.ndarray:
    with path.open("wb") as file:
        for start in range(0, rows, SLAB):
            uniform(min(SLAB, rows - start), start).tofile(file)
        os.fsync(file.fileno())
    return mapped(path)


def mapped(path: Path) -> np.ndarray:
    return np.memmap(path, np.float32, "r").reshape(-1, COLUMNS)


def check_neighbors(found: Any, queries: np.ndarray, data: np.ndarray) -> None:
    """The first and the last query, against SciPy."""
    ends, slabs = [0, -1], (data[start : start + SLAB] for start in range(0, len(data), SLAB))
    exact = np.hstack([distance.cdist(queries[ends], slab) for slab in slabs])
    best = np.sort(np.partition(exact, K)[:, :K])
    assert_allclose(found[0][ends], best, rtol=1e-5)
    assert_allclose(np.take_along_axis(exact, found[1][ends], 1), best, rtol=1e-5)


def check_same(found: Any, expected: Any) -> None:
    for ours, theirs in zip(found, expected, strict=True):
        assert_array_equal(ours, theirs, strict=True)


def _search_file(path: Path, queries: np.ndarray, place: str) -> tuple[Any, float]:
    if place != "memory":
        resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))
    if place == "disk":
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    data = np.array(mapped(path)) if place == "memory" else mapped(path)
    return with_peak(partial(nw.knn, queries, data, K))[:2]


def memmap(folder: Path) -> Iterator[Row]:
    path, queries = folder / "rows", uniform(1000)
    write_rows(path, 8_000_000)
    expected, direct = apart(_search_file, path, queries, "memory")
    for place, label, target in (("cache", "cached", "0.8x"), ("disk", "not cached", "")):
        found, seconds = apart(_search_file, path, queries, place)
        check_same(found, expected)
        work = f"`knn` 1000x8000000x128, a 4.1 GB memmap, {label}, heap capped at 1 GB"
        yield (
            work,
            f"**{direct / seconds:.2f}x** in memory: {seconds:.2f} s, {direct:.2f} s",
            target,
        )
    check_neighbors(expected, queries, mapped(path))


def pdist(folder: Path) -> Iterator[Row]:
    x, n = uniform(66_000)[:, :3], 66_000
    out = np.memmap(folder / "out", np.float32, "w+", shape=n * (n - 1) // 2)
    (seconds,) = best_times(partial(nw.pdist, x, out=out), turns=1)
    assert_allclose(out[: n - 1], distance.cdist(x[:1], x[1:])[0], rtol=1e-5)
    assert_allclose(out[-499_500:], distance.pdist(x[-1000:]), rtol=1e-5)
    work = f"`pdist` 66000x3, {len(out):,} results into a memmap"
    yield work, f"**right at both ends**; {seconds:.1f} s", "right at both ends"


def _block_inputs(kind: str) -> tuple[Any, Any, str]:
    x, y = uniform(12_000), uniform(20_000)
    if kind == "sparse":
        x, y = (sparse.random_array((len(z), 20_000), density=0.002, rng=len(z)) for z in (x, y))
        return x.tocsr(), y.tocsr(), "cosine"
    if kind == "levenshtein":
        x, y = (
            ["".join(word) for word in np.array([*"abcdefghij"])[(z[:, :12] * 10).astype(int)]]
            for z in (x, y)
        )
    if kind == "gower":
        x, y = (z[:, :8] for z in (x, y))
    return (x > 0.5, y > 0.5, kind) if kind == "jaccard" else (x, y, kind)


def _last_corner(x: Any, y: Any, metric: str) -> Any:
    if metric == "levenshtein":
        return [[Levenshtein.distance(a, b) for b in y[-50:]] for a in x[-50:]]
    if metric == "gower":
        ranges = np.ptp(np.vstack([x, y]), axis=0)
        return abs((x[-50:, np.newaxis] - y[-50:]) / ranges).mean(axis=2)
    x, y = (z[-50:].toarray() if sparse.issparse(z) else z[-50:] for z in (x, y))
    return distance.cdist(x, y, metric)


def _blocks(kind: str, memory: str) -> tuple[float, float, int]:
    inputs = _block_inputs(kind)

    def loop() -> None:
        for _ in nw.cdist_blocks(*inputs, memory=memory):
            pass

    peak = with_peak(loop)[2]
    seconds, direct = best_times(loop, partial(nw.cdist, *inputs))
    whole = nw.cdist(*inputs)
    assert all((block == whole[at]).all() for at, block in nw.cdist_blocks(*inputs, memory=memory))
    assert_allclose(whole[-50:, -50:], _last_corner(*inputs), 1e-5, 2e-6)
    return seconds, direct, peak


def blocks(folder: Path) -> Iterator[Row]:
    kinds = ("euclidean", "correlation", "jaccard", "sparse", "gower", "levenshtein")
    for kind, memory in (*((kind, "256MB") for kind in kinds), ("euclidean", "32MB")):
        seconds, direct, peak = apart(_blocks, kind, memory)
        yield (
            f"`cdist_blocks` 12000x20000, {kind}, {memory}",
            f"**{direct / seconds:.2f}x** `cdist`: {seconds:.2f} s, {direct:.2f} s; "
            f"peak **{peak / MB:.0f} MB**",
            f"0.9x, within {memory}",
        )


def _working_memory(rows: int) -> int:
    queries, data = uniform(1000), uniform(rows)
    found, _, peak = with_peak(partial(nw.knn, queries, data, K))
    check_neighbors(found, queries, data)
    return int(peak)


def scaling(folder: Path) -> Iterator[Row]:
    sizes, queries = (200_000, 2_000_000), uniform(1000)
    few, many = best_times(*(partial(nw.knn, queries, uniform(rows), K) for rows in sizes))
    peaks = " and ".join(f"{apart(_working_memory, rows) / MB:.0f}" for rows in sizes)
    measured = f"**{many / few:.1f}x** the time: {few:.2f} s, {many:.2f} s; peaks **{peaks} MB**"
    yield "`knn` 1000x200000x128, then ten times the rows", measured, "11x, no more memory"


def _search_store(folder: Path, kind: str) -> str:
    import h5py
    import zarr

    signal.signal(signal.SIGINT, signal.default_int_handler)
    queries, rows = uniform(2000), uniform(500_000)
    with h5py.File(folder / "rows.h5", "w") as file:
        create = partial(zarr.create_array, folder / "zarr")
        create = create if kind == "Zarr" else partial(file.create_dataset, "rows")
        search = partial(nw.knn, queries, create(data=rows, chunks=(8192, COLUMNS)), K)
        found, _, peak = with_peak(search)
        seconds, direct = best_times(search, partial(nw.knn, queries, rows, K), turns=2)
        delay = max(interrupt_delay(search, after) for after in INTERRUPT_AFTER)
    check_same(found, nw.knn(queries, rows, K))
    times = f"{direct / seconds:.2f}x in memory: {seconds:.2f} s, {direct:.2f} s"
    return f"{times}; peak {peak / MB:.0f} MB; Ctrl-C in {1000 * delay:.0f} ms"


def stores(folder: Path) -> Iterator[Row]:
    for kind, packing in (("Zarr", "zstd"), ("HDF5", "uncompressed")):
        yield f"`knn` 2000x500000x128, {kind}, {packing}", apart(_search_store, folder, kind), ""


def dask(folder: Path) -> Iterator[Row]:
    import dask.array as da
    from distributed import Client, LocalCluster

    import nearwise.dask

    queries, file = uniform(4000), write_rows(folder / "rows", 1_000_000)
    rows = np.array(file)
    direct = partial(nw.knn, queries, rows, K, threads=2)
    expected = direct()
    check_neighbors(expected, queries, rows)
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):

        def search(data: Any) -> None:
            lazy = nearwise.dask.knn(queries, data, K)
            check_same(client.gather(client.compute(list(lazy))), expected)

        parts = client.scatter(np.split(rows, 8), hash=False)
        chunks = [da.from_delayed(part, (len(rows) // 8, COLUMNS), rows.dtype) for part in parts]
        held = da.concatenate(chunks)
        places = {"held by the workers": held, "in a memmap": file, "sent from the client": rows}
        searches = (partial(search, data) for data in places.values())
        *times, one = best_times(*searches, direct, turns=2)
    for place, seconds in zip(places, times, strict=True):
        work = f"Dask `knn` 4000x1000000x128, two one-thread workers, data {place}"
        yield work, f"**{one / seconds:.2f}x** direct: {seconds:.2f} s, {one:.2f} s", "0.7x"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.large", description=__doc__)
    cases = (memmap, pdist, blocks, scaling, stores, dask)
    names = ", ".join(case.__name__ for case in cases)
    parser.add_argument("pattern", nargs="?", default="", help=f"a regular expression for {names}")
    pattern = parser.parse_args().pattern
    print("| Work | Measured | Target |\n|---|---|---|")
    for case in (case for case in cases if re.search(pattern, case.__name__)):
        with TemporaryDirectory() as folder:
            for row in case(Path(folder)):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
