from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kernelopt.compiled.simd import _I32, _MANTISSA, _Emitter


def _columns(builder: Any, rows: list[Any]) -> list[Any]:
    """The four columns of many vectors of four, transposed in blocks as the processor likes."""

    def shuffle(a: Any, b: Any, order: Any) -> Any:
        return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_I32, len(order)), order))

    def joined(parts: list[Any]) -> Any:
        if len(parts) == 1:
            return parts[0]
        half = len(parts) // 2
        return shuffle(joined(parts[:half]), joined(parts[half:]), [*range(4 * len(parts))])

    def mixed(a: Any, b: Any, *pattern: int) -> Any:
        """In each block of four, where 0 to 3 are of a, and 4 to 7 of b."""
        starts = range(0, len(rows), 4)
        return shuffle(a, b, [s + k % 4 + k // 4 * len(rows) for s in starts for k in pattern])

    a, b, c, d = (joined(rows[k::4]) for k in range(4))
    even = mixed(a, b, 0, 4, 2, 6), mixed(c, d, 0, 4, 2, 6)
    odd = mixed(a, b, 1, 5, 3, 7), mixed(c, d, 1, 5, 3, 7)
    return [mixed(*pair, k, k + 1, k + 4, k + 5) for k in (0, 2) for pair in (even, odd)]


@intrinsic
def cubic(_: Any, table: Any, x: Any, low: Any, bits: Any) -> Any:
    """A piecewise cubic at x, with 2^bits pieces in each octave from `low`, a power of two.

    A row of `table` has the coefficients of a piece, in a variable from -1/2 to 1/2. Loading rows
    and transposing them is quicker than four gathers.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emitter = _Emitter(context, builder, x)
        array = context.make_array(table)(context, builder, values[0])
        mantissa, integers = _MANTISSA[emitter.bits], emitter.integers
        start = builder.bitcast(emitter.broadcast(values[2], types.float64), integers)
        place = builder.sub(builder.bitcast(values[1], integers), start)
        shift = builder.fptosi(emitter.broadcast(values[3], types.intp), integers)
        indices = builder.lshr(place, builder.sub(emitter.constant(mantissa), shift))
        fraction = builder.and_(builder.shl(place, shift), emitter.constant(2**mantissa - 1))
        fraction = builder.or_(fraction, builder.bitcast(emitter.constant(1.0), integers))
        s = builder.fsub(builder.bitcast(fraction, emitter.floats), emitter.constant(1.5))
        first = builder.bitcast(array.data, ir.VectorType(emitter.floats.element, 4).as_pointer())
        rows = []
        for lane in range(x.lanes):
            index = builder.zext(builder.extract_element(indices, _I32(lane)), cgutils.intp_t)
            if context.enable_boundscheck:
                size = builder.extract_value(array.shape, 0)
                cgutils.do_boundscheck(context, builder, index, size)
            rows.append(builder.load(builder.gep(first, [index]), align=emitter.bits // 8))
        *lower, total = _columns(builder, rows)
        for coefficient in reversed(lower):
            total = emitter.call("fmuladd", total, s, coefficient)
        return total

    return x(table, x, types.float64, types.intp), generate
