import doctest
import runpy
from pathlib import Path

import pytest

import nearwise as nw
from nearwise._metrics import CATALOGUE

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("page", ["README.md", "docs/usage.md"])
def test_pages(page):
    text = (ROOT / page).read_text(encoding="utf-8").replace("```", "")
    test = doctest.DocTestParser().get_doctest(text, {}, page, page, 0)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted and not failed


@pytest.mark.parametrize(
    "name", ["cdist", "pdist", "paired", "similarity", "knn", "within", "Index"]
)
def test_docstrings(name):
    test = doctest.DocTestParser().get_doctest(getattr(nw, name).__doc__, {}, name, name, 0)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted and not failed


def test_every_metric_and_alias_is_documented():
    rows = (ROOT / "docs/usage.md").read_text(encoding="utf-8").splitlines()
    for metric in CATALOGUE:
        assert any(
            row.startswith(f"| `{metric.name}` | {', '.join(metric.aliases)}") for row in rows
        )


@pytest.mark.parametrize(
    ("example", "expected"), [("digits", "same distances: True"), ("near_duplicates", "versions")]
)
def test_examples(example, expected, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{example}.py"))
    assert expected in capsys.readouterr().out
