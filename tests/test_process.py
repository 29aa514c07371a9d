"""Promises 6 and 7: memory, threads, signals, forks and imports."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import samples
from hypothesis import settings
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

import nearwise as nw
from nearwise import _kernels, _machine

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs fork or affinity")


def test_import_is_light(run_python):
    heavy = "{'scipy', 'sklearn', 'pandas', 'tqdm', 'psutil', 'dask'}"
    assert run_python(f"import sys, nearwise; print({heavy} & set(sys.modules))") == "set()"


@pytest.mark.parametrize("other", sorted({*_kernels.AVAILABLE} - {_kernels.INSTRUCTION_SET}))
def test_other_instruction_sets(other, run_python):
    program = f"""
        import pytest, nearwise
        nearwise.show_config()
        skip = "not (other_instruction_sets or test_docs or test_dask or test_beside_other)"
        raise SystemExit(pytest.main(["-qx", "-k", skip, {str(Path(__file__).parent)!r}]))
    """
    examples = str(settings().max_examples // 3 + 1)
    settled = {"NEARWISE_ISA": other, "NEARWISE_EXAMPLES": examples, "PYTEST_ADDOPTS": ""}
    assert f"instruction set: {other}" in run_python(program, timeout=900, **settled)


def test_unknown_instruction_set(run_python):
    with pytest.raises(AssertionError, match="NEARWISE_ISA is 'avx9'"):
        run_python("import nearwise", NEARWISE_ISA="avx9")


@linux_only
@linux_only
@pytest.mark.parametrize(
    ("given", "spins"),
    [({}, "5000"), ({"GOMP_SPINCOUNT": "77"}, "77"), ({"OMP_WAIT_POLICY": "passive"}, "0")],
)
def test_idle_threads_spin_briefly_unless_the_user_says(given, spins, run_python):
    program = f"""
        import os
        os.dup2(1, 2)
        for name in ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY"):
            os.environ.pop(name, None)
        os.environ.update({given}, OMP_DISPLAY_ENV="verbose")
        before = dict(os.environ)
        import nearwise
        assert os.environ == before
    """
    shown = run_python(program)
    if "GOMP_SPINCOUNT" not in shown:
        pytest.skip("this build does not use libgomp")
    assert f"GOMP_SPINCOUNT = '{spins}'" in shown


def test_thread_count_follows_the_environment(run_python):
    assert run_python("import nearwise; nearwise.show_config()", OMP_NUM_THREADS="3")[-2:] == " 3"
    pinned = """
        import os, nearwise
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        nearwise.show_config()
    """
    assert run_python(pinned, OMP_NUM_THREADS="").endswith("threads: 1")
    with threadpool_limits(1):
        assert _machine.default_threads() == 1


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/a/b", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "max 100000", "memory.max": "9"}),
        (
            "3:cpu,cpuacct:/gone\n2:memory:/gone",
            {
                "cpu/cpu.cfs_quota_us": "100000",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "9",
            },
        ),
    ],
)
def test_container_limits(groups, files, tmp_path, monkeypatch):
    for name, text in {"groups": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(_machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(_machine, "_OWN_CGROUPS", tmp_path / "groups")
    monkeypatch.setattr(_machine, "_cpu_quota", _machine._cpu_quota.__wrapped__)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert _machine.default_threads() == 1
    assert _machine.available_memory() <= 9


def test_container_room_counts_other_processes_but_not_cached_files(tmp_path, monkeypatch):
    files = {"groups": "0::/", "memory.max": "1000000000"}
    for name, text in {**files, "memory.stat": "anon 990000000\nfile 9000000\nshmem 0"}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(_machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(_machine, "_OWN_CGROUPS", tmp_path / "groups")
    assert list(_machine._container_room(own=5)) == [10_000_000]
    with pytest.raises(MemoryError, match=r"0\.07 GB needed"):
        nw.cdist(np.zeros((3000, 1)))


@linux_only
def test_forked_child(run_python):
    program = """
        import os, signal, numpy as np, nearwise as nw
        x = np.random.default_rng(0).random((900, 40))
        before = nw.cdist(x, threads=2)
        if child := os.fork():
            print(os.waitpid(child, 0)[1], (nw.cdist(x, threads=2) == before).all())
        else:
            signal.alarm(60)
            os._exit(int((nw.cdist(x, threads=2) != before).any()))
    """
    assert run_python(program) == "0 True"


def test_many_python_threads():
    x, y = samples.make(samples.gaussian, 300, 3000, 24)
    calls = [lambda: nw.cdist(x, y), lambda: nw.knn(x, y).indices, lambda: nw.pdist(x)] * 5
    with ThreadPoolExecutor(6) as pool:
        for result, call in zip(pool.map(lambda call: call(), calls), calls, strict=True):
            assert_array_equal(result, call())


@linux_only
@pytest.mark.usefixtures("each_filter")
def test_ctrl_c_from_another_thread_stops_a_search_and_leaves_the_index_usable():
    rows = np.random.default_rng(0).random((300_000, 32), np.float32)
    index, started, reports = nw.Index(rows), threading.Event(), []

    def report(done, total):
        reports.append(done / total)
        started.set()

    def interrupt():
        started.wait()
        os.kill(os.getpid(), 2)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        index.knn(progress=report)
    assert reports[-1] < 0.5
    assert index.knn(rows[5], 1).indices == 5


@pytest.mark.parametrize(
    ("call", "total"),
    [
        (nw.cdist, 1500**2),
        (nw.pdist, 1500 * 1499 // 2),
        (nw.knn, 1500**2),
        (lambda x, progress: nw.paired(x, x, progress=progress), 1500),
        (lambda x, progress: nw.within(x, radius=1, progress=progress), 1500**2),
    ],
)
def test_progress(call, total, capsys):
    x, reports = samples.make(samples.gaussian, 1500, 0, 40)[0], []
    call(x, progress=lambda *report: reports.append(report))
    assert reports == sorted(set(reports)) and reports[-1] == (total, total)
    call(x, progress=True)
    assert "100%" in capsys.readouterr().err
    with pytest.raises(ZeroDivisionError):
        call(x, progress=lambda *report: 1 / 0)


def test_subnormals_survive_a_library_that_turns_them_off():
    torch = pytest.importorskip("torch")
    rows = samples.make(samples.mostly_zero, 3000, 0, 2)[0]
    expected = nw.knn(rows, k=3)
    torch.set_flush_denormal(True)
    try:
        found = nw.knn(rows, k=3)
    finally:
        torch.set_flush_denormal(False)
    assert_array_equal(found.indices, expected.indices)


@linux_only
def test_child_forked_during_an_add_can_add(run_python):
    program = """
        import os, signal, nearwise as nw
        index = nw.Index([[0]])
        index.add([1])
        with index._adding[os.getpid()]:
            if child := os.fork():
                print(os.waitpid(child, 0)[1])
            else:
                signal.alarm(20)
                index.add([2])
                os._exit(len(index) - 3)
    """
    assert run_python(program) == "0"


def test_steps_that_outlast_a_wave_resume_where_they_stopped(force):
    """Sparse duplicates are all recomputed, which makes one block take many waves."""
    rows = csr_array(np.tile(np.linspace(1, 2, 60), (900, 1)))
    out = np.full((900, 900), -1.0)
    assert not nw.cdist(rows, rows, "cosine", out=out).any()
    force("tiles")
    assert_array_equal(np.diff(nw.within(rows, radius=0, metric="cosine").indptr), 899)
