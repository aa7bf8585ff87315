"""The op table. Each op declares its operands, attribute, effect, convergence and result uniformity.

`operands` lists names in order: `name?` may be absent, and `*name` is all the rest. `Operands` turns each name into a
property of instructions, and `Attributes` does so for the attributes. `ir.verifier` has each op's typing rule.
"""

from collections.abc import Sequence
from enum import IntEnum
from functools import cache
lazy from typing import Any

from coopdsl.ir.attributes import (
    Barrier,
    Builtin,
    Combiner,
    LoopHint,
    MatrixAccess,
    MatrixPrefetch,
    Precision,
    Reduction,
    ScalarAccess,
    TensorSetter,
    VoteKind,
    WaveFold,
)
from coopdsl.ir.types import CoopMat
lazy from coopdsl.ir.nodes import Function, Inst, Value


class Effect(IntEnum):
    PURE = 0  # the operands alone decide the result
    READ = 1  # it depends on memory or on other invocations, but may be removed if it is unused
    WRITE = 2
    CONTROL = 3


class Typing(IntEnum):
    """For element-wise ops, how the operands' type gives the result's."""

    OTHER = 0
    SAME = 1  # the operands and the result have one type
    COMPARE = 2  # the operands have one type; the result is bool, in their shape


class Convergence(IntEnum):
    """Which invocations must execute an instruction together. No pass may change what controls it."""

    NONE = 0
    MATRIX = 1  # the scope of its cooperative matrix, if it has one
    ACTIVE_LANES = 2  # any subset of a subgroup, on which the result depends
    BARRIER = 3  # the barrier's scope


class ResultUniformity(IntEnum):
    OPERANDS = 0  # as uniform as the operands and the memory that it reads
    SUBGROUP = 1  # the same throughout a subgroup, whatever the operands
    DIVERGENT = 2
    ATTRIBUTE = 3  # the attribute decides


BY_NAME: dict[str, Op] = {}
_OPERAND_POSITIONS: dict[str, dict[Op, int | slice]] = {}
_ATTRIBUTE_OWNERS: dict[str, set[Op]] = {}


class Op:
    """An `elementwise` op applies to scalars, vectors and cooperative matrices alike."""

    def __init__(
        self,
        name: str,
        operands: str = "",
        attribute: str = "",
        effect: Effect = Effect.PURE,
        convergence: Convergence = Convergence.NONE,
        uniformity: ResultUniformity = ResultUniformity.OPERANDS,
        typing: Typing = Typing.OTHER,
        elementwise: bool = False,
    ) -> None:
        self.name = name
        self.operands = operands.split()
        self.attribute = attribute
        self.effect = effect
        self.convergence = convergence
        self.uniformity = uniformity
        self.typing = typing
        self.is_elementwise = elementwise
        self.is_pure, self.is_control = effect is Effect.PURE, effect is Effect.CONTROL
        self.has_side_effects, self.is_comparison = effect is Effect.WRITE, typing is Typing.COMPARE
        self.synchronises = convergence in (Convergence.ACTIVE_LANES, Convergence.BARRIER)
        BY_NAME[name] = self
        _ATTRIBUTE_OWNERS.setdefault(attribute, set()).add(self)
        for index, operand in enumerate(self.operands):
            position = slice(index, None) if operand.startswith("*") else index
            _OPERAND_POSITIONS.setdefault(operand.strip("*?"), {})[self] = position

    def __repr__(self) -> str:
        return self.name


_READ, _WRITE, _CONTROL = Effect.READ, Effect.WRITE, Effect.CONTROL
_MATRIX, _LANES = Convergence.MATRIX, Convergence.ACTIVE_LANES
_PER_SUBGROUP, _DIVERGENT = ResultUniformity.SUBGROUP, ResultUniformity.DIVERGENT


def _declare_elementwise(names: str, operands: str, typing: Typing = Typing.SAME) -> list[Op]:
    attribute = "precision" * (typing is Typing.SAME)
    return [
        Op(name, operands, attribute, convergence=_MATRIX, typing=typing, elementwise=True) for name in names.split()
    ]


# Arithmetic. Signedness comes from the type; `and`, `or`, `xor` and `not` serve bool too. See `ir.scalars`.
ADD, SUB, MUL, DIV, REM, MIN, MAX = _declare_elementwise("add sub mul div rem min max", "left right")
AND, OR, XOR, SHL, SHR = _declare_elementwise("and or xor shl shr", "left right")
NEG, NOT, ABS = _declare_elementwise("neg not abs", "operand")
[FMA] = _declare_elementwise("fma", "left right addend")
EQ, NE, LT, LE, GT, GE = _declare_elementwise("eq ne lt le gt ge", "left right", Typing.COMPARE)
ISNAN, ISINF = _declare_elementwise("isnan isinf", "operand", Typing.COMPARE)
_declare_elementwise("floor ceil trunc round sqrt rsqrt", "operand")
_declare_elementwise("countbits reversebits highest_bit", "operand")  # on uint only; the highest bit of 0 is all ones
TRANSCENDENTAL = [
    *_declare_elementwise("exp exp2 log log2 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh", "operand"),
    *_declare_elementwise("pow atan2", "left right"),
]
[SELECT] = _declare_elementwise("select", "condition if_true if_false", Typing.OTHER)  # the condition may be a scalar
[CONVERT] = _declare_elementwise("convert", "operand", Typing.OTHER)  # on matrices it may change the use too
[BITCAST] = _declare_elementwise("bitcast", "operand", Typing.OTHER)  # also between physical pointers and uint64_t
[PRECISE] = _declare_elementwise("precise", "operand", Typing.OTHER)  # the identity, until `propagate_precise`

# Composites
CONSTRUCT = Op("construct", "*arguments")
EXTRACT = Op("extract", "composite", "component_index")
INDEX = Op("index", "composite index")  # into a vector, a constant array or an array of buffers

# Memory. Where a pointer has a data layout, `load` and `store` move one scalar, vector or pointer: see `ir.memory`.
VAR = Op("var", "", "variable_name", _READ)  # a pointer to a local, which is uninitialised each time the op runs
LOAD = Op("load", "pointer", "scalar_access", _READ, _MATRIX)
STORE = Op("store", "pointer stored_value", "scalar_access", _WRITE, _MATRIX)
MEMBER = Op("member", "base", "component_index")  # of a struct
ELEMENT = Op("element", "base index")  # of an array, a vector, a stored small matrix or a cooperative matrix
OFFSET = Op("offset", "base index")  # moves a pointer by `index` pointees
BUFFER_DATA = Op("buffer_data", "handle")  # its contents, which the result type may view as an array of any type
BUFFER_LENGTH = Op("buffer_length", "pointer")  # of the result of `buffer_data`, in elements
ATOMIC = Op("atomic", "pointer operand comparand?", "combiner", _WRITE, uniformity=_DIVERGENT)

# Invocations
BUILTIN = Op("builtin", "", "builtin", uniformity=ResultUniformity.ATTRIBUTE)  # a uint or a uint3
BARRIER = Op("barrier", "", "barrier", _WRITE, Convergence.BARRIER)
WAVE_FOLD = Op("wave_fold", "operand", "wave_fold", _READ, _LANES, ResultUniformity.ATTRIBUTE, Typing.SAME)
WAVE_FIRST = Op("wave_first", "operand", "", _READ, _LANES, _PER_SUBGROUP, Typing.SAME)
WAVE_SHUFFLE = Op("wave_shuffle", "operand index", "", _READ, _LANES)  # the value in lane `index`
WAVE_BALLOT = Op("wave_ballot", "operand", "", _READ, _LANES, _PER_SUBGROUP)  # a uint4
WAVE_VOTE = Op("wave_vote", "operand", "vote_kind", _READ, _LANES, _PER_SUBGROUP)
WAVE_ELECT = Op("wave_elect", "", "", _READ, _LANES, _DIVERGENT)
PRINT = Op("print", "*arguments", "format_string", _WRITE)

# Cooperative matrices. `pointer` addresses the first element, and `stride` counts its pointees. `bounds` is empty, or
# for a checked access the tile's row and column in the whole matrix, then that matrix's height and width.
SPLAT = Op("splat", "operand", convergence=_MATRIX)
MAT_LENGTH = Op("mat_length", "", "queried_matrix")
MAT_COORDINATE = Op("mat_coordinate", "index", "queried_matrix", uniformity=_DIVERGENT)  # a uint2 of row and column
MAT_LOAD = Op("mat_load", "pointer stride *bounds", "matrix_access", _READ, _MATRIX)
MAT_STORE = Op("mat_store", "pointer stored_value stride *bounds", "matrix_access", _WRITE, _MATRIX)
MAT_FILL_CHECKED = Op("mat_fill_checked", "operand *bounds", convergence=_MATRIX)
MAT_PREFETCH = Op("mat_prefetch", "pointer stride", "prefetch", _WRITE, _MATRIX)
MAT_MULADD = Op("mat_muladd", "left right addend", "is_saturating", convergence=_MATRIX)
MAT_TRANSPOSE = Op("mat_transpose", "operand", convergence=_MATRIX)
MAT_REDUCE = Op("mat_reduce", "operand", "reduction", _READ, _MATRIX)  # callback: (x, y)
MAT_MAP = Op("mat_map", "*arguments", "is_user_map", _READ, _MATRIX)  # callback: (row, column, an element of each)

# Tensor addressing. A load may have a decoder as its callback: (block*, uint[rank], uint[rank]).
TENSOR_CREATE = Op("tensor_create")
TENSOR_SET = Op("tensor_set", "operand *arguments", "tensor_setter")
TENSOR_LOAD = Op("tensor_load", "pointer fallback tensor_layout tensor_view?", "is_interior", _READ, _MATRIX)
TENSOR_STORE = Op("tensor_store", "pointer stored_value tensor_layout tensor_view?", "", _WRITE, _MATRIX)

# Control
IF = Op("if", "condition", "", _CONTROL)  # two blocks
LOOP = Op("loop", "", "loop_hint", _CONTROL)  # one block, repeated until it is left
REGION = Op("region", "", "", _CONTROL)  # one block, run once
WHILE = Op("while", "condition", "target", _CONTROL)  # leaves the loop, in whose block it stands, if false
BREAK = Op("break", "", "target", _CONTROL)  # leaves an enclosing loop or region, at any depth
RETURN = Op("return", "*arguments", "", _CONTROL)  # one value, or none
YIELD = Op("yield", "operand", "", _CONTROL)  # ends a callback block
CALL = Op("call", "*arguments", "callee", _WRITE)

NATIVE_MATRIX_ARITHMETIC = (ADD, SUB, MUL, DIV, NEG)  # the other element-wise ops become maps
ADDRESSING = (MEMBER, ELEMENT, OFFSET)
MATRIX_ACCESSES = (MAT_LOAD, MAT_STORE, TENSOR_LOAD, TENSOR_STORE)
WRITES_THROUGH_POINTER = (STORE, ATOMIC, MAT_STORE, TENSOR_STORE)
READS_THROUGH_POINTER = (LOAD, ATOMIC, MAT_LOAD, TENSOR_LOAD)


def _declare_operand(name: str) -> Any:
    """Reading an operand that the op does not declare raises KeyError. An absent optional one is None."""
    positions = _OPERAND_POSITIONS[name]

    def get_operand(inst: Any) -> object:
        try:
            return inst.args[positions[inst.op]]
        except IndexError:
            return None

    def set_operand(inst: Any, value: object) -> None:
        inst.args[positions[inst.op]] = value

    return property(get_operand, set_operand)


def _declare_attribute(name: str) -> Any:
    owners = _ATTRIBUTE_OWNERS[name]

    def get_attribute(inst: Any) -> object:
        assert inst.op in owners, f"`{inst.op}` has no attribute `{name}`"
        return inst.attr

    def set_attribute(inst: Any, value: object) -> None:
        assert inst.op in owners, f"`{inst.op}` has no attribute `{name}`"
        inst.attr = value

    return property(get_attribute, set_attribute)


_NO_SLOTS = ()  # with a literal, mypy would reject assignments to the properties


class Operands:
    __slots__ = _NO_SLOTS
    operand: Value = _declare_operand("operand")
    left: Value = _declare_operand("left")
    right: Value = _declare_operand("right")
    addend: Value = _declare_operand("addend")
    condition: Value = _declare_operand("condition")
    if_true: Value = _declare_operand("if_true")
    if_false: Value = _declare_operand("if_false")
    composite: Value = _declare_operand("composite")
    index: Value = _declare_operand("index")
    base: Value = _declare_operand("base")
    handle: Value = _declare_operand("handle")
    pointer: Value = _declare_operand("pointer")
    stored_value: Value = _declare_operand("stored_value")
    comparand: Value | None = _declare_operand("comparand")
    stride: Value = _declare_operand("stride")
    bounds: list[Value] = _declare_operand("bounds")
    fallback: Value = _declare_operand("fallback")  # the matrix that supplies clipped elements
    tensor_layout: Value = _declare_operand("tensor_layout")
    tensor_view: Value | None = _declare_operand("tensor_view")
    arguments: list[Value] = _declare_operand("arguments")


class Attributes:
    """The annotations are the attribute classes, which the verifier checks."""

    __slots__ = _NO_SLOTS
    precision: Precision | None = _declare_attribute("precision")
    component_index: int = _declare_attribute("component_index")
    variable_name: str = _declare_attribute("variable_name")
    scalar_access: ScalarAccess = _declare_attribute("scalar_access")
    combiner: Combiner = _declare_attribute("combiner")
    builtin: Builtin = _declare_attribute("builtin")
    barrier: Barrier = _declare_attribute("barrier")
    wave_fold: WaveFold = _declare_attribute("wave_fold")
    vote_kind: VoteKind = _declare_attribute("vote_kind")
    format_string: str = _declare_attribute("format_string")
    queried_matrix: CoopMat = _declare_attribute("queried_matrix")
    matrix_access: MatrixAccess = _declare_attribute("matrix_access")
    prefetch: MatrixPrefetch = _declare_attribute("prefetch")
    is_saturating: bool = _declare_attribute("is_saturating")
    reduction: Reduction = _declare_attribute("reduction")
    is_user_map: bool = _declare_attribute("is_user_map")  # a `MapElement`, not expanded arithmetic
    tensor_setter: TensorSetter = _declare_attribute("tensor_setter")
    is_interior: bool | None = _declare_attribute("is_interior")  # in bounds and aligned
    loop_hint: LoopHint = _declare_attribute("loop_hint")
    target: Inst = _declare_attribute("target")
    callee: Function = _declare_attribute("callee")


@cache
def get_attribute_class(op: Op) -> Any:
    return Attributes.__annotations__[op.attribute] if op.attribute else type(None)


def parse_attribute(op: Op, words: Sequence[object]) -> object:
    """Build the op's attribute from literals: one for a plain class, or one for each field of a named tuple."""
    if not words:
        return None
    attribute_class = get_attribute_class(op)
    if not hasattr(attribute_class, "_fields"):
        return attribute_class(*words)
    field_classes = attribute_class.__annotations__.values()
    return attribute_class(*(convert(word) for convert, word in zip(field_classes, words, strict=False)))
