"""A mixed table as Gower's rows, and their summaries in the table's own terms."""

from collections import Counter
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from nearwise._cluster.bridge import Items
from nearwise._inputs.columns import DURATIONS, NUMBERS, TIMES, Column
from nearwise._metrics import gower
from nearwise._types import Array, Data


class TableItems(Items):
    """Under gower, rows are floats with NaN for what is missing. Categories are numbered from 0,
    one column after another.
    """

    def __init__(self, table: Data, params: dict[str, Any], threads: int | None) -> None:
        super().__init__(table, "gower", params, threads)
        self.facts = self.space.params["ranges"]
        self.kinds = [self.space.params["kinds"][name] for name in self.facts]
        self.categories = [label for _, label in self.space.vocabulary]
        counts = Counter(name for name, _ in self.space.vocabulary)
        edges = accumulate((counts[name] for name in self.facts), initial=0)
        self.category_codes = [range(*span) for span in pairwise(edges)]
        zero = "", Column(np.ones(1, bool), np.zeros(1), NUMBERS)
        self.zeros = {  # where the user's 0 lies in the rows
            name: float(gower.numbers(kind, facts, zero)[0]) if kind == "numeric" else 0
            for (name, facts), kind in zip(self.facts.items(), self.kinds, strict=True)
        }

    @np.errstate(over="ignore")
    def describe(self, means: Array, frequencies: Array, dtype: np.dtype[Any]) -> dict[Any, Any]:
        """In the user's terms. Categories come commonest first."""
        summary: dict[Any, Any] = {}
        number, shares = float if dtype == np.float64 else dtype.type, frequencies.tolist()
        for name, kind, mean, codes in zip(
            self.facts, self.kinds, means.tolist(), self.category_codes, strict=True
        ):
            if kind == "nominal":
                found = sorted((c for c in codes if shares[c] > 0), key=lambda c: -shares[c])
                summary[name] = {self.categories[c]: number(shares[c]) for c in found}
            else:
                value = _in_own_units(kind, self.facts[name], self.zeros[name], mean)
                summary[name] = number(value) if isinstance(value, float) else value
        return summary


def _in_own_units(kind: Any, facts: dict[str, Any], zero: float, number: float) -> Any:
    if kind not in ("numeric", "log"):
        return number
    number = 10**number if kind == "log" else number - zero
    time = {TIMES: "M8[us]", DURATIONS: "m8[us]"}.get(facts["holds"])
    return np.rint(number / 1000).astype(time) if time else number
