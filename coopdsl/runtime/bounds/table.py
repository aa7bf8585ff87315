"""The buffer of uints through which a guarded module gets the sizes of pointed-to arrays and reports its faults.

Words 0 and 1 are the start and the length of a directory of all pointed-to arrays, each with a 64-bit address and size.
The words between hold a status for each guarded access, and a 64-bit size for each pointer among the uniforms.
"""

from coopdsl.ir import Block, Global, Module, Value, make_uint, ops, types
from coopdsl.ir.attributes import LoopHint
from coopdsl.ir.enums import GlobalKind
from coopdsl.ir.types import I64, STD430, U32, VOID
from coopdsl.lowering.index_expressions import IndexBuilder, IndexExpression

TABLE_NAME = "__bounds_checks"
HEADER_WORDS, ENTRY_WORDS = 2, 4
NO_ENTRY = 0xFFFFFFFE


class BoundsTable:
    def __init__(self, module: Module) -> None:
        self.variable = Global(
            GlobalKind.BUFFER, TABLE_NAME, types.make_buffer_type(U32, "structured", STD430, True), module.entry.span
        )
        bindings = [
            variable.binding + (types.count_components(variable.type) or 1)
            for variable in module.globals
            if variable.kind is GlobalKind.BUFFER and variable.set == 0
        ]
        self.variable.binding = max(bindings, default=0)
        self.word_count = HEADER_WORDS
        self.has_directory = False
        module.globals.append(self.variable)

    def allocate_words(self, count: int) -> int:
        self.word_count += count
        return self.word_count - count

    def get_word_pointer(self, builder: IndexBuilder, index: IndexExpression) -> Value:
        return builder.access_element(builder.access_buffer(self.variable), index.value)

    def load_word(self, builder: IndexBuilder, index: IndexExpression) -> IndexExpression:
        return builder.create_index(builder.emit_load(self.get_word_pointer(builder, index)))

    def load_int64(self, builder: IndexBuilder, index: IndexExpression) -> IndexExpression:
        low, high = (self.load_word(builder, index + word).convert_to(I64) for word in (0, 1))
        return high * (1 << 32) + low

    def search_directory(
        self, builder: IndexBuilder, address: IndexExpression, scope: Block
    ) -> tuple[IndexExpression, IndexExpression, IndexExpression]:
        """The index, address and size of the array that contains `address`, or `NO_ENTRY` and an empty array.

        The search starts at the previous result, which is kept in a variable at the start of `scope`. An address that
        is one past the end of an array belongs to it. The host lists overlapping arrays as one.
        """
        self.has_directory = True
        with builder.insertion_point(declarations := Block()):
            previous = builder.create_variable(U32, "", make_uint(0))
        scope[:0] = declarations
        directory, entry_count = (self.load_word(builder, builder.create_index(word)) for word in (0, 1))
        empty = builder.create_index(0).convert_to(I64)
        results = [
            builder.create_variable(x.value.type, "", x.value) for x in (builder.create_index(NO_ENTRY), empty, empty)
        ]
        search = builder.create_region(ops.REGION)
        with (
            builder.insertion_point(search.blocks[0]),
            builder.create_counted_loop(entry_count.value, hint=LoopHint.DONT_UNROLL) as iteration,
        ):
            index = (builder.create_index(builder.emit_load(previous)) + builder.create_index(iteration)) % entry_count
            start, size = (self.load_int64(builder, directory + index * ENTRY_WORDS + word) for word in (0, 2))
            with builder.emit_if((start <= address) & (address <= start + size)):
                for variable, value in zip([previous, *results], (index, index, start, size), strict=True):
                    builder.emit_store(variable, value.value)
                builder.append_op(ops.BREAK, VOID, [], search)
        index, start, size = (IndexExpression(builder, builder.emit_load(variable)) for variable in results)
        return index, start, size
