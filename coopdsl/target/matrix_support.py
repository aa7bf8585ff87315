"""Which matrix types and operations are native on a device, for one kernel's workgroup size."""

from collections.abc import Mapping
from copy import copy
from functools import cached_property
from math import prod

from coopdsl.diagnostics import create_error
from coopdsl.ir import Inst, Module, get_matrix_type, ops, uses_coordinates, walk_block
from coopdsl.ir.attributes import ReduceKind
from coopdsl.ir.enums import MatrixLayout, MatrixUse, MemoryScope
from coopdsl.ir.types import BF16, F16, F32, SIGNED, SMALL_FLOATS, TF32, UNSIGNED, CoopMat, replace_element_type
from coopdsl.target.capabilities import Capabilities
from coopdsl.target.profile import Profile

_MAX_FAST_ELEMENT_COUNT = 512
_REGISTER_BITCAST_TYPES = {F16, F32, *SIGNED.values(), *UNSIGNED.values()}


class MatrixSupport:
    def __init__(
        self, profile: Profile, capabilities: Capabilities, module: Module, choices: Mapping[str, int]
    ) -> None:
        self.profile = profile
        self.capabilities = capabilities
        self.module = module
        self.choices = choices
        self.invocation_count = prod(module.get_workgroup_size())
        self.emulated_float_types = capabilities.integer_float_types
        missing_types = (
            set(self.emulated_float_types) - {BF16}
            if capabilities.has_joint_matrix
            else {*self.emulated_float_types, TF32}
        )
        flexible = capabilities.has_flexible_dimensions
        workgroup_scope = capabilities.has_workgroup_scope and not choices.get("tiled")
        self.fragments = [
            fragment
            for fragment in (profile.iter_usable_fragments(self.invocation_count) if capabilities.has_matrices else ())
            if missing_types.isdisjoint((fragment.a, fragment.b, fragment.c, fragment.result))
            and (flexible or not fragment.flexible)
            and (workgroup_scope or fragment.scope == MemoryScope.SUBGROUP)
        ]
        self.prefers_contiguous_k = bool(choices.get("transpose", "slow_strided_fragments" in profile.quirks))
        self._usable_profile = copy(profile)
        self._usable_profile.fragments = self.fragments
        self._type_support_cache: dict[CoopMat, bool] = {}

    @cached_property
    def subgroup_size(self) -> int:
        """The stated size, else the profile's first that divides the workgroup's width."""
        module, sizes = self.module, self.profile.subgroup_sizes
        width = module.get_workgroup_size()[0]
        size_list = ", ".join(map(str, sorted(sizes)))
        if module.subgroup_size not in (None, *sizes):
            message = f"`{self.profile.name}` has subgroups of {size_list}, not {module.subgroup_size}"
            raise create_error("subgroup-size", message, module.entry.span)
        candidates = [module.subgroup_size] if module.subgroup_size else sizes
        selected = next((size for size in candidates if width % size == 0), None)
        if selected is None:
            expected = " or ".join(map(str, candidates))
            message = f"matrices need whole subgroups, but the workgroup's width, {width}, is no multiple of {expected}"
            help_text = (
                f"make the first size in `numthreads` a multiple; `{self.profile.name}` has subgroups of {size_list}"
            )
            raise create_error("subgroup-size", message, module.entry.span, help=help_text)
        return selected

    @cached_property
    def _chained_row_counts(self) -> set[int]:
        """The heights at which matrices are both reduced by rows and turned into A operands, as in attention."""
        reduced, converted = set(), set()
        for inst in walk_block(self.module.entry.body):
            if inst.op is ops.MAT_REDUCE and inst.reduction.kind is ReduceKind.ROW:
                reduced.add(get_matrix_type(inst).rows)
            elif inst.op is ops.CONVERT and isinstance(inst.type, CoopMat) and inst.type.use is MatrixUse.A:
                converted |= {inst.type.rows} if get_matrix_type(inst.operand).use is MatrixUse.ACCUMULATOR else set()
        return reduced & converted

    def is_split_by_rows(self, type: CoopMat) -> bool:
        """Whether lowering should give each subgroup whole rows of `type`."""
        if type.scope is not MemoryScope.WORKGROUP or not self.fragments or not self.choices.get("split_rows", 1):
            return False
        row_multiple = self.invocation_count // self.subgroup_size * min(fragment.m for fragment in self.fragments)
        return type.rows % row_multiple == 0 and type.rows in self._chained_row_counts

    def get_scope_size(self, scope: MemoryScope) -> int:
        return self.subgroup_size if scope == MemoryScope.SUBGROUP else self.invocation_count

    def has_type(self, type: CoopMat) -> bool:
        if type not in self._type_support_cache:
            is_too_large = (
                "slow_large_matrices" in self.profile.quirks and type.rows * type.columns > _MAX_FAST_ELEMENT_COUNT
            )
            self._type_support_cache[type] = not is_too_large and self._usable_profile.has_type(
                type, self.invocation_count
            )
        return self._type_support_cache[type]

    def has_multiply_add(self, inst: Inst) -> bool:
        matrices = [get_matrix_type(value) for value in (*inst.args, inst)]
        return all(map(self.has_type, matrices)) and self._usable_profile.has_multiply_add(
            matrices, inst.is_saturating, self.invocation_count
        )

    def can_cast(self, op: ops.Op, source: CoopMat, target: CoopMat) -> bool:
        """Whether the device supports `target` and every intermediate type that `split_conversions` creates."""
        old, new = source.element, target.element
        if not self.has_type(target) or not {old, new}.isdisjoint(self.emulated_float_types):
            return False
        if op is ops.BITCAST:
            return (old.is_integer or new.is_integer) and {old, new} <= _REGISTER_BITCAST_TYPES
        intermediate_types = [UNSIGNED[new.bits]] * (old.kind == "uint" and new.is_signed and old.bits < new.bits)
        intermediate_types += [F32] * (old is not new and not {old, new}.isdisjoint(SMALL_FLOATS))
        if source.use != target.use:
            if source.use != MatrixUse.ACCUMULATOR or not self.capabilities.has_use_conversions:
                return False
            intermediate_types += [new] * (not self.capabilities.has_combined_conversions or old.bits == new.bits)
        steps = [replace_element_type(source, element) for element in intermediate_types]
        return all(self.has_type(step) for step in steps if isinstance(step, CoopMat))

    def describe_missing_instruction(self, inst: Inst) -> str:
        """What the device lacks for an op whose types it has; empty if nothing."""
        op = inst.op
        if op is ops.MAT_MULADD and not self.has_multiply_add(inst):
            return "such a multiply-add"
        if op in (ops.CONVERT, ops.BITCAST) and not self.can_cast(
            op, get_matrix_type(inst.operand), get_matrix_type(inst)
        ):
            return "this conversion"
        if op is ops.MAT_TRANSPOSE and (
            get_matrix_type(inst.operand).use != MatrixUse.ACCUMULATOR or not self.capabilities.has_use_conversions
        ):
            return "this transposition"
        if op is ops.MAT_REDUCE and not self.capabilities.has_reductions:
            return "reductions"
        if op is ops.MAT_REDUCE and "reduces_only_fragments" in self.profile.quirks:
            fixed_types = [
                type for fragment in self.fragments if not fragment.flexible for type in fragment.get_matrix_types()
            ]
            if inst.type not in fixed_types or inst.operand.type not in fixed_types:
                return "working reductions of this shape"
        if op is ops.MAT_MAP and any(arg.type is not inst.type for arg in inst.arguments):
            return "maps over several types"
        if op is ops.MAT_MAP and uses_coordinates(inst) and not self.capabilities.has_maps_with_coordinates:
            return "maps with coordinates"
        if op is ops.MAT_COORDINATE and not self.capabilities.has_coordinates:
            return "element coordinates"
        if op in (ops.TENSOR_LOAD, ops.TENSOR_STORE) and not (
            self.capabilities.has_tensor_addressing and (not inst.blocks or self.capabilities.has_block_loads)
        ):
            return "tensor addressing"
        if op is ops.MAT_FILL_CHECKED or (
            op in (ops.MAT_LOAD, ops.MAT_STORE) and (inst.bounds or inst.matrix_access.layout is MatrixLayout.PACKED)
        ):
            return "" if self.capabilities.has_joint_matrix else "checked or packed accesses"
        return ""
