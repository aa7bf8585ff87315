"""Inlines the decoder of a tensor load. A buffer has no address, so the decoder's loads use typed views of it."""

from collections.abc import Sequence
from math import gcd

from coopdsl.analysis.effects import is_coherent
from coopdsl.diagnostics import create_error
from coopdsl.ir import Block, Function, Inst, Value, get_pointer_type, make_number, ops, types
from coopdsl.ir.builder import Builder
from coopdsl.ir.cloning import clone_callback
from coopdsl.ir.enums import AddressSpace
from coopdsl.ir.fold import fold_op
from coopdsl.ir.layout import get_array_stride, get_component_stride, get_type_layout
from coopdsl.ir.rewrite import rewrite_function, splice_callback
from coopdsl.ir.types import U32, U64, UNSIGNED, Pointer, Scalar
from coopdsl.lowering.builder import LoweringBuilder
from coopdsl.lowering.index_expressions import IndexExpression
from coopdsl.lowering.ops.component_memory import ComponentMemory


def inline_decoder(
    builder: LoweringBuilder,
    load: Inst,
    memory: ComponentMemory,
    index: IndexExpression,
    block_coordinates: Sequence[IndexExpression],
    local_coordinates: Sequence[Sequence[IndexExpression]],
) -> list[Value]:
    """Decode one element of block `index` for each of `local_coordinates`."""
    block_pointer, coordinates_parameter, _ = load.blocks[0].params
    pointer_type = get_pointer_type(block_pointer)
    assert pointer_type.layout

    def splice_decoders(pointer: Value) -> list[Value]:
        block, *elements = (
            builder.emit_construct(coordinates_parameter.type, [x.value for x in coordinates])
            for coordinates in (block_coordinates, *local_coordinates)
        )
        return [splice_callback(builder, clone_callback(load), [pointer, block, element]) for element in elements]

    if memory.pointer_type.space is AddressSpace.PHYSICAL:
        return splice_decoders(builder.offset_pointer(builder.emit_bitcast(memory.pointer, pointer_type), index.value))
    if memory.buffer is None:
        raise create_error("matrix-memory", "a decoder needs a whole buffer or a pointer as its source", load.span)
    stride = get_array_stride(pointer_type.pointee, pointer_type.layout)
    start = builder.create_index(memory.pointer.index) * memory.pointee_stride + index * stride
    function = Function("decoder", [])
    with builder.insertion_point(function.body):
        result = builder.append_op(ops.RETURN, types.VOID, splice_decoders(block_pointer))
    reader = _BlockReader(function.body, memory, block_pointer, start.value)
    if len(local_coordinates) > 1 and not is_coherent(load):
        size = get_type_layout(pointer_type.pointee, pointer_type.layout).size
        reader.shared_size, reader.word_size = size, gcd(U32.size, size, stride, memory.pointee_stride)
    rewrite_function(function, reader.rewrite_instruction)
    builder.block += function.body[:-1]
    return result.arguments


class _BlockReader:
    """Replaces each pointer that is derived from `block_pointer` with a byte offset from `start` in the buffer.

    The elements of a run share loads at constant offsets below `shared_size`, of at least `word_size` bytes each.
    """

    def __init__(self, body: Block, memory: ComponentMemory, block_pointer: Value, start: Value) -> None:
        self.body, self.memory, self.start = body, memory, start
        self.offsets: dict[Value, Value] = {block_pointer: make_number(U32, 0)}
        self.shared_size, self.word_size = 0, 1
        self.shared_loads: dict[tuple[int, Scalar], Value] = {}

    def load_scalar(self, builder: Builder, offset: IndexExpression, type: Scalar) -> Value:
        constant = offset.constant_value
        if constant is None or constant + type.size > self.shared_size:
            return self.emit_load(builder, offset, type)
        word = UNSIGNED[8 * self.word_size] if type.size < self.word_size else type
        key = constant - constant % word.size, word
        value = self.shared_loads.get(key) or self.emit_load(builder, IndexExpression(builder, key[0]), word)
        if builder.block is self.body:  # a load inside a branch is not visible later
            self.shared_loads[key] = value
        if word is type:
            return value
        shifted = builder.apply_op(ops.SHR, value, make_number(word, 8 * (constant - key[0])))
        return builder.emit_bitcast(builder.emit_convert(shifted, UNSIGNED[type.bits]), type)

    def emit_load(self, builder: Builder, offset: IndexExpression, type: Scalar) -> Value:
        assert self.memory.buffer
        dense = types.make_pointer_type(
            types.make_array_type(type, None), AddressSpace.STORAGE, types.STD430, self.memory.pointer_type.is_writable
        )
        start = IndexExpression(builder, self.start)
        # Dividing separately lets a driver merge loads at constant offsets. Both terms are multiples of the size.
        is_separable = offset.constant_value is not None and self.word_size % type.size == 0
        index = start // type.size + offset // type.size if is_separable else (start + offset) // type.size
        data = builder.emit_op(ops.BUFFER_DATA, dense, [self.memory.buffer])
        return builder.emit_load(builder.access_element(data, index.value))

    def rewrite_instruction(self, builder: Builder, inst: Inst) -> Value | None:
        offsets = self.offsets
        if offsets.keys().isdisjoint(inst.args):
            return fold_op(inst.op, inst.type, inst.args, inst.attr)
        if inst.op is ops.LOAD:
            offset = IndexExpression(builder, offsets[inst.pointer])
            if isinstance(inst.type, Pointer):
                return builder.emit_bitcast(self.load_scalar(builder, offset, U64), inst.type)
            element = types.get_element_type(inst.type)
            components = range(types.count_scalars(inst.type))
            return builder.emit_construct(
                inst.type,
                [self.load_scalar(builder, offset + component * element.size, element) for component in components],
            )
        if inst.op not in (*ops.ADDRESSING, ops.BITCAST) or not isinstance(inst.type, Pointer):
            help_text = "only index it, cast it and read through it; or pass the weights as a pointer"
            raise create_error(
                "needs-device",
                "on this device a decoder cannot store its pointer, convert it to an integer or write through it",
                inst.span,
                help=help_text,
            )
        source = inst.operand if inst.op is ops.BITCAST else inst.base
        offset, pointer_type = IndexExpression(builder, offsets[source]), get_pointer_type(source)
        assert pointer_type.layout
        if inst.op is ops.MEMBER:
            offset += get_type_layout(pointer_type.pointee, pointer_type.layout).offsets[inst.component_index]
        elif inst.op is not ops.BITCAST:
            step = (get_array_stride if inst.op is ops.OFFSET else get_component_stride)(
                pointer_type.pointee, pointer_type.layout
            )
            offset += IndexExpression(builder, builder.emit_convert(inst.index, U32)) * step
        offsets[inst] = offset.value
        return inst
