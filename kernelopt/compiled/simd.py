"""A vector of floats that lives in registers, for numba code.

LLVM's own vectoriser neither keeps a tile of sums in registers nor has an `exp`. A `Vector` is
`VECTOR_BYTES` wide and LLVM splits it over whatever registers the processor has, so the same
code runs everywhere. Arithmetic takes vectors or scalars, which are broadcast.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic, models, overload, register_model


def _vector_bytes() -> int:
    """As wide as leaves room in the registers for six sums and the operands."""
    features = config.CPU_FEATURES
    enabled = (codegen.get_host_cpu_features() if features is None else features).split(",")
    return 256 if "+avx512f" in enabled else 64


VECTOR_BYTES = _vector_bytes()
#: numba lets LLVM reorder any instruction that has no flag of its own.
_IN_ORDER = ("nsz",)
_I32 = ir.IntType(32)
#: By the width of a float: bits of mantissa, and Taylor terms for `exp2` and `log2` to rounding.
_MANTISSA = {32: 23, 64: 52}
_EXP_TERMS = {32: 7, 64: 13}
_SINE_TERMS = {32: 6, 64: 11}
_LOG_TERMS = {32: 5, 64: 11}
#: Results stay above 2 ** this, which keeps later products clear of slow subnormal numbers.
_LEAST_EXPONENT = {32: -60, 64: -500}


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.lanes = VECTOR_BYTES * 8 // dtype.bitwidth
        super().__init__(name=f"Vector({dtype}x{self.lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


class _Emitter:
    """Writes LLVM instructions on vectors of one type."""

    def __init__(self, context: Any, builder: Any, vector: Vector) -> None:
        self.context, self.builder, self.vector = context, builder, vector
        self.bits = vector.dtype.bitwidth
        self.floats = context.get_value_type(vector)
        self.integers = ir.VectorType(ir.IntType(self.bits), vector.lanes)

    def constant(self, value: float) -> Any:
        kind = self.integers if isinstance(value, int) else self.floats
        return ir.Constant(kind, [value] * self.vector.lanes)

    def broadcast(self, value: Any, kind: Any) -> Any:
        if isinstance(kind, Vector):
            return value
        scalar = self.context.cast(self.builder, value, kind, self.vector.dtype)
        first = self.builder.insert_element(ir.Constant(self.floats, None), scalar, _I32(0))
        zeros = ir.Constant(ir.VectorType(_I32, self.vector.lanes), None)
        return self.builder.shuffle_vector(first, first, zeros)

    def call(self, name: str, *operands: Any) -> Any:
        signature = ir.FunctionType(self.floats, [self.floats] * len(operands))
        full_name = f"llvm.{name}.v{self.vector.lanes}f{self.bits}"
        function = cgutils.get_or_insert_function(self.builder.module, signature, full_name)
        return self.builder.call(function, operands)

    def address(self, kind: Any, value: Any, row: Any) -> Any:
        array = self.context.make_array(kind)(self.context, self.builder, value)
        if self.context.enable_boundscheck:
            rows, width = cgutils.unpack_tuple(self.builder, array.shape)
            cgutils.do_boundscheck(self.context, self.builder, row, rows)
            cgutils.do_boundscheck(
                self.context, self.builder, row.type(self.vector.lanes - 1), width
            )
        start = self.builder.gep(array.data, [self.builder.mul(row, row.type(self.vector.lanes))])
        return self.builder.bitcast(start, self.floats.as_pointer())

    def maximum(self, x: Any, floor: Any) -> Any:
        return self.builder.select(self.builder.fcmp_ordered(">", x, floor), x, floor)

    def minimum(self, x: Any, cap: Any) -> Any:
        return self.builder.select(self.builder.fcmp_ordered("<", x, cap), x, cap)

    def polynomial(self, x: Any, coefficients: list[float]) -> Any:
        total = self.constant(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = self.call("fmuladd", total, x, self.constant(coefficient))
        return total

    def exp2(self, x: Any) -> Any:
        """2^x = 2^k 2^r, for the integer k nearest to x, which must not be large and positive."""
        build, mantissa = self.builder, _MANTISSA[self.bits]
        x = self.maximum(x, self.constant(float(_LEAST_EXPONENT[self.bits])))
        rounder = self.constant(1.5 * 2.0**mantissa)  # adding it leaves k in the lowest bits
        shifted = build.fadd(x, rounder, flags=_IN_ORDER)
        rest = build.fsub(x, build.fsub(shifted, rounder, flags=_IN_ORDER), flags=_IN_ORDER)
        series = [math.log(2) ** n / math.factorial(n) for n in range(_EXP_TERMS[self.bits])]
        fraction = build.bitcast(self.polynomial(rest, series), self.integers)
        exponent = build.shl(build.bitcast(shifted, self.integers), self.constant(mantissa))
        return build.bitcast(build.add(fraction, exponent), self.floats)

    def cos_turns(self, x: Any) -> Any:
        """cos(2 pi x) = sin(2 pi (1/4 - |x - k|)), for the integer k nearest to x."""
        build = self.builder
        rest = self.call("fabs", build.fsub(x, self.call("rint", x)))
        s = build.fsub(self.constant(0.25), rest)
        odd = range(1, 2 * _SINE_TERMS[self.bits], 2)
        series = [(-1) ** (n // 2) * (2 * math.pi) ** n / math.factorial(n) for n in odd]
        return build.fmul(s, self.polynomial(build.fmul(s, s), series))

    def log2(self, x: Any) -> Any:
        """For x = 2^k m with m near 1, k + log2(m), by the series in (m - 1) / (m + 1)."""
        build, mantissa = self.builder, self.constant(_MANTISSA[self.bits])
        bits = build.bitcast(x, self.integers)
        least = build.bitcast(self.constant(math.sqrt(0.5)), self.integers)
        k = build.ashr(build.sub(bits, least), mantissa)
        m = build.bitcast(build.sub(bits, build.shl(k, mantissa)), self.floats)
        s = build.fdiv(build.fsub(m, self.constant(1.0)), build.fadd(m, self.constant(1.0)))
        series = [2 / math.log(2) / (2 * n + 1) for n in range(_LOG_TERMS[self.bits])]
        even = self.polynomial(build.fmul(s, s), series)
        return self.call("fmuladd", s, even, build.sitofp(k, self.floats))


def _elementwise(emit: Callable[..., Any], *kinds: Any) -> Any:
    """The signature and code of an operation on vectors and broadcast scalars."""
    vector = next((kind for kind in kinds if isinstance(kind, Vector)), None)
    if vector is None:
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emitter = _Emitter(context, builder, vector)
        return emit(emitter, *map(emitter.broadcast, values, signature.args))

    return vector(*kinds), generate


def _unary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, x: _elementwise(emit, x))


def _binary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, x, y: _elementwise(emit, x, y))


def _define_operator(operation: Any, instruction: str) -> None:
    apply = _binary(lambda emitter, x, y: getattr(emitter.builder, instruction)(x, y))

    @overload(operation, jit_options={"forceinline": True})
    def implement(x, y):  # type: ignore[no-untyped-def]  # numba compares the two signatures
        if isinstance(x, Vector) or isinstance(y, Vector):
            return lambda x, y: apply(x, y)
        return None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")

absolute = _unary(lambda emitter, x: emitter.call("fabs", x))
sqrt = _unary(lambda emitter, x: emitter.call("sqrt", x))
exp2 = _unary(_Emitter.exp2)
cos_turns = _unary(_Emitter.cos_turns)
log2 = _unary(_Emitter.log2)
maximum = _binary(_Emitter.maximum)
minimum = _binary(_Emitter.minimum)
#: filled(like, value) has `value` in every lane.
filled = _binary(lambda emitter, like, value: value)


@intrinsic
def fma(_: Any, x: Any, y: Any, z: Any) -> Any:
    """x * y + z."""
    return _elementwise(lambda emitter, *operands: emitter.call("fmuladd", *operands), x, y, z)


@intrinsic
def load(_: Any, matrix: Any, row: Any) -> Any:
    """A row of a C-ordered matrix that is one vector wide."""
    vector = Vector(matrix.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _Emitter(context, builder, vector).address(matrix, *values)
        return builder.load(address, align=vector.dtype.bitwidth // 8)

    return vector(matrix, types.intp), generate


@intrinsic
def store(_: Any, matrix: Any, row: Any, vector: Any) -> Any:
    """Writes a row of a C-ordered matrix that is one vector wide."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _Emitter(context, builder, vector).address(matrix, *values[:2])
        builder.store(values[2], address, align=vector.dtype.bitwidth // 8)
        return context.get_dummy_value()

    return types.void(matrix, types.intp, Vector(matrix.dtype)), generate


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
    and transposing them takes the place of four gathers.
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
