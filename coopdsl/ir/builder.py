"""Appends instructions to a block, folding as it goes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from coopdsl.diagnostics.source import NO_SPAN, Span
from coopdsl.ir import Block, CallChain, Function, Inst, Param, Value, get_pointer_type, make_uint, ops
from coopdsl.ir.attributes import PLAIN_ACCESS, LoopHint
from coopdsl.ir.enums import AddressSpace
from coopdsl.ir.fold import fold_op
from coopdsl.ir.layout import get_field_layout, get_stored_matrix_type
from coopdsl.ir.ops import Op
from coopdsl.ir.types import (
    BOOL,
    U32,
    VOID,
    Buffer,
    CoopMat,
    Matrix,
    Scalar,
    Struct,
    Type,
    count_components,
    get_component_type,
    make_array_type,
    make_pointer_type,
    replace_element_type,
)


class Builder:
    """New instructions go to the end of `block` and take `span` and `calls`."""

    def __init__(self, block: Block, span: Span = NO_SPAN) -> None:
        self.block = block
        self.span = span
        self.calls: CallChain = None

    def append_op(self, op: Op, type: Type, args: list[Value], attr: object = None) -> Inst:
        inst = Inst(op, type, args, attr, self.span, self.calls)
        self.block.append(inst)
        return inst

    def emit_op(self, op: Op, type: Type, args: list[Value], attr: object = None) -> Value:
        return fold_op(op, type, args, attr) or self.append_op(op, type, args, attr)

    def apply_op(self, op: Op, *args: Value) -> Value:
        """An element-wise op whose operands decide its type."""
        type = args[-1].type
        return self.emit_op(op, replace_element_type(type, BOOL) if op.is_comparison else type, list(args))

    def emit_convert(self, value: Value, type: Type) -> Value:
        return value if value.type is type else self.emit_op(ops.CONVERT, type, [value])

    def emit_bitcast(self, value: Value, type: Type) -> Value:
        return self.emit_op(ops.BITCAST, type, [value])

    def emit_call(self, function: Function, *args: Value) -> Value:
        return self.append_op(ops.CALL, function.result, list(args), function)

    # Composites

    def emit_construct(self, type: Type, components: Sequence[Value]) -> Value:
        return components[0] if isinstance(type, Scalar) else self.emit_op(ops.CONSTRUCT, type, list(components))

    def emit_extract(self, composite: Value, index: int) -> Value:
        if isinstance(composite.type, Scalar):  # a vector of one
            return composite
        return self.emit_op(ops.EXTRACT, get_component_type(composite.type, index), [composite], index)

    def extract_components(self, composite: Value) -> list[Value]:
        return [
            self.emit_extract(composite, index)
            for index in range(count_components(composite.type) or isinstance(composite.type, Scalar))
        ]

    def emit_splat(self, scalar: Value, type: Type) -> Value:
        if isinstance(type, CoopMat):
            return self.emit_op(ops.SPLAT, type, [scalar])
        if isinstance(type, Scalar):
            return scalar
        return self.emit_construct(type, [self.emit_splat(scalar, get_component_type(type))] * count_components(type))

    # Memory

    def create_variable(self, type: Type, name: str = "", value: Value | None = None) -> Inst:
        variable = self.append_op(ops.VAR, make_pointer_type(type), [], name)
        if value is not None:
            self.emit_store(variable, value)
        return variable

    def emit_load(self, source: Value) -> Value:
        return self.append_op(ops.LOAD, get_pointer_type(source).pointee, [source], PLAIN_ACCESS)

    def emit_store(self, target: Value, value: Value) -> None:
        self.append_op(ops.STORE, VOID, [target, value], PLAIN_ACCESS)

    def access_member(self, base: Value, index: int) -> Value:
        base_type = get_pointer_type(base)
        struct = base_type.pointee
        assert isinstance(struct, Struct)
        type = make_pointer_type(
            struct.fields[index].type,
            base_type.space,
            get_field_layout(struct, index, base_type.layout),
            base_type.is_writable,
        )
        return self.emit_op(ops.MEMBER, type, [base], index)

    def access_element(self, base: Value, index: Value) -> Value:
        base_type = get_pointer_type(base)
        composite = base_type.pointee
        if isinstance(composite, Scalar):  # a vector of one
            return base
        inner = get_component_type(
            get_stored_matrix_type(composite, base_type.layout) if isinstance(composite, Matrix) else composite
        )
        return self.emit_op(ops.ELEMENT, base_type.replace_pointee(inner), [base, index])

    def access_component(self, base: Value, index: int) -> Value:
        if isinstance(get_pointer_type(base).pointee, Struct):
            return self.access_member(base, index)
        return self.access_element(base, make_uint(index))

    def offset_pointer(self, base: Value, distance: Value) -> Value:
        """An offset from an element of an array becomes another element of it, unless the pointer is physical."""
        if base.op is ops.ELEMENT and get_pointer_type(base).space is not AddressSpace.PHYSICAL:
            composite, index = base.base, base.index
            return self.access_element(
                composite, self.apply_op(ops.ADD, index, self.emit_convert(distance, index.type))
            )
        return self.emit_op(ops.OFFSET, base.type, [base, distance])

    def access_buffer(self, handle: Value, element: Type | None = None) -> Value:
        """A pointer to a buffer's contents; with `element`, viewed as an array of that."""
        buffer = handle.type
        assert isinstance(buffer, Buffer)
        contents = buffer.element if buffer.is_uniform else make_array_type(element or buffer.element, None)
        space = AddressSpace.UNIFORM if buffer.is_uniform else AddressSpace.STORAGE
        return self.emit_op(
            ops.BUFFER_DATA, make_pointer_type(contents, space, buffer.layout, buffer.is_writable), [handle]
        )

    # Control

    @contextmanager
    def insertion_point(self, block: Block) -> Iterator[None]:
        previous, self.block = self.block, block
        try:
            yield
        finally:
            self.block = previous

    def create_branch(self, condition: Value) -> Inst:
        inst = self.append_op(ops.IF, VOID, [condition])
        inst.blocks = (Block(), Block())
        return inst

    def create_region(self, op: Op, hint: LoopHint = LoopHint.NONE) -> Inst:
        """A loop or a region, with an empty block."""
        inst = self.append_op(op, VOID, [], hint if op is ops.LOOP else None)
        inst.blocks = (Block(),)
        return inst

    @contextmanager
    def create_counted_loop(
        self, end: Value, start: Value | None = None, step: Value | None = None, hint: LoopHint = LoopHint.NONE
    ) -> Iterator[Value]:
        """A loop over uints, whose body is what the `with` statement emits."""
        counter = self.create_variable(U32, "", start or make_uint(0))
        loop = self.create_region(ops.LOOP, hint)
        with self.insertion_point(loop.blocks[0]):
            index = self.emit_load(counter)
            self.append_op(ops.WHILE, VOID, [self.apply_op(ops.LT, index, end)], loop)
            yield index
            self.emit_store(counter, self.apply_op(ops.ADD, index, step or make_uint(1)))

    def attach_callback(self, inst: Inst, types: Sequence[Type], body: Callable[..., Value]) -> Inst:
        """Gives `inst` a callback block; `body` receives its params and returns what it yields."""
        block = Block()
        block.params = [Param(type) for type in types]
        inst.blocks = (block,)
        with self.insertion_point(block):
            self.append_op(ops.YIELD, VOID, [body(*block.params)])
        return inst

    def emit_map(self, matrices: Sequence[Value], body: Callable[..., Value], type: Type | None = None) -> Inst:
        """`body` receives an element of each matrix."""
        inst = self.append_op(ops.MAT_MAP, type or matrices[0].type, list(matrices), False)
        elements = [get_component_type(matrix.type) for matrix in matrices]
        return self.attach_callback(inst, [U32, U32, *elements], lambda row, column, *elements: body(*elements))
