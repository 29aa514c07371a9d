"""Tables of mixed columns, as rows of numbers with NaN for what is missing."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nearwise._inputs.columns import NOTHING, Column
from nearwise._inputs.dense import clean_copy
from nearwise._inputs.tables import Table
from nearwise._metrics import gower
from nearwise._spaces.base import Rows
from nearwise._spaces.dense import DenseSpace
from nearwise._types import Array

_LINE_COLUMNS = 8  # fill a cache line; more are faster to write apart and then transpose


def settle_tables(given: Mapping[str, Any], teachers: list[tuple[str, Table]]) -> dict[str, Any]:
    """The last table gives the columns their order, and the last with names, their names."""
    model = next((table for _, table in reversed(teachers) if table.named), teachers[-1][1])
    names = list(given.get("ranges") or model.columns)
    tables = [(name, _matched(table, name, names, model.named)) for name, table in teachers]
    return gower.settle(
        given,
        {key: [(_place(name, key), columns[key]) for name, columns in tables] for key in names},
    )


def _place(name: str, column: Any) -> str:
    return f"{name} column {column!r}"


def _matched(table: Table, name: str, names: list[Any], by_name: bool) -> dict[Any, Column]:
    if table.named and by_name:
        absent = [key for key in names if key not in table.columns]
        extra = [key for key in table.columns if key not in names]
        if absent or extra:
            fault = f"lacks the columns {absent}" if absent else f"alone has the columns {extra}"
            raise ValueError(f"{name} {fault}; give both tables the same ones")
        return table.columns
    if len(table.columns) != len(names):
        raise ValueError(
            f"{name} has {len(table.columns)} columns but the other table has {len(names)}; "
            "they must have the same number"
        )
    return dict(zip(names, table.columns.values(), strict=True))


class TableSpace(DenseSpace):
    kind = "table"

    def adopt(self, source: Any, name: str, remember: bool) -> Rows:
        ranges, kinds = self.params["ranges"], self.params["kinds"]
        names = list(ranges)
        by_name = names != list(range(len(names))) or {*names} == {*source.columns}
        columns = _matched(source, name, names, by_name)
        rows = np.empty(source.shape, order="C" if len(names) <= _LINE_COLUMNS else "F")
        for values, (key, facts) in zip(rows.T, ranges.items(), strict=True):
            column, kind = columns[key], kinds[key]
            if facts["holds"] == NOTHING and facts["inferred"] and "levels" not in facts:
                self._refuse_late_values(column, _place(name, key), remember)
                values[:] = np.nan
                continue
            placed = _place(name, key), column
            gower.check_column(kind, facts, placed, source.typed)
            if kind == "nominal":
                numbers = self._codes(key, column, remember)
            else:
                numbers = gower.numbers(kind, facts, placed)
            if len(numbers) == len(values):
                values[:] = numbers
            else:
                values[:] = np.nan
                values[column.known] = numbers
        return rows if rows.flags.c_contiguous else clean_copy(rows)

    def _refuse_late_values(self, column: Column, place: str, remember: bool) -> None:
        if remember and column.holds != NOTHING:
            raise ValueError(
                f"{place} had no values to learn its kind and range from; build the index anew"
            )

    def _codes(self, key: Any, column: Column, remember: bool) -> Array:
        known = self.vocabulary
        if remember:
            return gower.by_label(column, lambda label: known.setdefault((key, label), len(known)))
        return gower.by_label(column, lambda label: known.get((key, label), -1))
