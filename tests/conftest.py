import math
import os
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from nearwise import _ball_costs, _balls, _passes, _planning, _sampling

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("NEARWISE_EXAMPLES", 150)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The longest test goes first, so that under pytest-xdist the rest run beside it."""
    items.sort(key=lambda item: "other_instruction_sets" not in item.name)


def any_balls(space, *job):
    """Costs by which six balls always pay."""
    if not _ball_costs.suits_balls(space):
        return None
    return SimpleNamespace(most_balls=lambda *_: 6, share=lambda balls, *_: 1 / (balls + 1))


@pytest.fixture
def force(monkeypatch):
    """force(name) makes searches use that filter wherever it applies, and float tiles elsewhere."""

    def use(name):
        def choose(space, queries, rows, k, farthest, single):
            return name if name in space.filters(farthest) else "tiles"

        monkeypatch.setattr(_planning, "choose_filter", choose)
        monkeypatch.setattr(
            _passes, "ball_costs", any_balls if name == "balls" else lambda *_: None
        )
        monkeypatch.setattr(_balls, "_CLOSE", math.inf)

    return use


@pytest.fixture(params=["tiles", "screen", "boxes", "balls"])
def each_filter(request, force):
    force(request.param)


@pytest.fixture
def force_form(monkeypatch):
    """force_form(True) makes even small tiles expand, whatever the risk; False, never."""

    def use(expanded):
        monkeypatch.setattr(_sampling, "_WORTH_SAMPLING", 1)
        monkeypatch.setattr(_sampling, "_EXPANDED_COLUMNS", {"square": 1, "absolute": 1})
        monkeypatch.setattr(_sampling, "_TOLERABLE_RISK", 2 if expanded else -1)

    return use


@pytest.fixture
def run_python():
    """Runs a program in a new interpreter, and returns what it printed."""

    def run(program, timeout=120, **environment):
        result = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(program)],
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout.strip()

    return run
