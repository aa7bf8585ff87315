"""Keeps the results of row or column reductions in the narrowest matrix type that the device supports."""

from coopdsl.analysis.effects import has_pure_callback
from coopdsl.ir import (
    Function,
    Inst,
    Module,
    Value,
    get_matrix_type,
    get_pointer_type,
    get_splat_value,
    ops,
    walk_block,
)
from coopdsl.ir.attributes import ReduceKind, Reduction
from coopdsl.ir.builder import Builder
from coopdsl.ir.enums import MatrixUse, MemoryScope
from coopdsl.ir.rewrite import rewrite_function
from coopdsl.ir.types import CoopMat, Type, get_component_type, make_coopmat_type, make_pointer_type
from coopdsl.optimiser.matrix.registers import RegisterModel
from coopdsl.target.context import PassContext

# Estimated costs per element, relative to native arithmetic.
_ELEMENT_LOOP_COST = 3
_REDUCTION_COST = 3
_SHARED_MEMORY_COST = 16  # added where a reduction goes through shared memory


def narrow_reduction_types(module: Module, context: PassContext) -> bool:
    """Also turns an idempotent reduction of a reduced matrix into a broadcast. Run after DCE; leaves dead code."""
    registers = RegisterModel(module, context)
    tuning_choice = context.options.choices.get("narrow")
    changed = False
    for axis in (ReduceKind.ROW, ReduceKind.COLUMN):
        insts = list(walk_block(module.entry.body))
        if any(inst.op is ops.MAT_REDUCE and inst.reduction.kind is axis for inst in insts):
            changed |= _ReductionNarrower(insts, axis, registers, tuning_choice).narrow_types(module.entry)
    return changed


def _get_value_type(inst: Value) -> Type:
    if inst.op is ops.VAR:
        return get_pointer_type(inst).pointee
    return inst.stored_value.type if inst.op is ops.STORE else inst.type


def _is_idempotent(reduction: Inst) -> bool:
    callback = reduction.blocks[0]
    result = callback[-1].operand
    if result.op is ops.SELECT:
        outcomes = [result.if_true, result.if_false]
    else:
        outcomes = [result.left, result.right] if result.op in (ops.MIN, ops.MAX, ops.AND, ops.OR) else [result]
    return all(value in callback.params for value in outcomes) and has_pure_callback(reduction)


class _ReductionNarrower:
    """`members` are the reductions along the axis, and the instructions that depend on no other matrices."""

    def __init__(
        self, insts: list[Inst], axis: ReduceKind, registers: RegisterModel, tuning_choice: int | None
    ) -> None:
        self.insts, self.axis, self.registers, self.tuning_choice = insts, axis, registers, tuning_choice
        self.users: dict[Value, list[Inst]] = {}
        for inst in insts:
            for arg in inst.args:
                self.users.setdefault(arg, []).append(inst)
        self.members: dict[Value, Inst] = {inst: inst for inst in insts if self.can_be_member(inst)}
        worklist = list(self.members.values())
        while worklist:
            inst = worklist.pop()
            if inst in self.members and not all(
                dependency in self.members for dependency in self.get_dependencies(inst)
            ):
                del self.members[inst]
                worklist += self.users.get(inst, ())
                if inst.op is ops.STORE and isinstance(inst.pointer, Inst):
                    worklist.append(inst.pointer)

    def can_be_member(self, inst: Inst) -> bool:
        type = _get_value_type(inst)
        if not isinstance(type, CoopMat) or type.use is not MatrixUse.ACCUMULATOR:
            return False
        if inst.op is ops.MAT_REDUCE:
            return inst.reduction.kind is self.axis
        if inst.op is ops.VAR:
            return all(user.op is ops.LOAD or user.op is ops.STORE for user in self.users.get(inst, ()))
        if inst.op is ops.LOAD or inst.op is ops.STORE:
            return True
        if inst.op is ops.MAT_MAP:
            if inst.blocks[0].params[self.axis is ReduceKind.ROW] in self.users or not has_pure_callback(inst):
                return False
        elif not inst.op.is_elementwise:
            return False
        return all(arg.type is type for arg in inst.args)

    def get_dependencies(self, inst: Inst) -> list[Value]:
        """Return the values that must be members for `inst` to be a member."""
        if inst.op is ops.VAR:
            return [user for user in self.users.get(inst, ()) if user.op is ops.STORE]
        return [] if inst.op is ops.MAT_REDUCE else [arg for arg in inst.args if not get_splat_value(arg)]

    def can_use_narrow_type(self, user: Inst) -> bool:
        return user in self.members and (user.op is not ops.MAT_REDUCE or _is_idempotent(user))

    def find_connected_components(self) -> list[list[Inst]]:
        """Group the members that must have the same type."""
        components: list[list[Inst]] = []
        remaining = dict(self.members)
        while remaining:
            component = [remaining.popitem()[1]]
            for inst in component:
                users = [user for user in self.users.get(inst, ()) if user.op is not ops.MAT_REDUCE]
                component += [
                    remaining.pop(other) for other in (*self.get_dependencies(inst), *users) if other in remaining
                ]
            components.append(component)
        return components

    def find_narrowest_type(self, reduction: Inst) -> tuple[CoopMat, bool]:
        """Return the result type, and whether a broadcast stays in registers. With no device, use a declared type."""
        type = get_matrix_type(reduction)

        def create_type(width: int) -> CoopMat:
            shape = (type.rows, width) if self.axis is ReduceKind.ROW else (width, type.columns)
            return make_coopmat_type(type.element, type.scope, *shape, MatrixUse.ACCUMULATOR, type.is_opencl)

        device, is_subgroup = self.registers.device, type.scope is MemoryScope.SUBGROUP
        if device is None:
            declared = {inst.type for inst in self.insts} | {type}
            widths_in_use = sorted({self.get_width(other) for other in declared if isinstance(other, CoopMat)})
            return next(create_type(width) for width in widths_in_use if create_type(width) in declared), is_subgroup
        widths = range(1, self.get_width(type))
        if device.has_type(type):
            legal = (create_type(width) for width in widths if self.get_width(type) % width == 0)
            narrow = next(filter(device.has_type, legal), type)
            return narrow, is_subgroup and not device.describe_missing_instruction(reduction)
        # Use the width of one fragment, or 1 if the device has no fragment of this type.
        fragment_width = max(
            (f.n if self.axis is ReduceKind.ROW else f.m for f in device.fragments if f.c is type.element), default=1
        )
        is_split_by_rows = self.axis is ReduceKind.ROW and device.is_split_by_rows(type)
        return create_type(fragment_width) if fragment_width in widths else type, is_split_by_rows

    def get_width(self, type: CoopMat) -> int:
        return type.columns if self.axis is ReduceKind.ROW else type.rows

    def narrow_types(self, function: Function) -> bool:
        types: dict[Value, CoopMat] = {}
        for component in self.find_connected_components():
            reduction = next((inst for inst in component if inst.op is ops.MAT_REDUCE), None)
            if reduction and len(component) > 1:
                wide, (narrow, in_registers) = get_matrix_type(reduction), self.find_narrowest_type(reduction)
                if narrow is not wide and self.is_profitable(
                    component, self.get_width(wide), self.get_width(narrow), in_registers
                ):
                    types.update(dict.fromkeys(component, narrow))
        broadcasts = {
            inst
            for inst in self.members.values()
            if inst.op is ops.MAT_REDUCE and inst.operand in self.members and _is_idempotent(inst)
        }
        widened: dict[Value, Value] = {}

        def rewrite_instruction(builder: Builder, inst: Inst) -> Value | None:
            narrow, wide = types.get(inst), inst.type
            if inst.op is ops.MAT_REDUCE and inst in broadcasts:
                inst.reduction = Reduction(self.axis, is_broadcast=True)
                builder.attach_callback(inst, [get_component_type(wide)] * 2, lambda x, _: x)
            elif narrow and inst.op is not ops.MAT_REDUCE:
                inst.args = [
                    builder.emit_splat(scalar, narrow) if (scalar := get_splat_value(arg)) else arg for arg in inst.args
                ]
            else:
                inst.args = [widened.get(arg, arg) for arg in inst.args]
            if narrow and inst.op is not ops.STORE:
                inst.type = make_pointer_type(narrow) if inst.op is ops.VAR else narrow
            if narrow and self.needs_wide_type(inst):
                builder.block.append(inst)
                broadcast = builder.append_op(ops.MAT_REDUCE, wide, [inst], Reduction(self.axis, is_broadcast=True))
                widened[inst] = builder.attach_callback(broadcast, [narrow.element] * 2, lambda x, _: x)
                return inst
            return None

        def remove_identity_broadcast(_: Builder, inst: Inst) -> Value | None:
            return inst.operand if inst in broadcasts and get_matrix_type(inst.operand) is inst.type else None

        if types or broadcasts:
            rewrite_function(function, rewrite_instruction)
            rewrite_function(function, remove_identity_broadcast)
        return bool(types or broadcasts)

    def needs_wide_type(self, inst: Inst) -> bool:
        return not all(map(self.can_use_narrow_type, self.users.get(inst, ())))

    def is_profitable(self, component: list[Inst], wide: int, narrow: int, in_registers: bool) -> bool:
        if self.tuning_choice is not None:
            return bool(self.tuning_choice)
        work = sum(
            1 if inst.op in (*ops.NATIVE_MATRIX_ARITHMETIC, ops.VAR) else _ELEMENT_LOOP_COST
            for inst in component
            if inst.op not in (ops.LOAD, ops.STORE)
        )
        broadcasts = sum(map(self.needs_wide_type, component))
        broadcast_cost = wide + narrow * (_REDUCTION_COST + _SHARED_MEMORY_COST * (not in_registers))
        return work * (wide - narrow) > broadcasts * broadcast_cost
