"""Assigns a layout to each matrix type, anchored at the multiply-adds."""

from math import gcd

from coopdsl.ir import Inst, Value, get_matrix_type, get_pointer_type, ops, types, walk_block
from coopdsl.ir.enums import MatrixLayout, MatrixUse, MemoryScope
from coopdsl.ir.types import CoopMat, Pointer, TensorView, Type
from coopdsl.lowering.fragments import choose_accumulator_layout, select_fragment
from coopdsl.lowering.layouts import (
    CHUNK_BYTES,
    BlockedLayout,
    FragmentLayout,
    Layout,
    choose_blocked_layout,
    create_native_layout,
)
from coopdsl.target.matrix_support import MatrixSupport
from coopdsl.target.profile import Fragment

_TENSOR_ACCESSES = (ops.TENSOR_LOAD, ops.TENSOR_STORE)
_COLLECTIVE_OPS = (
    *(ops.MAT_LOAD, ops.MAT_STORE, ops.MAT_MULADD, ops.MAT_TRANSPOSE, ops.MAT_REDUCE, ops.MAT_MAP),
    *(ops.MAT_FILL_CHECKED, ops.MAT_COORDINATE, *_TENSOR_ACCESSES),
)


def get_matrix_types(inst: Inst) -> list[CoopMat]:
    result_type = inst.queried_matrix if inst.op in (ops.MAT_LENGTH, ops.MAT_COORDINATE) else inst.type
    return [type for type in (*(arg.type for arg in inst.args), result_type) if isinstance(type, CoopMat)]


def get_tensor_operands(access: Inst) -> list[Value]:
    """Return the layout of a tensor load or store, and its view if it has one."""
    return [access.tensor_layout, access.tensor_view] if access.tensor_view else [access.tensor_layout]


def is_column_major_access(inst: Inst) -> bool:
    """Whether the memory of a load or store is likely to be column-major."""
    if inst.op in _TENSOR_ACCESSES:
        view = inst.tensor_view.type if inst.tensor_view else None
        return isinstance(view, TensorView) and view.permutation[-1] != view.rank - 1
    return inst.matrix_access.layout is MatrixLayout.COLUMN_MAJOR


class LayoutAssignment:
    """A variable stores a matrix in its type's layout. A value keeps its producer's layout until a user converts it."""

    def __init__(self, device: MatrixSupport, shared_bytes: int, may_split_rows: bool = True) -> None:
        self.device = device
        self._may_split_rows = may_split_rows
        self.row_split_multiplies: dict[Inst, int] = {}  # and the bank of shared memory, which alternates
        self._transposed_types: set[CoopMat] = set()  # B operands that are staged with K contiguous
        self.operations: list[Inst] = []
        self.types: dict[CoopMat, None] = {}
        # For each load and store: whether it is column-major, and the original types of its tensor layout and view.
        self.accesses: dict[Inst, tuple[bool, list[Type]]] = {}
        self._has_tensors = False
        self._indexed_types: set[CoopMat] = set()
        self._is_column_major: dict[CoopMat, bool] = {}
        self._users_of_casts: dict[Value, list[Inst]] = {}
        self._collect_operations()
        self._coordinate_types = {inst.queried_matrix for inst in self.operations if inst.op is ops.MAT_COORDINATE}
        self.native_types = {type for type in self.types if device.has_type(type)}
        self.has_native_tensors = device.capabilities.has_tensor_addressing
        self.missing_instructions = {inst: device.describe_missing_instruction(inst) for inst in self.operations}
        while self._demote_native_types(shared_bytes):
            pass
        self.fragments: dict[Inst, Fragment | None] = {}
        self.layouts: dict[CoopMat, Layout] = {type: create_native_layout(type) for type in self.native_types}
        for inst in self.operations:
            if inst.op is ops.MAT_MULADD and not self.is_native(inst):
                self._assign_multiply_layouts(inst)
        self._assign_chain_layouts()

    def is_only_staged(self, cast: Inst) -> bool:
        """Whether `cast` makes an accumulator the operand of a multiply-add that stages it in shared memory.

        Shared memory has no matrix use, so such a change of use needs no code.
        """
        users = self._users_of_casts.get(cast, ())
        if len(users) != 1 or not self.fragments.get(users[0]) or cast is users[0].addend:
            return False
        if users[0] in self.row_split_multiplies and cast is users[0].left:
            return False
        source, target = get_matrix_types(cast)
        layout = self.get_layout(target)
        is_direct = isinstance(layout, FragmentLayout) and self.device.can_cast(
            cast.op, layout.get_fragment_type(source), layout.get_fragment_type(target)
        )
        return source.use is MatrixUse.ACCUMULATOR and not is_direct

    def _collect_operations(self) -> None:
        seen: set[Type] = set()
        for inst in walk_block(self.device.module.entry.body):
            for type in (inst.type, *(arg.type for arg in inst.args)):
                if type not in seen:
                    seen.add(type)
                    nested_types = types.iter_nested_types(type.pointee if isinstance(type, Pointer) else type)
                    self.types |= dict.fromkeys(inner for inner in nested_types if isinstance(inner, CoopMat))
            if inst.op in (ops.MAT_LENGTH, ops.MAT_COORDINATE):
                self.types[inst.queried_matrix] = None
                self._indexed_types.add(inst.queried_matrix)
            elif inst.op is ops.ELEMENT and isinstance(pointee := get_pointer_type(inst.base).pointee, CoopMat):
                self._indexed_types.add(pointee)
            elif inst.op in ops.MATRIX_ACCESSES:
                tensors = get_tensor_operands(inst) if inst.op in _TENSOR_ACCESSES else []
                self.accesses[inst] = is_column_major_access(inst), [tensor.type for tensor in tensors]
                if isinstance(inst.type, CoopMat):
                    self._is_column_major.setdefault(inst.type, self.accesses[inst][0])
            for arg in inst.args:
                if arg.op is ops.CONVERT:
                    self._users_of_casts.setdefault(arg, []).append(inst)
            self._has_tensors |= inst.op is ops.TENSOR_CREATE
            if inst.op in _COLLECTIVE_OPS or (inst.op.is_elementwise and isinstance(inst.type, CoopMat)):
                self.operations.append(inst)

    def is_native(self, inst: Inst) -> bool:
        is_tensor = inst.op in _TENSOR_ACCESSES
        return (
            not self.missing_instructions.get(inst)
            and self.native_types.issuperset(get_matrix_types(inst))
            and (self.has_native_tensors or not is_tensor)
        )

    def is_all_native(self) -> bool:
        are_types_native = len(self.native_types) == len(self.types) and (
            self.has_native_tensors or not self._has_tensors
        )
        return are_types_native and all(map(self.is_native, self.operations))

    def _demote_native_types(self, shared_bytes: int) -> bool:
        """Demote the native types of non-native operations, and return whether anything changed.

        A native matrix cannot pass through shared memory in strips, so it stays native only if it is small.
        """
        before = len(self.native_types), self.has_native_tensors
        for inst in self.operations:
            if not self.is_native(inst):
                self.has_native_tensors &= inst.op not in _TENSOR_ACCESSES
                for type in self.native_types.intersection(get_matrix_types(inst)):
                    slice_count = self.device.invocation_count // self.device.get_scope_size(type.scope)
                    is_too_large = 4 * slice_count * type.rows * type.columns * type.element.size > shared_bytes
                    if is_too_large or inst.op in (ops.MAT_MULADD, ops.MAT_COORDINATE):
                        self.native_types.remove(type)
        return before != (len(self.native_types), self.has_native_tensors)

    def _assign_multiply_layouts(self, inst: Inst) -> None:
        fragment = self.fragments[inst] = select_fragment(self.device, inst)
        if fragment is None:
            return
        if self._should_split_rows(inst, fragment):
            self.row_split_multiplies[inst] = len(self.row_split_multiplies) % 2
            if self.device.prefers_contiguous_k:
                self._transposed_types.add(get_matrix_type(inst.right))
        for type, layout in zip(get_matrix_types(inst), self.compute_operand_layouts(inst, fragment), strict=True):
            may_pad = type.use is MatrixUse.ACCUMULATOR and type not in self._indexed_types
            if layout and (layout.is_exact(type) or may_pad) and type not in self._coordinate_types:
                self.layouts.setdefault(type, layout)

    def compute_operand_layouts(self, inst: Inst, fragment: Fragment) -> list[FragmentLayout | None]:
        """Return the layouts of A, B, C and the result. None marks an operand that is staged in shared memory."""
        a, b, c, _ = get_matrix_types(inst)
        subgroup_count = self.device.get_scope_size(c.scope) // self.device.subgroup_size
        grid = choose_accumulator_layout(c, fragment, subgroup_count)
        if inst in self.row_split_multiplies:
            row_count, column_count = c.rows // (fragment.m * subgroup_count), c.columns // fragment.n
            grid = FragmentLayout(grid.scope, fragment.m, fragment.n, row_count, column_count, subgroup_count)
        step_count = -(-a.columns // fragment.k)
        a_layout = grid._replace(fragment_columns=fragment.k, column_count=step_count)
        b_layout = FragmentLayout(MemoryScope.SUBGROUP, fragment.k, fragment.n, step_count, grid.column_count)
        has_own_a = (subgroup_count == 1 or inst in self.row_split_multiplies) and a_layout.is_exact(a)
        has_own_b = subgroup_count == 1 and b_layout.is_exact(b)
        return [a_layout if has_own_a else None, b_layout if has_own_b else None, grid, grid]

    def _should_split_rows(self, inst: Inst, fragment: Fragment) -> bool:
        type, depth = get_matrix_type(inst), get_matrix_type(inst.left).columns
        if not self._may_split_rows or not self.device.is_split_by_rows(type):
            return False
        subgroup_count = self.device.invocation_count // self.device.subgroup_size
        is_exact = not (type.rows % (fragment.m * subgroup_count) or type.columns % fragment.n or depth % fragment.k)
        return subgroup_count > 1 and is_exact

    def _assign_chain_layouts(self) -> None:
        """Give the other accumulators of a row-split chain, such as narrow row maxima, the same split."""
        for multiply in self.row_split_multiplies:
            result, layout = get_matrix_type(multiply), self.get_layout(get_matrix_type(multiply))
            for type in self.types.keys() - self._coordinate_types:
                is_similar = (type.element, type.scope, type.rows, type.use) == (
                    result.element,
                    result.scope,
                    result.rows,
                    result.use,
                )
                if is_similar and isinstance(layout, FragmentLayout) and layout.has_whole_rows(result):
                    chained = layout._replace(column_count=type.columns // layout.fragment_columns)
                    if chained.is_exact(type):
                        self.layouts.setdefault(type, chained)

    def get_load_layout(self, type: CoopMat, is_column_major: bool) -> BlockedLayout:
        """Return the blocked layout whose vectors are contiguous in memory."""
        layout = choose_blocked_layout(type, self.device.get_scope_size(type.scope), is_column_major)
        slot_count, remainder = divmod(layout.count_vectors(type), layout.invocation_count)
        group = gcd(slot_count, layout.vector_width, type.rows)
        is_transposed = type in self._transposed_types and not is_column_major and not remainder
        if is_transposed and layout.vector_width * type.element.size == CHUNK_BYTES and group * type.element.size >= 8:
            return layout._replace(line_group=group)
        return layout

    def get_layout(self, type: CoopMat) -> Layout:
        return self.layouts.get(type) or choose_blocked_layout(
            type, self.device.get_scope_size(type.scope), self._is_column_major.get(type, False)
        )
