import doctest
import inspect
import re
import runpy
from pathlib import Path
from types import FunctionType

import pytest

import nearwise as nw
from nearwise.dask import cdist, knn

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


def reference():
    """The signatures and docstrings of the public names, without their examples."""
    parts = []
    calls = [(f"nw.{name}", getattr(nw, name)) for name in nw.__all__ if name[0] != "_"]
    for name, call in (*calls, *((f"nearwise.dask.{c.__name__}", c) for c in (cdist, knn))):
        members = vars(call).items() if inspect.isclass(call) else ()
        methods = [(key, item) for key, item in members if key[0] != "_" and describes_itself(item)]
        parts += [f"## {name}", *describe(name, call)]
        parts += [text for key, item in methods for text in describe(f".{key}", item)]
    return "\n\n".join(parts) + "\n"


def describes_itself(member):
    return isinstance(member, property | FunctionType) and member.__doc__


def describe(name, item):
    if not isinstance(item, property):
        signature = inspect.signature(item)
        given = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
        name += str(inspect.Signature([p for p in given if p.name != "self"]))
    text = (
        inspect.getdoc(item)
        .partition("\n\nExamples\n")[0]
        .replace("Returns\n-------\n", "Returns ")
    )
    summary, _, parameters = text.partition("\n\nParameters\n----------\n")
    entries = (
        " ".join(entry.replace("\n", ". ", 1).split())
        for entry in re.split(r"\n(?=\S)", parameters)
    )
    listed = "\n".join(f"- {entry}" for entry in entries if entry)
    return [f"**`{name}`**", summary, *filter(None, [listed])]


def test_the_reference_is_the_docstrings():
    text = reference()
    assert text in (ROOT / "docs/reference.md").read_text("utf-8"), f"It should be:\n{text}"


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
