"""Views the memory at a matrix pointer as an array of the matrix's components, regardless of the pointee type."""

from coopdsl.ir import Value, bits, get_pointer_type, ops, types
from coopdsl.ir.enums import AddressSpace
from coopdsl.ir.layout import get_array_stride, get_type_layout
from coopdsl.ir.types import SCALAR_LAYOUT, U64, UNSIGNED, Scalar, Type, Vector, get_element_type
from coopdsl.lowering.builder import LoweringBuilder
from coopdsl.lowering.index_expressions import IndexExpression
from coopdsl.lowering.layouts import CHUNK_BYTES, CHUNK_TYPE


class ComponentMemory:
    """Indices count components from `pointer`. Like the matrix instructions, they ignore the array's stride."""

    def __init__(self, builder: LoweringBuilder, pointer: Value, component: Scalar) -> None:
        self.builder = builder
        self.pointer = pointer
        self.component_type = component
        self.pointer_type = pointer_type = get_pointer_type(pointer)
        self.pointee_size = get_type_layout(pointer_type.pointee, SCALAR_LAYOUT).size
        self.pointee_stride = (
            get_array_stride(pointer_type.pointee, pointer_type.layout) if pointer_type.layout else self.pointee_size
        )
        base = pointer.base if pointer.op is ops.ELEMENT else None
        self.buffer = (
            base.handle if base and base.op is ops.BUFFER_DATA and pointer_type.space is AddressSpace.STORAGE else None
        )
        # Buffers and physical pointers can be reinterpreted as any type; other memory has only its declared word type.
        self.is_reinterpretable = self.buffer is not None or pointer_type.space is AddressSpace.PHYSICAL
        self.index_type = (
            U64 if pointer_type.space is AddressSpace.PHYSICAL else types.U32
        )  # a buffer has at most 2^32 bytes
        self.is_direct = isinstance(pointer_type.pointee, Scalar) and self.pointee_stride == component.size
        self.word_type = component if self.is_reinterpretable else get_element_type(pointer_type.pointee)

    def widen_offset(self, offset: IndexExpression) -> IndexExpression:
        """Sign-extend a tile's row or column to `index_type`."""
        return offset.convert_to(types.I32, types.I64, U64) if self.index_type is U64 else offset

    def _compute_base_index(self, size: int) -> IndexExpression:
        """The pointer's offset from the start of its array, in units of `size` bytes."""
        index = self.builder.create_index(self.pointer.index)
        if self.pointee_stride % size == 0:
            return index * (self.pointee_stride // size)
        return (
            index // (size // self.pointee_stride)
            if size % self.pointee_stride == 0
            else index * self.pointee_stride // size
        )

    def reinterpret_pointer(self, type: Type) -> Value:
        """Return `pointer` as a pointer to `type`. Requires `is_reinterpretable`, and alignment for `type`."""
        builder = self.builder
        if self.buffer is None:
            return builder.emit_bitcast(self.pointer, self.pointer_type.replace_pointee(type))
        dense = types.make_pointer_type(
            types.make_array_type(type, None), AddressSpace.STORAGE, types.STD430, self.pointer_type.is_writable
        )
        data = builder.emit_op(ops.BUFFER_DATA, dense, [self.buffer])
        return builder.access_element(data, self._compute_base_index(get_type_layout(type, SCALAR_LAYOUT).size).value)

    def get_word_pointer(self, index: IndexExpression) -> Value:
        builder, pointee = self.builder, self.pointer_type.pointee
        if self.is_direct:
            return builder.offset_pointer(self.pointer, index.value)
        if self.is_reinterpretable:
            # Buffer views are keyed by type, so the dense view of a padded array needs another element type.
            opposite_signedness = types.SIGNED if self.word_type.kind == "uint" else UNSIGNED
            return builder.offset_pointer(
                self.reinterpret_pointer(
                    opposite_signedness[self.word_type.bits] if self.word_type is pointee else self.word_type
                ),
                index.value,
            )
        if isinstance(pointee, Vector):
            return builder.access_element(
                builder.offset_pointer(self.pointer, (index // pointee.length).value), (index % pointee.length).value
            )
        return builder.offset_pointer(self.pointer, index.value)

    def load_component(self, index: IndexExpression) -> Value:
        builder, component, word = self.builder, self.component_type, self.word_type
        if word.size <= component.size:
            count = component.size // word.size
            words = [
                builder.emit_load(self.get_word_pointer(index * count + word_index)) for word_index in range(count)
            ]
            return (
                builder.emit_bitcast(words[0], component)
                if count == 1
                else bits.reinterpret_bits(
                    builder, builder.emit_construct(types.make_array_type(word, count), words), component
                )
            )
        count, unsigned = word.size // component.size, UNSIGNED[word.bits]
        word_bits = builder.emit_bitcast(builder.emit_load(self.get_word_pointer(index // count)), unsigned)
        shifted = builder.apply_op(
            ops.SHR, word_bits, builder.emit_convert((index % count * component.bits).value, unsigned)
        )
        return builder.emit_bitcast(builder.emit_convert(shifted, UNSIGNED[component.bits]), component)

    def store_component(self, index: IndexExpression, value: Value) -> None:
        """Requires a word no wider than a component, so that two invocations never write the same word."""
        builder, count = self.builder, self.component_type.size // self.word_type.size
        words = (
            builder.extract_components(
                bits.reinterpret_bits(builder, value, types.make_array_type(self.word_type, count))
            )
            if count > 1
            else [value]
        )
        for word_index, word in enumerate(words):
            target = self.get_word_pointer(index * count + word_index)
            builder.emit_store(target, builder.emit_bitcast(word, get_pointer_type(target).pointee))

    def is_aligned(self, *offsets: IndexExpression, alignment: int = CHUNK_BYTES) -> IndexExpression:
        """Whether the pointer and each offset, in components, are multiples of `alignment` bytes."""
        builder = self.builder
        if self.pointer_type.space is AddressSpace.PHYSICAL:
            start = builder.create_index(builder.emit_bitcast(self.pointer, U64))
        else:
            start = builder.create_index(self.pointer.index) * self.pointee_stride
        for offset in offsets:
            start = start | offset.convert_to(types.U32) * self.component_type.size
        return start.is_multiple_of(alignment)

    def get_chunk_pointer(self, index: IndexExpression) -> Value:
        return self.builder.offset_pointer(
            self.reinterpret_pointer(CHUNK_TYPE), (index // (CHUNK_BYTES // self.component_type.size)).value
        )

    def convert_to_pointee_count(self, components: IndexExpression) -> IndexExpression:
        size = self.component_type.size
        if self.pointee_size % size == 0:
            return components // (self.pointee_size // size)
        return components * size // self.pointee_size

    def convert_to_component_count(self, pointees: IndexExpression) -> IndexExpression:
        size = self.component_type.size
        return (
            pointees * (self.pointee_size // size)
            if self.pointee_size % size == 0
            else pointees * self.pointee_size // size
        )
