"""The typed IR.

A function is a block of instructions; `if`, `loop` and `region` hold further blocks, so control flow is a tree.

- An instruction is its own result, computed once, where it stands. It is visible in the rest of its block and in
  the blocks nested there, never after the block ends. Values cross a merge or a back edge in a `var`.
- `break` and `return` are last in their block. `continue` is a `break` from a region around the loop's body, and a
  `switch` is a region of `if`s.
- A callback (of a map, a reduction or a decoding load) is a block with params that ends in `yield`. It may use any
  value that is visible where it stands, and runs any number of times, in any order.
- `ir.simplify` inlines every call. After it a module is one function, and after `passes.handles` every pointer has a
  visible root.
- Matrix ops stay whole and logical until the passes that fit them to a target.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from coopdsl.diagnostics.source import NOWHERE, Span
from coopdsl.ir import ops, scalars
from coopdsl.ir.enums import GlobalKind, MemoryScope
from coopdsl.ir.ops import Op
from coopdsl.ir.transitional import CONVERTERS
from coopdsl.ir.types import BOOL, U32, VOID, CoopMat, Pointer, Scalar, Type, element_of, part_count, part_type

_PRODUCTS_IN_A_VISIT = 8
CallChain = tuple[Span, "CallChain"] | None  # where the user's function was called from, innermost first


class Value(ops.Operands, ops.Attributes):
    """`op` is None for all but instructions, so that matching one takes no `isinstance`.

    Passes read an instruction's operands and attribute by the names that its op declares. `args` and `attr` are for
    code that treats all ops alike.
    """

    __slots__ = ("type",)
    type: Type
    op: Op | None = None
    args: Sequence[Value] = ()
    attr: Any = None


class Const(Value):
    """`value` is a number, a tuple of the parts' constants, or for a cooperative matrix the constant that fills it.

    It is None for the zero of an array, a struct or a pointer. Make these with `const` and `zero`, which intern them.
    """

    __slots__ = ("value",)

    def __init__(self, type: Type, value: Any) -> None:
        self.type = type
        self.value = value

    def part(self, index: int) -> Const:
        return zero(part_type(self.type, index)) if self.value is None else self.value[index]


class Param(Value):
    """What an `out` parameter points to `starts_unset`."""

    __slots__ = ("name", "starts_unset")

    def __init__(self, type: Type, name: str = "", starts_unset: bool = False) -> None:
        self.type = type
        self.name = name
        self.starts_unset = starts_unset


class Global(Value):
    """What exists outside functions. `kind` decides the type:

    - `buffer`: a `Buffer` or an array of them, at `set` and `binding`;
    - `push`, `shared`, `static`: a pointer to the variable. Inlining turns statics into locals;
    - `spec`: a specialization constant's scalar, numbered `binding`, with a `default`.

    `implicit` marks a block that the compiler made to hold loose uniforms, which keep their own names;
    `of_entry` marks what came from the entry point's parameters. Every access to a `volatile` buffer or shared
    variable is performed, in program order.
    """

    __slots__ = ("binding", "coherent", "default", "implicit", "kind", "name", "of_entry", "set", "span", "volatile")

    def __init__(self, kind: str, name: str, type: Type, span: Span = NOWHERE) -> None:
        self.kind = GlobalKind(kind)
        self.name = name
        self.type = type
        self.span = span
        self.set = self.binding = 0
        self.coherent = self.volatile = self.implicit = self.of_entry = False
        self.default: Const | None = None


class Inst(Value):
    __slots__ = ("args", "attr", "blocks", "calls", "op", "span")
    op: Op
    args: list[Value]

    def __init__(self, op: Op, type: Type, args: list[Value], attr: Any, span: Span, calls: CallChain) -> None:
        self.op = op
        self.type = type
        self.args = args
        self.attr = CONVERTERS[op.attribute](attr) if op.attribute in CONVERTERS else attr
        self.blocks: Sequence[Block] = ()
        self.span = span
        self.calls = calls


class Block(list[Inst]):
    params: Sequence[Param] = ()


class Function:
    def __init__(self, name: str, params: list[Param], result: Type = VOID, span: Span = NOWHERE) -> None:
        self.name = name
        self.params = params
        self.result = result
        self.span = span
        self.body = Block()


class TypeUse:
    """A place where the source names a matrix or tensor type, or puts a type somewhere that restricts it.

    `role` is "" for a mere mention, else a phrase such as "in a buffer".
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
        self.is_precise = False  # all of its arithmetic counts as marked with `ops.NO_CONTRACTION`
        self.subgroups_run_in_step = False  # so that their barriers need only order memory

    def workgroup_size(self) -> list[int]:
        sizes = [size.default if isinstance(size, Global) else size for size in self.local_size]
        return [size.value for size in sizes if isinstance(size, Const)]


def const(type: Type, value: Any) -> Const:
    """A number must already be a value of the type: see `number`."""
    key = value.hex() if value.__class__ is float else value
    found: Const = type.derived.get(key) or type.derived.setdefault(key, Const(type, value))
    return found


def number(type: Type, value: scalars.Number) -> Const:
    """`value` rounded or wrapped to the type's scalar, in every element."""
    if isinstance(type, Scalar):
        return const(type, scalars.fit(value, type))
    part = number(part_type(type), value)
    return const(type, part if isinstance(type, CoopMat) else (part,) * part_count(type))


def zero(type: Type) -> Const:
    return number(type, 0) if element_of(type) else const(type, None)


def uint(value: int) -> Const:
    return const(U32, value & 0xFFFFFFFF)


TRUE, FALSE = const(BOOL, True), const(BOOL, False)


def walk(block: Block) -> Iterator[Inst]:
    """Every instruction, in order, each before those nested in it."""
    pending = [iter(block)]
    while pending:
        for inst in pending[-1]:
            yield inst
            if inst.blocks:
                pending += map(iter, reversed(inst.blocks))
                break
        else:
            pending.pop()


def call_sites(inst: Inst) -> list[Span]:
    """The calls that led to an inlined instruction, innermost first."""
    sites, chain = [], inst.calls
    while chain:
        sites.append(chain[0])
        chain = chain[1]
    return sites


def root_of(pointer: Value) -> Value:
    """The variable, global, buffer contents or physical address that a chain of addressing ops starts from."""
    while pointer.op in ops.ADDRESSING:
        pointer = pointer.args[0]
    return pointer


def buffer_behind(pointer: Value) -> Value:
    """The global that holds a pointer's buffer; for any other pointer, its root."""
    root = root_of(pointer)
    while root.op in (ops.BUFFER_DATA, ops.INDEX, ops.EXTRACT):
        root = root.args[0]
    return root


def is_volatile(pointer: Value) -> bool:
    variable = buffer_behind(pointer)
    return isinstance(variable, Global) and variable.volatile


def pointer_type(value: Value) -> Pointer:
    assert isinstance(value.type, Pointer), value.type
    return value.type


def matrix_type(value: Value) -> CoopMat:
    assert isinstance(value.type, CoopMat), value.type
    return value.type


def is_logical_pointer(type: Type) -> bool:
    return isinstance(type, Pointer) and type.space != "physical"


def is_pure(inst: Value) -> bool:
    """Whether the operands alone decide the result."""
    if inst.op is ops.LOAD:
        return pointer_type(inst.args[0]).space in ("push", "uniform")
    return inst.op is not None and inst.op.is_pure


def get_convergence_scope(inst: Inst) -> MemoryScope | None:
    """The scope whose invocations must execute `inst` together."""
    convergence = inst.op.convergence
    if convergence is ops.Convergence.MATRIX:
        matrix = inst.prefetch.matrix if inst.op is ops.MAT_PREFETCH else inst.type
        if matrix is VOID:
            matrix = inst.stored_value.type
        return matrix.scope if isinstance(matrix, CoopMat) else None
    if convergence is ops.Convergence.BARRIER:
        return inst.barrier.scope
    return MemoryScope.SUBGROUP if convergence is ops.Convergence.ACTIVE_LANES else None


def never_ends(block: Block) -> bool:
    """Whether control cannot run off the block's end."""
    if not block:
        return False
    last = block[-1]
    if last.op is ops.IF:
        return all(map(never_ends, last.blocks))
    if last.op is ops.LOOP or (last.op is ops.REGION and never_ends(last.blocks[0])):
        return not any(inst.attr is last for inst in walk(last.blocks[0]))
    return last.op is ops.BREAK or last.op is ops.RETURN


def matrix_work(insts: Iterable[Inst]) -> int:
    """In products. A driver for a CPU writes out code for each, and for each element that another op visits."""
    work = 0
    for inst in walk(Block(insts)):
        type = inst.args[1].type if inst.op is ops.MAT_STORE or inst.op is ops.TENSOR_STORE else inst.type
        if isinstance(type, CoopMat) and inst.op is not ops.LOAD:
            each = matrix_type(inst.args[0]).columns if inst.op is ops.MAT_MULADD else _PRODUCTS_IN_A_VISIT
            work += type.rows * type.columns * each
    return work


def uses_coordinates(map: Inst) -> bool:
    row, column = map.blocks[0].params[:2]
    return any(row in inst.args or column in inst.args for inst in walk(map.blocks[0]))
