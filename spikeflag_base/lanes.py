"""Sixteen-lane vectors for Numba kernels.

A value from `load` works like a number under Python's operators, and a scalar beside it is broadcast. It becomes a
portable LLVM vector, so one source compiles to AVX-512, AVX2 or NEON. Nothing is reassociated or fused, so every
processor gives the same bits. `load` and `store` check no bounds: arrays are padded to whole vectors.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike, NDArray

if TYPE_CHECKING:
    from numba.core.base import BaseContext
    from numba.core.typing import Context, Signature

LANES = 16
intrinsic: Any = extending.intrinsic  # whose callers leave out the first argument
Vector = Any  # `Lanes` in a kernel, which has no Python type
Operation = Callable[[ir.IRBuilder, ir.Value, ir.Value], ir.Value]
Lowering = tuple["Signature", Callable[..., ir.Value | None]]  # what an intrinsic gives Numba


def whole_vectors(count: int) -> int:
    """Round a count up to a multiple of `LANES`."""
    return -(-count // LANES) * LANES


def aligned_zeros(rows: int, columns: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Zeros that start on a cache line. `np.zeros` would not ask for huge pages, which large states need."""
    spare = np.full(rows * columns * np.dtype(dtype).itemsize + 64, 0, np.uint8)
    return spare[-spare.ctypes.data % 64 :][: len(spare) - 64].view(dtype).reshape(rows, columns)


class Lanes(types.Type):
    """Numba's type for a vector of `dtype`."""

    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


def _vector(dtype: types.Type) -> ir.VectorType:
    floats = {types.float32: ir.FloatType(), types.float64: ir.DoubleType()}
    width = getattr(dtype, "bitwidth", 1)  # a comparison gives single bits
    return ir.VectorType(floats.get(dtype) or ir.IntType(width), LANES)


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: object, lanes: Lanes) -> None:
        super().__init__(manager, lanes, _vector(lanes.dtype))


def _broadcast(
    context: BaseContext, builder: ir.IRBuilder, value: ir.Value, kind: types.Type, dtype: types.Type
) -> ir.Value:
    if isinstance(kind, Lanes):
        return value
    blank = _vector(dtype)(ir.Undefined)
    first = builder.insert_element(blank, context.cast(builder, value, kind, dtype), ir.IntType(32)(0))
    return builder.shuffle_vector(first, blank, _vector(types.int32)([0] * LANES))


def _dtype(*kinds: types.Type) -> types.Type | None:
    """The element type that the vectors among `kinds` share, or None."""
    dtypes = {kind.dtype for kind in kinds if isinstance(kind, Lanes)}
    return dtypes.pop() if len(dtypes) == 1 else None


def _binary(
    function: Callable[..., object],
    on_floats: Operation | None,
    on_integers: Operation | None,
    result: types.Type | None = None,
) -> None:
    """Teach Numba `function` of two vectors, or of a vector and a scalar."""

    @type_callable(function)
    def _(_typing: Context) -> Callable[[types.Type, types.Type], Lanes | None]:
        return lambda a, b: Lanes(result or dtype) if (dtype := _dtype(a, b)) else None

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        dtype = next(kind.dtype for kind in signature.args if isinstance(kind, Lanes))
        a, b = (_broadcast(context, builder, v, kind, dtype) for v, kind in zip(values, signature.args, strict=True))
        operation = on_floats if isinstance(dtype, types.Float) else on_integers
        if operation is None:
            raise TypeError(f"vectors of {dtype} have no {function.__name__}")
        return operation(builder, a, b)

    for pair in (Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes):
        lower_builtin(function, *pair)(generate)


def maximum(a: Any, b: Any) -> Any:
    """`a` where `a > b`, else `b`; so `b` where either is NaN."""
    raise NotImplementedError("for Numba kernels only")


def minimum(a: Any, b: Any) -> Any:
    """`a` where `a < b`, else `b`; so `b` where either is NaN."""
    raise NotImplementedError("for Numba kernels only")


def _comparisons(symbol: str) -> tuple[Operation, Operation]:
    return (lambda ir_, a, b: ir_.fcmp_ordered(symbol, a, b)), (lambda ir_, a, b: ir_.icmp_signed(symbol, a, b))


def _chooser(compare: Operation) -> Operation:
    return lambda ir_, a, b: ir_.select(compare(ir_, a, b), a, b)


_B = ir.IRBuilder
for _name, _floats, _integers in [
    ("add", _B.fadd, _B.add),
    ("sub", _B.fsub, _B.sub),
    ("mul", _B.fmul, _B.mul),
    ("truediv", _B.fdiv, None),
    ("lshift", None, _B.shl),
    ("rshift", None, _B.ashr),
    ("and_", None, _B.and_),
    ("or_", None, _B.or_),
    ("xor", None, _B.xor),
]:
    _binary(getattr(operator, _name), _floats, _integers)
    _binary(getattr(operator, "i" + _name.rstrip("_")), _floats, _integers)
for _name, _symbol in [("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">="), ("eq", "=="), ("ne", "!=")]:
    _binary(getattr(operator, _name), *_comparisons(_symbol), result=types.boolean)
for _function, _symbol in [(maximum, ">"), (minimum, "<")]:
    _floats, _integers = map(_chooser, _comparisons(_symbol))
    _binary(_function, _floats, _integers)


def _pointer(
    context: BaseContext, builder: ir.IRBuilder, kinds: Sequence[types.Type], values: Sequence[ir.Value]
) -> ir.Value:
    """The address of `array[index]` as a vector's; `kinds` and `values` start with the array and the index."""
    array = context.make_array(kinds[0])(context, builder, values[0])
    if hasattr(kinds[1], "types"):  # a tuple
        index = zip(cgutils.unpack_tuple(builder, values[1]), kinds[1].types, strict=True)
    else:
        index = zip(values[1:2], kinds[1:2], strict=True)
    indices = [context.cast(builder, value, kind, types.intp) for value, kind in index]
    address = cgutils.get_item_pointer(context, builder, kinds[0], array, indices)
    return builder.bitcast(address, _vector(cast(types.Array, kinds[0]).dtype).as_pointer())


@intrinsic
def load(_typing: Context, array: types.Array, index: types.Type) -> Lowering:
    """The 16 elements from `array[index]` on, along the last axis, which must be contiguous."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        return builder.load(_pointer(context, builder, signature.args, values), typ=_vector(array.dtype), align=1)

    return Lanes(array.dtype)(array, index), generate


@intrinsic
def load_complex(_typing: Context, array: types.Array, index: types.Type) -> Lowering:
    """The real and the imaginary parts of 16 elements of a 1-D complex64 array of any stride, from `index` on."""
    parts = types.UniTuple(Lanes(types.float32), 2)

    def generate(context: BaseContext, builder: ir.IRBuilder, _: Signature, values: Sequence[ir.Value]) -> ir.Value:
        source, word = context.make_array(array)(context, builder, values[0]), ir.DoubleType()
        stride, pairs = builder.extract_value(source.strides, 0), ir.VectorType(word, LANES)(ir.Undefined)
        offset = builder.mul(context.cast(builder, values[1], index, types.intp), stride)
        address = builder.bitcast(source.data, cgutils.voidptr_t)
        places = [0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15]  # so that no shuffle crosses 128 bits
        for lane, place in enumerate(places):
            address = builder.gep(address, [stride if lane else offset])
            pair = builder.load(builder.bitcast(address, word.as_pointer()), typ=word, align=1)
            pairs = builder.insert_element(pairs, pair, ir.IntType(32)(place))
        floats = builder.bitcast(pairs, ir.VectorType(ir.FloatType(), 2 * LANES))
        picks = (_vector(types.int32)([2 * place + part for place in places]) for part in (0, 1))
        return context.make_tuple(builder, parts, [builder.shuffle_vector(floats, floats, pick) for pick in picks])

    return parts(array, index), generate


@intrinsic
def store(_typing: Context, array: types.Array, index: types.Type, value: types.Type) -> Lowering:
    """Write a vector, or 16 copies of a scalar, from `array[index]` on."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]) -> None:
        vector = _broadcast(context, builder, values[2], value, array.dtype)
        builder.store(vector, _pointer(context, builder, signature.args, values), align=1)

    return types.void(array, index, value), generate


@intrinsic
def where(_typing: Context, mask: types.Type, a: types.Type, b: types.Type) -> Lowering:
    """`a` where `mask`, else `b`. Two scalars give float32 or int32."""
    dtype = _dtype(a, b) or (types.float32 if isinstance(a, types.Float) else types.int32)

    def generate(
        context: BaseContext, builder: ir.IRBuilder, _signature: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        return builder.select(
            values[0],
            _broadcast(context, builder, values[1], a, dtype),
            _broadcast(context, builder, values[2], b, dtype),
        )

    return Lanes(dtype)(mask, a, b), generate


@intrinsic
def clip(_typing: Context, x: types.Type, low: types.Type, high: types.Type) -> Lowering:
    """`x` held between two vectors or scalars."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, _signature: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        raised = context.get_function(maximum, x(x, low))(builder, values[:2])
        return context.get_function(minimum, x(x, high))(builder, [raised, values[2]])

    return x(x, low, high), generate


@intrinsic
def magnitude(_typing: Context, x: types.Type) -> Lowering:
    """The absolute value of float32 lanes."""

    def generate(
        _context: BaseContext, builder: ir.IRBuilder, _signature: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        integers = _vector(types.int32)
        unsigned = builder.and_(builder.bitcast(values[0], integers), integers([0x7FFFFFFF] * LANES))
        return builder.bitcast(unsigned, values[0].type)

    return x(x), generate


@intrinsic
def root(_typing: Context, x: types.Type) -> Lowering:
    """The square root of float32 lanes."""

    def generate(_context: BaseContext, builder: ir.IRBuilder, _: Signature, values: Sequence[ir.Value]) -> ir.Value:
        kind = ir.FunctionType(values[0].type, [values[0].type])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{LANES}f32"), values)

    return x(x), generate


@intrinsic
def to_integers(_typing: Context, x: types.Type) -> Lowering:
    """float32 as int32, rounded towards zero."""
    return Lanes(types.int32)(x), lambda _context, builder, _, values: builder.fptosi(values[0], _vector(types.int32))


@intrinsic
def widened(_typing: Context, x: types.Type) -> Lowering:
    """int16 as int32."""
    return Lanes(types.int32)(x), lambda _context, builder, _, values: builder.sext(values[0], _vector(types.int32))


@intrinsic
def to_floats(_typing: Context, x: types.Type) -> Lowering:
    """int32 as float32."""
    return Lanes(types.float32)(x), lambda _context, builder, _, values: builder.sitofp(
        values[0], _vector(types.float32)
    )


@intrinsic
def join(_typing: Context, low: types.Type, high: types.Type) -> Lowering:
    """Two int32 vectors as the halves of one uint64 vector."""

    def generate(
        _context: BaseContext, builder: ir.IRBuilder, _signature: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        wide = _vector(types.uint64)
        return builder.or_(
            builder.zext(values[0], wide), builder.shl(builder.zext(values[1], wide), wide([32] * LANES))
        )

    return Lanes(types.uint64)(low, high), generate


@intrinsic
def total(_typing: Context, x: types.Type) -> Lowering:
    """The sum of float32 lanes, added half to half."""

    def generate(
        _context: BaseContext, builder: ir.IRBuilder, _signature: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        sums = values[0]
        for half in 8, 4, 2, 1:
            turned = _vector(types.int32)([(lane + half) % LANES for lane in range(LANES)])
            sums = builder.fadd(sums, builder.shuffle_vector(sums, sums, turned))
        return builder.extract_element(sums, ir.IntType(32)(0))

    return types.float32(x), generate


@intrinsic
def interleave(_typing: Context, a: types.Type, b: types.Type) -> Lowering:
    """The lanes a0, b0, a1, b1 and so on, as two vectors."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        order = [lane // 2 + LANES * (lane % 2) for lane in range(2 * LANES)]
        halves = [
            builder.shuffle_vector(*values, _vector(types.int32)(part)) for part in (order[:LANES], order[LANES:])
        ]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(a, 2)(a, b), generate


@intrinsic
def bits(_typing: Context, mask: types.Type) -> Lowering:
    """A comparison's result as a 16-bit integer, with lane 0 in the lowest bit."""
    return types.uint16(mask), lambda _context, builder, _signature, values: builder.bitcast(
        values[0], ir.IntType(LANES)
    )


@intrinsic
def lowest_bit(_typing: Context, word: types.Type) -> Lowering:
    """The position of the lowest set bit of a nonzero uint64."""
    return types.uint64(word), lambda _context, builder, _signature, values: builder.cttz(values[0], ir.IntType(1)(1))
