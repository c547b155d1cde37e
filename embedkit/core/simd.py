"""A small vocabulary of vector operations for Numba kernels.

A `Lanes` value holds one or more vectors of eight float32: one vector for eight numbers, or one per axis for
eight points. The `wide` operations make vectors of `WIDE` numbers, which fill the machine's registers.
Arithmetic broadcasts between values of one width, and with scalars. LLVM maps the operations to the machine's
own instructions. Arrays must be C-ordered, offsets count elements from the array's start, and nothing is
bounds-checked.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, codegen, config
from numba.extending import lower_builtin, models, register_model, type_callable

from embedkit.core.kernels import inlined

# The processor that Numba compiles for, which NUMBA_CPU_NAME and NUMBA_CPU_FEATURES can change.
_CHOSEN = config.CPU_FEATURES  # type: ignore[attr-defined]
_FEATURES = codegen.get_host_cpu_features() if _CHOSEN is None else _CHOSEN
AVX512 = "+avx512f" in _FEATURES.split(",")
LANES = 8
WIDE = 16 if AVX512 else LANES

# Numba supplies an intrinsic's first argument itself, which its type hints do not say.
intrinsic: Callable[..., Callable[..., Any]] = extending.intrinsic

_FLOAT, _INT, _LONG = ir.FloatType(), ir.IntType(32), ir.IntType(64)


class Lanes(types.Type):
    def __init__(self, count: int, width: int = LANES) -> None:
        self.count, self.width = count, width
        super().__init__(name=f"Lanes({count}, {width})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.ArrayType(ir.VectorType(_FLOAT, lanes.width), lanes.count))


class _Emitter:
    """LLVM's instruction builder with the idioms that the operations share."""

    def __init__(self, context: Any, builder: Any, width: int) -> None:
        self.context, self.ir, self.width = context, builder, width
        self.floats, self.ints = ir.VectorType(_FLOAT, width), ir.VectorType(_INT, width)

    def unpack(self, kind: Any, value: Any) -> Any:
        """Lanes become a list of vectors, arrays a pointer, and integers 64 bits wide."""
        if isinstance(kind, Lanes):
            return [self.ir.extract_value(value, position) for position in range(kind.count)]
        if isinstance(kind, types.Array):
            if kind.layout != "C":
                raise TypeError("Vector operations need C-ordered arrays.")
            return self.context.make_array(kind)(self.context, self.ir, value).data
        if isinstance(kind, types.Number):
            target = types.int64 if isinstance(kind, types.Integer) else types.float32
            return self.context.cast(self.ir, value, kind, target)
        return range(len(kind))

    def vectors(self, value: Any) -> list[Any]:
        if isinstance(value, list):
            return value
        return [self.splat(value if value.type == _FLOAT else self.ir.sitofp(value, _FLOAT))]

    def shuffle(self, first: Any, second: Any, picks: Any) -> Any:
        return self.ir.shuffle_vector(first, second, ir.VectorType(_INT, len(picks))(list(picks)))

    def splat(self, scalar: Any) -> Any:
        empty = ir.VectorType(scalar.type, self.width)(ir.Undefined)
        return self.shuffle(self.ir.insert_element(empty, scalar, _INT(0)), empty, [0] * self.width)

    def at(self, data: Any, offset: Any, width: int = 0) -> Any:
        kind = ir.VectorType(data.type.pointee, width or self.width)
        return self.ir.bitcast(self.ir.gep(data, [offset]), kind.as_pointer())

    def load(self, data: Any, offset: Any, width: int = 0) -> Any:
        return self.ir.load(self.at(data, offset, width), align=4)

    def step(self, offset: Any, stride: Any, times: int) -> Any:
        return self.ir.add(offset, self.ir.mul(stride, stride.type(times)))

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.ir.call(cgutils.get_or_insert_function(self.ir.module, kind, name), arguments)

    def first(self, count: Any) -> Any:
        return self.ir.icmp_signed(
            "<", self.ints(list(range(self.width))), self.splat(self.ir.trunc(count, _INT))
        )

    def bits(self, mask: Any) -> Any:
        return self.ir.zext(self.ir.bitcast(mask, ir.IntType(self.width)), _LONG)

    def across(self, vector: Any, combine: Callable[..., Any]) -> Any:
        while half := vector.type.count // 2:
            low, high = (self.shuffle(vector, vector, range(start, start + half)) for start in (0, half))
            vector = combine(low, high)
        return self.ir.extract_element(vector, _INT(0))


def _operation(result: Any, emit: Callable[..., Any], *kinds: Any) -> tuple[Any, Any]:
    """The signature and code generator of an intrinsic whose body is `emit(emitter, *arguments)`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        widths = [kind.width for kind in (result, *kinds) if isinstance(kind, Lanes)]
        emitter = _Emitter(context, builder, max(widths, default=LANES))
        value = emit(emitter, *map(emitter.unpack, signature.args, values))
        if result is types.none:
            return context.get_dummy_value()
        return cgutils.pack_array(builder, value) if isinstance(result, Lanes) else value

    return result(*kinds), generate


def _elementwise(combine: Callable[..., Any], *functions: Any) -> None:
    """Make `functions` of two arguments work on Lanes, by `combine(builder, left, right)` on each vector."""

    def result(left: Any, right: Any) -> Lanes | None:
        return max(
            (kind for kind in (left, right) if isinstance(kind, Lanes)),
            key=lambda kind: kind.count,
            default=None,
        )

    def emit(e: _Emitter, left: Any, right: Any) -> list[Any]:
        left, right = e.vectors(left), e.vectors(right)
        count = max(len(left), len(right))
        return [combine(e.ir, left[i % len(left)], right[i % len(right)]) for i in range(count)]

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _, generate = _operation(signature.return_type, emit, *signature.args)
        return generate(context, builder, signature, values)

    for function in functions:
        type_callable(function)(lambda _: result)
        for kinds in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
            lower_builtin(function, *kinds)(lower)


_elementwise(ir.IRBuilder.fadd, operator.add, operator.iadd)
_elementwise(ir.IRBuilder.fsub, operator.sub, operator.isub)
_elementwise(ir.IRBuilder.fmul, operator.mul, operator.imul)
_elementwise(ir.IRBuilder.fdiv, operator.truediv)
_elementwise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b), min)
_elementwise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b), max)


def _loads(width: int) -> tuple[Callable[..., Any], ...]:
    """The operations that make vectors, at one width."""

    def splat(_: Any, number: Any) -> Any:
        """One number in every lane."""
        return _operation(Lanes(1, width), _Emitter.vectors, number)

    def load(_: Any, array: Any, offset: Any) -> Any:
        """Consecutive numbers."""
        return _operation(Lanes(1, width), lambda e, data, start: [e.load(data, start)], array, offset)

    def splat_point(_: Any, points: Any, row: Any, axes: Any) -> Any:
        """One row of an (n, len(axes)) array in every lane."""

        def emit(e: _Emitter, data: Any, i: Any, axes: range) -> Any:
            return [e.splat(e.ir.load(e.ir.gep(data, [e.step(i.type(axis), i, len(axes))]))) for axis in axes]

        return _operation(Lanes(len(axes), width), emit, points, row, axes)

    def load_points(_: Any, planes: Any, offset: Any, stride: Any, axes: Any) -> Any:
        """Consecutive points from an array that holds each axis `stride` elements after the last."""

        def emit(e: _Emitter, data: Any, start: Any, stride: Any, axes: range) -> Any:
            return [e.load(data, e.step(start, stride, axis)) for axis in axes]

        return _operation(Lanes(len(axes), width), emit, planes, offset, stride, axes)

    return tuple(map(intrinsic, (splat, load, splat_point, load_points)))


splat, load, splat_point, load_points = _loads(LANES)
splat_wide, load_wide, splat_point_wide, load_points_wide = _loads(WIDE)


@intrinsic
def store(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """Write consecutive numbers."""

    def emit(e: _Emitter, data: Any, start: Any, vectors: Any) -> None:
        e.ir.store(vectors[0], e.at(data, start), align=4)

    return _operation(types.none, emit, array, offset, lanes)


@intrinsic
def keep_first(_: Any, lanes: Any, count: Any) -> Any:
    """Zero every lane from the `count`-th on."""

    def emit(e: _Emitter, vectors: Any, n: Any) -> Any:
        return [e.ir.select(e.first(n), vector, e.floats(None)) for vector in vectors]

    return _operation(lanes, emit, lanes, count)


def _gathered(e: _Emitter, data: Any, entries: Any, offset: Any, stride: int, length: int) -> Any:
    """A run of `length` numbers for each lane, which starts `stride` times its entry into `data`."""
    # Whole runs are loaded and then transposed: gather instructions are slower on most processors.
    parts = []
    for lane in range(e.width):
        entry = e.ir.zext(e.ir.load(e.ir.gep(entries, [e.ir.add(offset, _LONG(lane))])), _LONG)
        parts.append(e.load(data, e.ir.mul(entry, _LONG(stride)), length))
    while len(parts) > 2:
        both = range(2 * parts[0].type.count)
        parts = [e.shuffle(a, b, both) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return [e.shuffle(parts[0], parts[1], range(at, e.width * length, length)) for at in range(length)]


@intrinsic
def gather_points(_: Any, points: Any, rows: Any, offset: Any, axes: Any) -> Any:
    """The rows of an (n, len(axes)) array that eight consecutive entries of `rows` name."""

    def emit(e: _Emitter, data: Any, rows: Any, start: Any, axes: range) -> Any:
        return _gathered(e, data, rows, start, len(axes), len(axes))

    return _operation(Lanes(len(axes)), emit, points, rows, offset, axes)


@intrinsic
def gather_fours_wide(_: Any, array: Any, shift: Any, starts: Any, offset: Any) -> Any:
    """For consecutive entries of `starts`, the four numbers that lie `shift` elements after each."""

    def emit(e: _Emitter, data: Any, shift: Any, starts: Any, start: Any) -> Any:
        return _gathered(e, e.ir.gep(data, [shift]), starts, start, 1, 4)

    return _operation(Lanes(4, WIDE), emit, array, shift, starts, offset)


@intrinsic
def add_to_pair(_: Any, array: Any, offset: Any, stride: Any, lanes: Any) -> Any:
    """Add to four consecutive numbers, and to the four that lie `stride` elements later."""

    def emit(e: _Emitter, data: Any, start: Any, stride: Any, vectors: Any) -> None:
        for half in range(2):
            target = e.at(data, e.step(start, stride, half), 4)
            part = e.shuffle(vectors[0], vectors[0], range(4 * half, 4 * half + 4))
            e.ir.store(e.ir.fadd(e.ir.load(target, align=4), part), target, align=4)

    return _operation(types.none, emit, array, offset, stride, lanes)


@intrinsic
def dot(_: Any, first: Any, second: Any) -> Any:
    """The inner product of each lane's two points."""

    def emit(e: _Emitter, left: Any, right: Any) -> Any:
        return [reduce(e.ir.fadd, map(e.ir.fmul, left, right))]

    return _operation(Lanes(1, first.width), emit, first, second)


@inlined
def squared_norm(points: Any) -> Any:
    return dot(points, points)


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    """The sum of the lanes."""
    return _operation(types.float32, lambda e, vectors: e.across(vectors[0], e.ir.fadd), lanes)


@intrinsic
def add_total_to_row(_: Any, points: Any, row: Any, lanes: Any) -> Any:
    """Add the sum of the lanes' points to one row of an (n, axes) array."""

    def emit(e: _Emitter, data: Any, i: Any, vectors: Any) -> None:
        for axis, vector in enumerate(vectors):
            target = e.ir.gep(data, [e.step(i.type(axis), i, len(vectors))])
            e.ir.store(e.ir.fadd(e.ir.load(target), e.across(vector, e.ir.fadd)), target)

    return _operation(types.none, emit, points, row, lanes)


@intrinsic
def add_pair_products(_: Any, sums: Any, pairs: Any, pair: Any) -> Any:
    """Add each lane's product with `pair`. The bits of both are two int16, and those of `sums` an int32."""

    def emit(e: _Emitter, sums: Any, pairs: Any, pair: Any) -> Any:
        narrow, wide = (ir.VectorType(ir.IntType(bits), 2 * e.width) for bits in (16, 32))
        products = e.ir.mul(
            *(e.ir.sext(e.ir.bitcast(side, narrow), wide) for side in (pairs[0], e.splat(pair)))
        )
        both = e.ir.add(*(e.shuffle(products, products, range(half, 2 * e.width, 2)) for half in (0, 1)))
        return [e.ir.bitcast(e.ir.add(e.ir.bitcast(sums[0], e.ints), both), e.floats)]

    return _operation(sums, emit, sums, pairs, pair)


@intrinsic
def from_integers(_: Any, sums: Any) -> Any:
    """The numbers that `add_pair_products` has summed."""
    return _operation(sums, lambda e, bits: [e.ir.sitofp(e.ir.bitcast(bits[0], e.ints), e.floats)], sums)


@intrinsic
def at_most(_: Any, lanes: Any, limit: Any) -> Any:
    """An integer with one bit per lane, set where the lane is at most `limit`."""

    def emit(e: _Emitter, vectors: Any, limit: Any) -> Any:
        return e.bits(e.ir.fcmp_ordered("<=", vectors[0], e.splat(limit)))

    return _operation(types.int64, emit, lanes, limit)


@intrinsic
def equal_to(_: Any, integers: Any, offset: Any, value: Any) -> Any:
    """An integer with one bit for each of eight consecutive int32, set where it equals `value`."""

    def emit(e: _Emitter, data: Any, start: Any, value: Any) -> Any:
        return e.bits(e.ir.icmp_signed("==", e.load(data, start), e.splat(e.ir.trunc(value, _INT))))

    return _operation(types.int64, emit, integers, offset, value)


@intrinsic
def append_keys(_: Any, keys: Any, end: Any, highs: Any, lows: Any, offset: Any, limit: Any) -> Any:
    """Join the bits of eight numbers and eight int32 into int64, and write those of at most `limit`.

    They go to `keys[end:]`, which needs room for all eight. Returns the new end. Only with `AVX512`.
    """

    def emit(e: _Emitter, data: Any, end: Any, highs: Any, lows: Any, start: Any, limit: Any) -> Any:
        longs = ir.VectorType(_LONG, LANES)
        upper = e.ir.shl(e.ir.zext(e.ir.bitcast(highs[0], e.ints), longs), longs([32] * LANES))
        joined = e.ir.or_(upper, e.ir.zext(e.load(lows, start), longs))
        kept = e.ir.icmp_signed("<=", joined, e.splat(limit))
        packed = e.call("llvm.x86.avx512.mask.compress.v8i64", longs, joined, joined, kept)
        e.ir.store(packed, e.at(data, end), align=8)
        return e.ir.add(end, e.ir.ctpop(e.bits(kept)))

    return _operation(types.int64, emit, keys, end, highs, lows, offset, limit)


def _each_lane(name: str) -> Callable[..., Any]:
    """One of LLVM's functions of a number, on a vector."""

    def emit(e: _Emitter, vectors: Any) -> Any:
        return [e.call(f"llvm.{name}.v{e.width}f32", e.floats, *vectors)]

    def operation(_: Any, lanes: Any) -> Any:
        return _operation(lanes, emit, lanes)

    return intrinsic(operation)


absolute, sqrt, _nearest_integer = map(_each_lane, ("fabs", "sqrt", "rint"))


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The position of the lowest set bit."""
    return _operation(types.int64, lambda e, value: e.ir.cttz(value, ir.IntType(1)(1)), bits)


@intrinsic
def _power_of_two(_: Any, integers: Any) -> Any:
    def emit(e: _Emitter, vectors: Any) -> Any:
        biased = e.ir.add(e.ir.fptosi(vectors[0], e.ints), e.ints([127] * e.width))
        return [e.ir.bitcast(e.ir.shl(biased, e.ints([23] * e.width)), e.floats)]

    return _operation(integers, emit, integers)


@intrinsic
def _exponent(_: Any, lanes: Any) -> Any:
    def emit(e: _Emitter, vectors: Any) -> Any:
        biased = e.ir.lshr(e.ir.bitcast(vectors[0], e.ints), e.ints([23] * e.width))
        return [e.ir.sitofp(e.ir.sub(biased, e.ints([127] * e.width)), e.floats)]

    return _operation(lanes, emit, lanes)


@inlined
def exp2(x: Any) -> Any:
    """2 ** x to float32 accuracy, for x below 127. It is never below 2 ** -80: subnormals are slow."""
    x = max(x, -80.0)
    whole = _nearest_integer(x)
    t = (x - whole) * 0.6931471805599453
    series = 1.0 + t * (1.0 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120 + t * (1 / 720))))))
    return series * _power_of_two(whole)


@inlined
def log2(x: Any) -> Any:
    """The base-2 logarithm of positive, normal numbers, to float32 accuracy."""
    whole = _exponent(x * 1.4142135623730951)
    mantissa = x * _power_of_two(0.0 - whole)
    t = (mantissa - 1.0) / (mantissa + 1.0)
    u = t * t
    return whole + t * 2.8853900817779268 * (1.0 + u * (1 / 3 + u * (1 / 5 + u * (1 / 7))))
