"""A pytest plugin for slow builds: each value of each parameter, but not each combination."""

import random

import pytest


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    covered: set[tuple[str, ...]] = set()
    dropped = set()
    for item in random.Random(0).sample(items, len(items)):
        if case := getattr(item, "callspec", None):
            test = item.nodeid.partition("[")[0]
            values = {(test, name, repr(value)) for name, value in case.params.items()}
            if values <= covered:
                dropped.add(item)
            covered |= values
    config.hook.pytest_deselected(items=list(dropped))
    items[:] = [item for item in items if item not in dropped]
