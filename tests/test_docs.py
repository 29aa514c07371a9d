import doctest
import runpy
from pathlib import Path

import pytest

import nearwise as nw

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run_examples(text, name):
    test = doctest.DocTestParser().get_doctest(text.replace("```", ""), {}, name, name, 0)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted and not failed


@pytest.mark.parametrize(
    "page", [page for page in PAGES if ">>>" in page.read_text("utf-8")], ids=lambda page: page.name
)
def test_pages(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(page.read_text("utf-8"), page.name)


@pytest.mark.parametrize(
    "name", [name for name in nw.__all__ if ">>>" in (getattr(nw, name).__doc__ or "")]
)
def test_docstrings(name):
    run_examples(getattr(nw, name).__doc__, name)


def metric_table():
    lines = ["| Metric | Aliases | Distance | Parameters | Data | Edge rule |", "|---" * 6 + "|"]
    for metric in nw.metrics().values():
        lists = (", ".join(words) for words in (metric.aliases, metric.parameters, metric.data))
        cells = f"`{metric.name}`", next(lists), metric.formula, *lists, metric.edge
        lines.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
    return "\n".join(lines) + "\n"


def test_the_table_of_metrics_is_the_catalogue():
    table = metric_table()
    assert table in (ROOT / "docs/metrics.md").read_text("utf-8"), f"It should be:\n{table}"


@pytest.mark.parametrize(
    ("example", "expected"),
    [
        ("digits", "same distances: True"),
        ("near_duplicates", "versions"),
        ("penguins", "same species for 98%"),
        ("match_names", "right town, within the country"),
        ("dendrogram", "123"),
        ("accuracy_by_k", "98.9%"),
        ("distortion_by_k", "mostly male"),
    ],
)
def test_examples(example, expected, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples" / f"{example}.py"))
    assert expected in capsys.readouterr().out
