"""Choices that a few sample rows settle. They affect speed, never a promise."""

from typing import NamedTuple

import numpy as np

from nearwise._inputs.dense import aligned
from nearwise._kernels import engine
from nearwise._types import Array

_SAMPLE_ROWS = 96
_SAMPLE_VALUES = 1 << 18
_OUTLIER = 16  # times the median distance from a middling row
# With fewer columns, the extra work per pair outweighs the cheaper step.
_EXPANDED_COLUMNS = {"square": 48, "absolute": 16}
_WORTH_SAMPLING = 100_000_000  # column steps
_TOLERABLE_RISK = 0.02  # the share of pairs that may need recomputing
_PLAIN = {"square": engine.Formula("square"), "absolute": engine.Formula("absolute")}


class TileForm(NamedTuple):
    """All that the bits of a dense tile depend on, besides its rows."""

    single: bool
    expanded: bool
    centre: Array | None  # one row

    def measure(
        self, formula: engine.Formula, queries: engine.Rows, data: engine.Rows
    ) -> engine.Measure:
        centre = None if self.centre is None else engine.Rows(aligned(self.centre))
        return engine.DenseMeasure(formula, queries, data, self.single, self.expanded, centre)


def _spread(count: int, columns: int) -> Array:
    """Row numbers from 0. Of that many rows, they would be all."""
    size = min(count, _SAMPLE_ROWS, max(8, _SAMPLE_VALUES // columns))
    return np.arange(size) * count // size


def sample_rows(formula: engine.Formula, rows: engine.Rows, single: bool) -> Array:
    """Evenly spread dense rows, as the metric transforms them."""
    picks = _spread(rows.count, rows.columns)
    picks = picks if rows.row_numbers is None else rows.row_numbers[picks]
    sample = rows.array[picks].astype("f" if single else "d", "C")
    if formula.unit_rows:
        engine.unit_rows(sample)
    return sample


def _mapped(formula: engine.Formula, offsets: Array) -> Array:
    if formula.linear is None:
        return offsets
    linear = formula.linear.array
    return np.asarray(offsets @ linear if linear.ndim == 2 else offsets * linear, offsets.dtype)


@np.errstate(all="ignore")
def _typical(formula: engine.Formula, sample: Array) -> tuple[Array, Array]:
    """A middling row, and the offsets from it of the rows that are not outliers."""
    sample = np.where(np.isfinite(sample), sample, 0)
    middling = sample[np.argsort(abs(sample).max(axis=1))[len(sample) // 2]]
    offsets = sample - middling
    sizes = abs(_mapped(formula, offsets)).max(axis=1)
    apart = np.sort(sizes[sizes > 0])
    limit = _OUTLIER * apart[len(apart) // 2] if len(apart) else 0
    return middling, offsets[np.isfinite(sizes) & (sizes <= limit)]


@np.errstate(all="ignore")
def screen_frame(formula: engine.Formula, sample: Array) -> tuple[Array, float]:
    """The centre and scale for 8-bit codes, both exact in the sample's float type."""
    middling, offsets = _typical(formula, sample)
    low, high = offsets.min(axis=0), offsets.max(axis=0)
    limit = 2.0 ** (np.finfo(sample.dtype).maxexp - 8)
    width = float(np.ptp(_mapped(formula, offsets), axis=0).max()) or 1.0
    scale = float(sample.dtype.type(np.clip(255 / width, 1 / limit, limit)))
    if formula.step_name == "absolute" and formula.linear is not None:
        centre = low / 2 + high / 2
    elif formula.step_name == "absolute":
        # Each column's least value falls on a code, so that zeros and bytes lose nothing.
        centre = low + np.floor((high - low) * (scale / 2) + 0.75) / scale
    else:
        centre = (offsets / len(offsets)).sum(axis=0)
    return np.nan_to_num(middling + centre).astype(np.float64), scale


@np.errstate(all="ignore")
def _try_expanding(formula: engine.Formula, x: Array, y: Array) -> tuple[bool, Array | None]:
    """Whether few sample pairs cancel when expanded, and the centre that helps them not to."""
    single, absolute = x.dtype == np.float32, formula.step_name == "absolute"
    centre = None
    if not formula.unit_rows:
        middling, offsets = _typical(formula, y)
        centre = middling + offsets.mean(axis=0)
        x, y = _mapped(formula, x - centre), _mapped(formula, y - centre)
        if not (np.isfinite(x).all() and np.isfinite(y).all()):
            return False, None
    totals = np.empty((len(x), len(y)), x.dtype)
    plain = _PLAIN["absolute" if absolute else "square"]
    measure = make_measure(plain, engine.Rows(x), engine.Rows(y), single)
    engine.fill_matrix(measure, engine.RECTANGLE, totals, 1, None)
    if centre is None:
        at_risk = totals < 2 * engine.cosine_floor(formula, single)
        return bool(at_risk.mean() < _TOLERABLE_RISK), None
    bulks = ((np.abs if absolute else np.square)(rows).sum(axis=1) for rows in (x, y))
    safe = totals > engine.cancellation_share(formula, single) * np.add.outer(*bulks)
    return bool(safe.mean() > 1 - _TOLERABLE_RISK), centre[np.newaxis]


def _is_worth_sampling(formula: engine.Formula, columns: int, tile_work: int) -> bool:
    return tile_work >= _WORTH_SAMPLING and (
        formula.unit_rows or columns >= _EXPANDED_COLUMNS.get(formula.step_name, np.inf)
    )


def sample_numbers(
    formula: engine.Formula, shape: tuple[int, int], columns: int, tile_work: int
) -> tuple[Array, Array]:
    """The rows of each side from which `tile_form` decides as it would from all."""
    if _is_worth_sampling(formula, columns, tile_work):
        return _spread(shape[0], columns), _spread(shape[1], columns)
    return np.arange(1), np.arange(1)


def tile_form(
    formula: engine.Formula, queries: engine.Rows, data: engine.Rows, single: bool, tile_work: int
) -> TileForm:
    """`tile_work` is the number of column steps that will be taken in tiles.

    An expanded form saves an instruction a column, but close pairs cancel in it and must be
    recomputed one by one.
    """
    expanded, centre = formula.unit_rows, None
    if _is_worth_sampling(formula, data.columns, tile_work):
        x, y = sample_rows(formula, queries, single), sample_rows(formula, data, single)
        expanded, centre = _try_expanding(formula, x[::2], y[len(y) > 1 :: 2])
    if centre is None and formula.linear is not None:  # left open, each block would use its own
        first = 0 if data.row_numbers is None else data.row_numbers[0]
        centre = data.array[first : first + 1].astype("f" if single else "d", "C")
    return TileForm(single, expanded, centre)


def make_measure(
    formula: engine.Formula,
    queries: engine.Rows,
    data: engine.Rows,
    single: bool,
    tile_work: int = 0,
) -> engine.Measure:
    if tile_work < _WORTH_SAMPLING:  # the same form, sooner
        return engine.DenseMeasure(formula, queries, data, single, formula.unit_rows)
    return tile_form(formula, queries, data, single, tile_work).measure(formula, queries, data)
