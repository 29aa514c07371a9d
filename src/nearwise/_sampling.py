"""Choices that a few sample rows settle. They affect speed, never a promise."""

import numpy as np

from nearwise._kernels import engine
from nearwise._metrics import BY_NAME, Metric
from nearwise._types import Array

_SAMPLE_ROWS = 96
_SAMPLE_VALUES = 1 << 18
_OUTLIER = 16  # times the median distance from a middling row
# With fewer columns, the extra work per pair outweighs the cheaper step.
_EXPANDED_COLUMNS = {"square": 48, "absolute": 16}
_WORTH_SAMPLING = 100_000_000  # column steps
_TOLERABLE_RISK = 0.02  # the share of pairs that may need recomputing
_PARALLEL = 128  # epsilons of cosine distance under which tiles of products recompute


def sample_rows(metric: Metric, rows: engine.Rows, single: bool) -> Array:
    """Evenly spread dense rows, as the metric transforms them."""
    size = min(rows.count, _SAMPLE_ROWS, max(8, _SAMPLE_VALUES // rows.columns))
    picks = np.arange(size) * rows.count // size
    picks = picks if rows.row_numbers is None else rows.row_numbers[picks]
    sample = rows.array[picks].astype("f" if single else "d", "C")
    if metric.unit_rows:
        engine.unit_rows(sample)
    return sample


@np.errstate(all="ignore")
def _typical(sample: Array) -> tuple[Array, Array]:
    """A middling row, and the offsets from it of the rows that are not outliers."""
    sample = np.where(np.isfinite(sample), sample, 0)
    middling = sample[np.argsort(abs(sample).max(axis=1))[len(sample) // 2]]
    offsets = sample - middling
    sizes = abs(offsets).max(axis=1)
    apart = np.sort(sizes[sizes > 0])
    limit = _OUTLIER * apart[len(apart) // 2] if len(apart) else 0
    return middling, offsets[np.isfinite(sizes) & (sizes <= limit)]


@np.errstate(all="ignore")
def screen_frame(metric: Metric, sample: Array) -> tuple[Array, float]:
    """The centre and scale for 8-bit codes, both exact in the sample's float type."""
    middling, offsets = _typical(sample)
    low, high = offsets.min(axis=0), offsets.max(axis=0)
    limit = 2.0 ** (np.finfo(sample.dtype).maxexp - 8)
    width = float((high - low).max()) or 1.0
    scale = float(sample.dtype.type(np.clip(255 / width, 1 / limit, limit)))
    if metric.step == "absolute":
        # Each column's least value falls on a code, so that zeros and bytes lose nothing.
        centre = low + np.floor((high - low) * (scale / 2) + 0.75) / scale
    else:
        centre = (offsets / len(offsets)).sum(axis=0)
    return np.nan_to_num(middling + centre).astype(np.float64), scale


@np.errstate(all="ignore")
def _tile_form(metric: Metric, x: Array, y: Array) -> tuple[bool, engine.Rows | None]:
    """Whether few sample pairs cancel when expanded, and the centre that helps them not to."""
    single, absolute = x.dtype == np.float32, metric.step == "absolute"
    totals = np.empty((len(x), len(y)), x.dtype)
    plain = metric if absolute else BY_NAME["sqeuclidean"]
    measure = make_measure(plain, engine.Rows(x), engine.Rows(y), single)
    engine.fill_matrix(measure, engine.RECTANGLE, totals, 1, None)
    if metric.unit_rows:
        at_risk = totals < 2 * _PARALLEL * np.finfo(x.dtype).eps
        return bool(at_risk.mean() < _TOLERABLE_RISK), None
    middling, offsets = _typical(y)
    centre = middling + offsets.mean(axis=0)
    bulks = ((np.abs if absolute else np.square)(rows - centre).sum(axis=1) for rows in (x, y))
    safe = totals > engine.cancellation_share(metric.formula, single) * np.add.outer(*bulks)
    return bool(safe.mean() > 1 - _TOLERABLE_RISK), engine.Rows(centre[np.newaxis])


def make_measure(
    metric: Metric, queries: engine.Rows, data: engine.Rows, single: bool, tile_work: int = 0
) -> engine.Measure:
    """`tile_work` is the number of column steps that will be taken in tiles.

    An expanded form saves an instruction a column, but close pairs cancel in it and must be
    recomputed one by one.
    """
    if data.entries is not None:
        return engine.SparseMeasure(metric.formula, queries, data, single)
    form: tuple[bool, engine.Rows | None] = metric.unit_rows, None
    if tile_work >= _WORTH_SAMPLING and (
        metric.unit_rows or data.columns >= _EXPANDED_COLUMNS.get(metric.step, np.inf)
    ):
        x, y = sample_rows(metric, queries, single), sample_rows(metric, data, single)
        form = _tile_form(metric, x[::2], y[len(y) > 1 :: 2])
    return engine.DenseMeasure(metric.formula, queries, data, single, *form)
