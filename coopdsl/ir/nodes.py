"""The typed IR.

A function is a block of instructions; `if`, `loop` and `region` hold further blocks, so control flow is a tree.

- An instruction is its own result, computed once, at its position. It is visible in the rest of its block and in
  the blocks nested there, never after the block ends. Values cross a merge or a back edge in a `var`.
- `break` and `return` are last in their block. `continue` is a `break` from a region around the loop's body, and a
  `switch` is a region of `if`s.
- A callback (of a map, a reduction or a decoding load) is a block with params that ends in `yield`. It may use any
  value that is visible at its instruction, and runs any number of times, in any order.
- After the pass `inline_calls` a module is one function. After `encode_handles` every logical pointer is a chain of
  addressing ops from a variable, a global or a buffer.
- Matrix ops stay whole and logical until lowering.
"""

from collections.abc import Sequence
lazy from typing import Any

from coopdsl.diagnostics.source import NO_SPAN, Span
from coopdsl.ir import ops, scalars
from coopdsl.ir.enums import GlobalKind
from coopdsl.ir.ops import Op
from coopdsl.ir.types import (
    BOOL,
    U32,
    VOID,
    CoopMat,
    Scalar,
    Type,
    count_components,
    find_element_type,
    get_component_type,
)

type CallChain = tuple[Span, CallChain] | None  # where the user's function was called from, innermost first


class Value(ops.Operands, ops.Attributes):
    """`op` is None for all but instructions, so that matching one takes no `isinstance`.

    Passes read an instruction's operands and attribute by the names that its op declares. `args` and `attr` are for
    code that treats all ops alike.
    """

    __slots__ = ("type",)
    type: Type
    op: Op | None = None
    args: Sequence[Value] = ()
    attr: object = None


class Const(Value):
    """`value` is a number, a tuple of component constants, or the constant that fills a cooperative matrix.

    It is None for the zero of an array, a struct or a pointer. Make these with `make_constant`, which interns them.
    """

    __slots__ = ("value",)

    def __init__(self, type: Type, value: Any) -> None:
        self.type = type
        self.value = value

    def get_component(self, index: int) -> Const:
        return make_zero(get_component_type(self.type, index)) if self.value is None else self.value[index]


class Param(Value):
    """`starts_uninitialised` marks an `out` parameter."""

    __slots__ = ("name", "starts_uninitialised")

    def __init__(self, type: Type, name: str = "", starts_uninitialised: bool = False) -> None:
        self.type = type
        self.name = name
        self.starts_uninitialised = starts_uninitialised


class Global(Value):
    """A variable or resource at module scope. `kind` decides the type:

    - `buffer`: a `Buffer` or an array of them, at `set` and `binding`;
    - `push`, `shared`, `static`: a pointer to the variable. Inlining turns statics into locals;
    - `spec`: a specialization constant's scalar, numbered `binding`, with a `default`.

    `is_implicit` marks a block that the compiler made to hold loose uniforms, which keep their own names;
    `is_entry_parameter` marks what came from the entry point's parameters. Every access to a volatile buffer or
    shared variable is performed, in program order.
    """

    __slots__ = (
        "binding",
        "default",
        "is_coherent",
        "is_entry_parameter",
        "is_implicit",
        "is_volatile",
        "kind",
        "name",
        "set",
        "span",
    )

    def __init__(self, kind: GlobalKind, name: str, type: Type, span: Span = NO_SPAN) -> None:
        self.kind = kind
        self.name = name
        self.type = type
        self.span = span
        self.set = self.binding = 0
        self.is_coherent = self.is_volatile = self.is_implicit = self.is_entry_parameter = False
        self.default: Const | None = None


class Inst(Value):
    __slots__ = ("args", "attr", "blocks", "calls", "op", "span")
    op: Op
    args: list[Value]

    def __init__(self, op: Op, type: Type, args: list[Value], attr: object, span: Span, calls: CallChain) -> None:
        self.op = op
        self.type = type
        self.args = args
        self.attr = attr
        self.blocks: Sequence[Block] = ()
        self.span = span
        self.calls = calls


class Block(list[Inst]):
    params: Sequence[Param] = ()


class Function:
    def __init__(self, name: str, params: list[Param], result: Type = VOID, span: Span = NO_SPAN) -> None:
        self.name = name
        self.params = params
        self.result = result
        self.span = span
        self.body = Block()


class TypeUse:
    """A span where the source names a matrix or tensor type, or uses a type in a role that restricts it.

    `role` is "" for any other mention, else a phrase such as "in a buffer".
    """

    def __init__(self, type: Type, span: Span, role: str = "", argument_spans: Sequence[Span] = ()) -> None:
        self.type = type
        self.span = span
        self.role = role
        self.argument_spans = argument_spans


class Module:
    """One entry point. `globals` lists its interface in order of declaration, used or not."""

    def __init__(self, entry: Function) -> None:
        self.entry = entry
        self.globals: list[Global] = []
        self.local_size: list[Value] = []  # constants or specialization constants
        self.declares_size = False
        self.subgroup_size: int | None = None
        self.is_precise = False  # all of its arithmetic has `Precision.NO_CONTRACTION`
        self.has_lockstep_subgroups = False  # so that their barriers need only order memory

    def get_workgroup_size(self) -> list[int]:
        sizes = [size.default if isinstance(size, Global) else size for size in self.local_size]
        return [size.value for size in sizes if isinstance(size, Const)]


def make_constant(type: Type, value: Any) -> Const:
    """A number must be representable in `type`; `make_number` rounds or wraps it."""
    key = value.hex() if value.__class__ is float else value
    constant: Const = type.derived.get(key) or type.derived.setdefault(key, Const(type, value))
    return constant


def make_number(type: Type, value: scalars.Number) -> Const:
    """`value` rounded or wrapped to the type's scalar, in every element."""
    if isinstance(type, Scalar):
        return make_constant(type, scalars.cast_to_type(value, type))
    component = make_number(get_component_type(type), value)
    return make_constant(type, component if isinstance(type, CoopMat) else (component,) * count_components(type))


def make_zero(type: Type) -> Const:
    return make_number(type, 0) if find_element_type(type) else make_constant(type, None)


def make_uint(value: int) -> Const:
    return make_constant(U32, value & 0xFFFFFFFF)


TRUE, FALSE = make_constant(BOOL, True), make_constant(BOOL, False)
