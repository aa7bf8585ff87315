"""Finds the accesses that need a bounds check, emits each one's condition, and guards those that are requested."""

from collections.abc import Container
from typing import NamedTuple

from coopdsl.diagnostics.source import Span
from coopdsl.ir import (
    TRUE,
    Block,
    Global,
    Inst,
    Module,
    Param,
    Value,
    get_base_pointer,
    get_pointer_type,
    get_underlying_buffer,
    list_call_sites,
    make_uint,
    make_zero,
    ops,
    walk_block,
)
from coopdsl.ir.cloning import clone_instructions
from coopdsl.ir.enums import AddressSpace
from coopdsl.ir.layout import get_component_stride
from coopdsl.ir.types import I64, U32, U64, VOID, Struct, count_components
from coopdsl.lowering.index_expressions import IndexBuilder, IndexExpression
from coopdsl.optimiser.dead_code import remove_dead_code
from coopdsl.optimiser.scalar_replacement import split_locals
from coopdsl.optimiser.simplify import simplify_function
from coopdsl.runtime.bounds import conditions
from coopdsl.runtime.bounds.conditions import ArrayView, TensorCheck, convert_to_int64
from coopdsl.runtime.bounds.origins import AddressSources, UniformLocation, find_uniform_location, split_address
from coopdsl.runtime.bounds.table import NO_ENTRY, BoundsTable
from coopdsl.runtime.bounds.tensor_fields import attach_tensor_fields, detach_tensor_fields

_ACCESSES = frozenset((*ops.READS_THROUGH_POINTER, *ops.WRITES_THROUGH_POINTER))


class Site(NamedTuple):
    """One checked access. `origin` is its buffer, the uniform that holds its pointer, or None if that varies.

    On a fault, word `status_index` of the table becomes 1 plus the index of the buffer or of the directory's entry.
    """

    spans: list[Span]  # innermost first
    is_write: bool
    origin: Global | UniformLocation | None
    field_name: str  # of a uniform in an implicit block
    condition: Value
    status_index: int


class _Target(NamedTuple):
    """The array that an access may use. `is_bound` says that an index into an array of buffers is in range."""

    origin: Global | UniformLocation | None
    array_index: Value
    is_bound: Value = TRUE
    field_name: str = ""


class Instrumenter:
    """Rewrites `module`. The sites are numbered in order, and those in `guarded` run only if their condition holds."""

    def __init__(self, module: Module, guarded: Container[int]) -> None:
        function = module.entry
        if any(inst.op in (ops.TENSOR_LOAD, ops.TENSOR_STORE) for inst in walk_block(function.body)):
            attach_tensor_fields(function)
        simplify_function(function)
        while split_locals(function, lambda type: True):
            simplify_function(function)
        remove_dead_code(function)
        self.guarded = guarded
        self.table = BoundsTable(module)
        self.sites: list[Site] = []
        self.size_words: dict[UniformLocation, int] = {}
        self.sizes: dict[Value, UniformLocation] = {}  # the loaded sizes of the pointed-to arrays
        self._builder = IndexBuilder(Block())
        self._sources = AddressSources(function)
        self._replaced: dict[Value, Value] = {}
        self._buffer_targets: dict[Value, _Target] = {}
        self._decoder_views: dict[Value, tuple[_Target, ArrayView]] = {}
        self._uniform_pointers: dict[UniformLocation, tuple[Value, Value]] = {}
        self._prologue = self._scope = Block()
        self._visit_block(function.body)
        function.body[:0] = self._prologue

    def _visit_block(self, block: Block) -> None:
        builder, original = self._builder, block[:]
        block.clear()
        for inst in original:
            inst.args = [self._replaced.get(operand, operand) for operand in inst.args]
            builder.block, builder.span, builder.calls = block, inst.span, inst.calls
            if inst.op is ops.INDEX and isinstance(inst.composite, Global):
                self._clamp_buffer_index(inst)
            if inst.op in _ACCESSES:
                self._visit_access(inst)
            else:
                block.append(inst)
            for inner in inst.blocks:
                self._visit_callback(inner) if inner.params else self._visit_block(inner)

    def _visit_callback(self, callback: Block) -> None:
        """A callback cannot write to enclosing variables, so it gets its own declarations."""
        outer, self._scope = self._scope, Block()
        self._visit_block(callback)
        callback[:0], self._scope = self._scope, outer

    def _clamp_buffer_index(self, inst: Inst) -> None:
        """The condition reads the buffer's length, which needs a valid descriptor."""
        builder, buffers, index = self._builder, inst.composite, inst.index
        assert isinstance(buffers, Global)
        is_bound = conditions.check_index(builder, index, make_uint(count_components(buffers.type))).value
        self._buffer_targets[inst] = _Target(buffers, builder.emit_convert(index, U32), is_bound)
        inst.index = builder.apply_op(ops.SELECT, is_bound, index, make_zero(index.type))

    def _visit_access(self, access: Inst) -> None:
        builder, pointer = self._builder, access.pointer
        fields = detach_tensor_fields(access) if access.op in (ops.TENSOR_LOAD, ops.TENSOR_STORE) else []
        is_guarded, space = len(self.sites) in self.guarded, get_pointer_type(pointer).space
        if space in (AddressSpace.LOCAL, AddressSpace.SHARED) or not (located := self._locate_access(access)):
            builder.block.append(access)
            return
        target, view = located
        if view is None:
            condition = conditions.check_indices(builder, pointer)
        elif fields:
            check = TensorCheck(builder, access, fields, view)
            condition = check.check_elements(check.check_slice()) if is_guarded else check.check_slice()
            for callback in access.blocks:
                with builder.insertion_point(start := Block()):
                    self._decoder_views[callback.params[0]] = target, check.locate_block(callback.params[1])
                callback[:0] = start
        elif access.op in ops.MATRIX_ACCESSES:
            condition = conditions.check_strided_access(builder, access, view)
        else:
            condition = conditions.check_scalar_access(builder, access, view)
        condition &= IndexExpression(builder, target.is_bound)
        if condition.constant_value:
            builder.block.append(access)
            return
        spans, is_write = [access.span, *list_call_sites(access)], access.op in ops.WRITES_THROUGH_POINTER
        status_index = self.table.allocate_words(1)
        self.sites.append(Site(spans, is_write, target.origin, target.field_name, condition.value, status_index))
        if is_guarded:
            self._guard_access(access, condition, status_index, target.array_index)
        else:
            builder.block.append(access)

    def _guard_access(self, access: Inst, condition: IndexExpression, status_index: int, array_index: Value) -> None:
        """A faulting load yields zero and execution continues, so that every barrier is still reached."""
        builder = self._builder
        result = None if access.type is VOID else builder.create_variable(access.type, "", make_zero(access.type))
        in_bounds, out_of_bounds = builder.create_branch(condition.value).blocks
        in_bounds.append(access)
        with builder.insertion_point(out_of_bounds):
            status = builder.create_index(array_index).apply_op(ops.MIN, NO_ENTRY) + 1
            builder.emit_store(self.table.get_word_pointer(builder, builder.create_index(status_index)), status.value)
        if result:
            with builder.insertion_point(in_bounds):
                builder.emit_store(result, access)
            self._replaced[access] = builder.emit_load(result)

    def _locate_access(self, access: Inst) -> tuple[_Target, ArrayView | None] | None:
        """The view is None if checking the indices suffices. The result is None if the access cannot be checked."""
        builder, pointer = self._builder, access.pointer
        root, constant, terms = split_address(pointer)

        def compute_offset() -> IndexExpression:
            return sum(
                (convert_to_int64(builder, index) * size for index, size in terms), convert_to_int64(builder, constant)
            )

        if root in self._decoder_views:  # the load's own check covers the block
            target, block = self._decoder_views[root]
            if _stays_in_pointee(pointer):
                return target, None
            return target, block._replace(offset=compute_offset() + block.offset)
        if get_pointer_type(pointer).space is AddressSpace.PHYSICAL:
            return self._locate_address(root, compute_offset())
        variable = get_underlying_buffer(root)
        if not isinstance(variable, Global):
            return None  # emission reports it
        handle = root.handle if root.op is ops.BUFFER_DATA else root
        array_index = handle.component_index if handle.op is ops.EXTRACT else 0
        target = self._buffer_targets.get(handle) or _Target(variable, make_uint(array_index))
        target, type = target._replace(field_name=_get_field_name(pointer)), get_pointer_type(root)
        if access.op not in ops.MATRIX_ACCESSES or type.space is not AddressSpace.STORAGE:
            return target, None
        assert type.layout
        length = convert_to_int64(builder, builder.emit_op(ops.BUFFER_LENGTH, U32, [root]))
        return target, ArrayView(compute_offset(), length * get_component_stride(type.pointee, type.layout))

    def _locate_address(self, root: Value, offset: IndexExpression) -> tuple[_Target, ArrayView] | None:
        builder, sources = self._builder, self._sources.find_sources(root)
        if any(isinstance(source, Param) for source in sources):
            return None  # a decoder's pointer, in a variable; it may be in a buffer, which has no address

        def get_address(value: Value) -> IndexExpression:
            return IndexExpression(builder, builder.emit_bitcast(value, U64)).convert_to(I64)

        locations = set(map(find_uniform_location, sources))
        if len(locations) == 1 and (location := locations.pop()):
            start, size = self._load_uniform_pointer(location, sources[0])
            offset = offset if root is sources[0] else get_address(root) - get_address(start) + offset
            target = _Target(location, make_uint(0), field_name=_get_field_name(sources[0].pointer))
            return target, ArrayView(offset, IndexExpression(builder, size))
        address = get_address(root)
        index, base, length = self.table.search_directory(builder, address, self._scope)
        # The root may lie outside the array that the offset leads into.
        variables = [builder.create_variable(field.value.type, "", field.value) for field in (index, base, length)]
        with builder.emit_if(index.is_equal_to(NO_ENTRY)):
            retried = self.table.search_directory(builder, address + offset, self._scope)
            for variable, field in zip(variables, retried, strict=True):
                builder.emit_store(variable, field.value)
        index, base, length = (IndexExpression(builder, builder.emit_load(variable)) for variable in variables)
        return _Target(None, index.value), ArrayView(address - base + offset, length)

    def _load_uniform_pointer(self, location: UniformLocation, load: Value) -> tuple[Value, Value]:
        """The pointer and the size of its array, both loaded once, at the start of the kernel."""
        if location not in self._uniform_pointers:
            builder, chain = self._builder, []
            while isinstance(load, Inst):
                chain.append(load)
                load = load.args[0]  # each op in the chain derives its result from its first operand
            with builder.insertion_point(self._prologue):
                builder.block += clone_instructions(reversed(chain), {})
                start = builder.block[-1]
                self.size_words[location] = self.table.allocate_words(2)
                size = self.table.load_int64(builder, builder.create_index(self.size_words[location])).value
            self.sizes[size] = location
            self._uniform_pointers[location] = start, size
        return self._uniform_pointers[location]


def _stays_in_pointee(pointer: Value) -> bool:
    while pointer.op is ops.MEMBER or pointer.op is ops.ELEMENT:
        pointer = pointer.base
    return isinstance(pointer, Param)


def _get_field_name(pointer: Value) -> str:
    variable = get_underlying_buffer(pointer)
    if not isinstance(variable, Global) or not variable.is_implicit:
        return ""
    root = get_base_pointer(pointer)
    while pointer is not root and pointer.base is not root:
        pointer = pointer.base
    block = get_pointer_type(root).pointee
    return block.fields[pointer.component_index].name if isinstance(block, Struct) and pointer.op is ops.MEMBER else ""
