"""Packs and transposes narrow elements in 32-bit words."""

from coopdsl.ir import Value, bits, make_uint, ops
from coopdsl.ir.builder import Builder
from coopdsl.ir.types import F16, U32, Scalar, make_array_type, make_vector_type


def pack_words(builder: Builder, elements: list[Value], type: Scalar) -> list[Value]:
    if type is F16:  # drivers convert straight into the halves of a register if they see a vector
        pairs = (
            builder.emit_construct(make_vector_type(F16, 2), elements[i : i + 2]) for i in range(0, len(elements), 2)
        )
        return [builder.emit_bitcast(pair, U32) for pair in pairs]
    array = builder.emit_construct(make_array_type(type, len(elements)), elements)
    words_type = make_array_type(U32, len(elements) * type.size // U32.size)
    return builder.extract_components(bits.reinterpret_bits(builder, array, words_type))


def transpose_words(builder: Builder, runs: list[list[Value]], length: int, element_bits: int) -> list[list[Value]]:
    """Each of `runs` packs `length` elements. Return the words of `length` lines that take one element from each."""
    if element_bits >= 32:
        size = element_bits // 32
        return [[word for run in runs for word in run[line * size :][:size]] for line in range(length)]
    count = 32 // element_bits

    def gather_word(line: int, first_run: int) -> Value:
        word: Value = make_uint(0)
        for index in range(count):
            shift = (index - line % count) * element_bits
            source = runs[first_run + index][line // count]
            shifted = builder.apply_op(ops.SHL if shift > 0 else ops.SHR, source, make_uint(abs(shift)))
            mask = make_uint((1 << element_bits) - 1 << index * element_bits)
            word = builder.apply_op(ops.OR, word, builder.apply_op(ops.AND, shifted, mask))
        return word

    return [[gather_word(line, first_run) for first_run in range(0, len(runs), count)] for line in range(length)]
