"""Copies the operands of a pipelined K loop from memory to their stages in shared memory, as straight-line code."""

from copy import copy
from math import gcd

from coopdsl.ir import Block, Value, bits, get_pointer_type, ops
from coopdsl.ir.enums import AddressSpace
from coopdsl.ir.types import U32, Type, make_array_type, make_vector_type
from coopdsl.lowering.builder import LoweringBuilder, spread_lines_over_banks
from coopdsl.lowering.index_expressions import IndexExpression
from coopdsl.lowering.layouts import CHUNK_BYTES, CHUNK_TYPE
from coopdsl.lowering.ops.addressing import Addressing
from coopdsl.lowering.ops.tensors import TensorAddressing
from coopdsl.lowering.packed_words import pack_words, transpose_words
from coopdsl.lowering.shared_tiles import SharedTile, StagedMatrix
from coopdsl.lowering.staging_plans import WORD_BYTES, StagingPlan

_WORDS_PER_CHUNK = CHUNK_BYTES // WORD_BYTES
type _Position = tuple[int, int]  # a line and an element in it, relative to the invocation's first patch


class OperandStages(Value):
    """The lowered array variable of one operand: its tile for each stage, from `start` in the shared array."""

    __slots__ = ("end", "plan", "tile")

    def __init__(self, builder: LoweringBuilder, type: Type, plan: StagingPlan, stage_count: int, start: int) -> None:
        self.type, self.plan = type, plan
        self.tile = SharedTile(builder, plan.type, plan.type.rows, plan.type.columns, plan.is_column_major, CHUNK_TYPE)
        self.end = start + stage_count * self.tile.length
        self.tile.allocate_storage(self.end - self.tile.length)
        self.tile.start = builder.create_index(start)

    def select_stage(self, stage: IndexExpression) -> StagedMatrix:
        tile = copy(self.tile)
        tile.start += stage * tile.length
        return StagedMatrix(tile)


class FetchedMatrix(Value):
    """An operand whose reads have been emitted. The arithmetic on them waits in `deferred` until the store.

    An instruction that uses a read stalls until it completes, which must not happen before the multiply-adds.
    """

    __slots__ = ("chunks", "deferred", "first_element", "first_line")

    def __init__(self, builder: LoweringBuilder, access: Addressing, plan: StagingPlan) -> None:
        self.type = plan.type
        fetcher = _PatchFetcher(builder, access, plan)
        self.first_line, self.first_element = fetcher.first_line, fetcher.first_element
        with builder.insertion_point(code := Block()):
            self.chunks = {
                position: chunk for line in fetcher.patch_lines for position, chunk in fetcher.fetch_patch(line).items()
            }
        reads = _find_reads(code)
        builder.block += (inst for inst in code if inst in reads)
        self.deferred = [inst for inst in code if inst not in reads]

    def store_chunks(self, builder: LoweringBuilder, tile: SharedTile) -> None:
        builder.block += self.deferred
        first = tile.start + self.first_line * tile.pitch + self.first_element // tile.elements_per_unit
        for (line, element), chunk in self.chunks.items():
            index = first + (line * tile.pitch + element // tile.elements_per_unit)
            builder.emit_store(builder.access_element(tile.variable, index.value), chunk)


def _find_reads(code: Block) -> set[Value]:
    """Return the loads in `code` and all that they depend on; or all of it, if it has branches or variables."""
    reads: set[Value] = set()
    for inst in reversed(code):
        if inst.blocks or inst.op is ops.STORE:
            return set(code)
        if inst in reads or (inst.op is ops.LOAD and get_pointer_type(inst.pointer).space is not AddressSpace.LOCAL):
            reads.update((inst, *inst.args))
    return reads


class _PatchFetcher:
    """Positions are constants relative to `first_line` and `first_element`, so that addresses differ by constants."""

    def __init__(self, builder: LoweringBuilder, access: Addressing, plan: StagingPlan) -> None:
        self.builder, self.access, self.plan = builder, access, plan
        type = plan.type
        line_count, line_length = (type.columns, type.rows) if plan.is_column_major else (type.rows, type.columns)
        self.chunk_length = CHUNK_BYTES // type.element.size
        patches_per_line = line_length // (self.chunk_length * plan.patch_chunks)
        lines_per_slot = builder.device.invocation_count // patches_per_line * plan.patch_lines
        invocation = builder.get_invocation_index(type.scope)
        self.first_line = invocation // patches_per_line * plan.patch_lines
        if plan.patch_lines * plan.patch_chunks == 1:
            self.first_line = spread_lines_over_banks(self.first_line, lines_per_slot, patches_per_line)
        self.first_element = invocation % patches_per_line * (self.chunk_length * plan.patch_chunks)
        self.patch_lines = range(0, line_count, lines_per_slot)
        dense = access.get_dense_access() if access.memory.is_reinterpretable else None
        is_source_column_major = plan.is_column_major != plan.is_transposed
        self.dense = dense if dense and dense.is_column_major == is_source_column_major else None
        if self.dense and not self.dense.condition.constant_value:
            self.dense = None

    def fetch_patch(self, line: int) -> dict[_Position, Value]:
        plan, builder = self.plan, self.builder
        if plan.is_transposed:
            runs = [self.read_run(line, element, plan.patch_lines) for element in range(self.chunk_length)]
            lines = transpose_words(builder, runs, plan.patch_lines, plan.type.element.bits)
        else:
            lines = [self.read_run(line, 0, self.chunk_length * plan.patch_chunks)]
        return {
            (line + offset, chunk * self.chunk_length): builder.emit_construct(
                CHUNK_TYPE, words[chunk * _WORDS_PER_CHUNK :][:_WORDS_PER_CHUNK]
            )
            for offset, words in enumerate(lines)
            for chunk in range(plan.patch_chunks)
        }

    def read_run(self, line: int, element: int, length: int) -> list[Value]:
        """Return, packed in words, `length` converted elements that are adjacent in memory."""
        builder, access, plan = self.builder, self.access, self.plan
        source, target = access.type.element, plan.type.element
        if self.dense:
            words = self.read_words(line, element, length * source.size)
            if source is target:
                return words
            packed = builder.emit_construct(make_array_type(U32, len(words)), words)
            elements = builder.extract_components(
                bits.reinterpret_bits(builder, packed, make_array_type(source, length))
            )
        else:
            row, column = self.first_line + line, self.first_element + element
            row, column = (column, row) if plan.is_column_major else (row, column)
            elements = _load_elements(access, row, column, length, plan.is_column_major != plan.is_transposed)
        return pack_words(builder, [builder.emit_convert(value, target) for value in elements], target)

    def read_words(self, line: int, element: int, byte_count: int) -> list[Value]:
        assert self.dense
        builder, memory = self.builder, self.access.memory
        read_bytes = gcd(byte_count, CHUNK_BYTES)
        length = read_bytes // memory.component_type.size
        major, minor = (self.first_line, line), (self.first_element, element)
        major, minor = (minor, major) if self.plan.is_transposed else (major, minor)
        stride = self.dense.stride // length
        invocation_offset = major[0] * stride + minor[0] // length
        uniform_offset = self.dense.origin // length + stride * major[1] + minor[1] // length
        start = memory.reinterpret_pointer(make_vector_type(U32, read_bytes // WORD_BYTES))
        indices = (invocation_offset + (uniform_offset + index) for index in range(byte_count // read_bytes))
        vectors = [builder.emit_load(builder.offset_pointer(start, index.value)) for index in indices]
        return [word for vector in vectors for word in builder.extract_components(vector)]


def _load_elements(
    access: Addressing, row: IndexExpression, column: IndexExpression, length: int, is_column_major: bool
) -> list[Value]:
    if isinstance(access, TensorAddressing) and access.can_decode_run(length, is_column_major):
        return access.decode_run(row, column, length)
    positions = [(row + step, column) if is_column_major else (row, column + step) for step in range(length)]
    return [access.load_element(*position) for position in positions]
