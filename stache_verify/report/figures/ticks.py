"""Which values to write along a side of a panel."""

import math

from stache_verify.report.figures.drawing import text_width
from stache_verify.report.figures.slices import Axis
from stache_verify.report.markup import clip
from stache_verify.space.factor import Factor

TICK_SIZE = 10
_STRIDES = [digit * 10**power for power in range(8) for digit in (1, 2, 4, 5)]


def ticks(factor: Factor, axis: Axis, bin_length: float, *, stacked: bool) -> list[tuple[float, str]]:
    """(position counted in bins, label), as many as fit. `stacked` labels stand above one another."""
    first, last = int(axis.starts[0]), int(axis.stops[-1])
    widest = max(text_width(_label(factor, code), TICK_SIZE) for code in axis.starts.tolist())
    room = (16 if stacked else widest + 4) if len(axis) <= 12 else 26 if stacked else widest + 8
    stride, origin = math.ceil(room * int(axis.widths[0]) / bin_length), first
    if factor.on_grid and stride > 1:  # round numbers, counted from zero
        stride, origin = next(round_ for round_ in _STRIDES if round_ >= stride), round(-factor.low / factor.step)
    codes = range(first + (origin - first) % stride, last + 1, stride) or [(first + last) // 2]
    bins = ((code, (code - first) // int(axis.widths[0])) for code in codes)
    return [(i + float((code - axis.starts[i] + 0.5) / axis.widths[i]), _label(factor, code)) for code, i in bins]


def _label(factor: Factor, code: int) -> str:
    """A number is never cut, which would make it another number."""
    text = str(factor.value(code))
    if not factor.labels:
        return text.removesuffix(".0")
    return clip(text if len(text) <= 14 else f"{text[:7]}…{text[-6:]}", 20)  # long labels often differ at the end
