"""Value-range analysis: the bounds and the low bits of each integer and bool."""

from bisect import bisect_right
from math import prod

from coopdsl.analysis import intervals
from coopdsl.analysis.addresses import decompose_byte_offset
from coopdsl.analysis.data_flow import ControlDependence, DataFlow, Phi
from coopdsl.analysis.intervals import Range, create_constant_range, create_full_range, create_range, join_ranges
from coopdsl.ir import Const, Module, Value, ops
from coopdsl.ir.attributes import Builtin
from coopdsl.ir.ops import Op
from coopdsl.ir.types import BOOL, I32, U32, U64, Scalar, Vector, count_components

__all__ = ["Range", "RangeAnalysis"]

_NEGATED_COMPARISONS = {ops.LT: ops.GE, ops.GE: ops.LT, ops.LE: ops.GT, ops.GT: ops.LE, ops.EQ: ops.NE, ops.NE: ops.EQ}
_SWAPPED_COMPARISONS = {ops.LT: ops.GT, ops.GT: ops.LT, ops.LE: ops.GE, ops.GE: ops.LE, ops.EQ: ops.EQ, ops.NE: ops.NE}
# These limits keep the analysis linear. Beyond them a range is less precise, but still correct.
_MAX_DEPTH = 100
_MAX_CONSTRAINTS = 12
_MAX_SUBGROUP_SIZE = 128
_SCALAR = -1  # the component index of a value that is not a vector

type Constraint = tuple[ControlDependence, Op, Value]  # `value <op> other` holds within the control dependence


class RangeAnalysis:
    """`subgroup_size` overrides the module's. If both are None, the size may be anything from 1 to 128.

    Without a `flow`, the analysis follows operands only, so it stays valid while a pass rewrites the IR; it then
    assumes nothing about the subgroup size, variables or branch conditions.
    """

    def __init__(self, module: Module, flow: DataFlow | None = None, subgroup_size: int | None = None) -> None:
        self.flow = flow or DataFlow()
        self.subgroup_size = (subgroup_size or module.subgroup_size) if flow else None
        self.workgroup_size = get_fixed_workgroup_size(module)
        self._cache: dict[tuple[Value, int], Range] = {}
        self._constraints: dict[Value, list[Constraint]] = {}
        self._depth = 0
        for guard in self.flow.dependences:
            if guard.condition:
                self._record_condition(guard, guard.condition, guard.condition_value)

    def get_range(self, value: Value, user: Value | None = None) -> Range:
        """Return the range of a scalar integer or bool, narrowed by the conditions that control `user`."""
        if not self._constraints and (cached := self._cache.get((value, _SCALAR))):
            return cached
        return self._get_guarded_range(value, self.flow.dependence_by_value.get(user or value))

    def get_offset_range(self, pointer: Value, user: Value | None = None) -> Range:
        """Return the range of the byte offset of `pointer` from its base pointer."""
        constant, terms = decompose_byte_offset(pointer)
        total = create_constant_range(constant)
        for index, size in terms:
            term = intervals.multiply_ranges(self.get_range(index, user), create_constant_range(size))
            total = intervals.add_ranges(total, term)
        return total

    def get_alignment(self, pointer: Value, user: Value | None = None) -> int:
        """Return a power of two that divides the byte offset of `pointer` from its base pointer."""
        return self.get_offset_range(pointer, user).multiple

    def get_constraints(self, value: Value, guard: ControlDependence) -> list[Constraint]:
        """Return the comparisons of `value` that are known to hold within `guard`."""
        tests = self._constraints.get(self.flow.get_definition(value), [])
        end = bisect_right(tests, guard.first_index, key=lambda test: test[0].first_index)
        return [test for test in tests[max(0, end - _MAX_CONSTRAINTS) : end] if guard.first_index <= test[0].last_index]

    def _record_condition(self, guard: ControlDependence, condition: Value, is_true: bool, depth: int = 0) -> None:
        get_definition = self.flow.get_definition
        condition = get_definition(condition)
        op = condition.op
        if op in _NEGATED_COMPARISONS:
            type = condition.left.type
            if isinstance(type, Scalar) and type.is_integer:
                relation = op if is_true else _NEGATED_COMPARISONS[op]
                left, right = get_definition(condition.left), get_definition(condition.right)
                self._record_comparison(guard, left, relation, right)
                self._record_comparison(guard, right, _SWAPPED_COMPARISONS[relation], left)
                if relation is ops.EQ and left.op in (ops.REM, ops.AND) and isinstance(right, Const):
                    if right.value == 0:
                        self._constraints.setdefault(get_definition(left.left), []).append((guard, left.op, left.right))
        elif depth < 6 and (op is ops.NOT or op is (ops.AND if is_true else ops.OR)):
            for operand in condition.args:
                self._record_condition(guard, operand, is_true != (op is ops.NOT), depth + 1)

    def _record_comparison(self, guard: ControlDependence, value: Value, relation: Op, other: Value) -> None:
        self._constraints.setdefault(value, []).append((guard, relation, other))
        # An `int` is no greater than its conversion to `uint`.
        if value.op is ops.CONVERT and relation in (ops.LT, ops.LE) and (value.operand.type, value.type) == (I32, U32):
            self._constraints.setdefault(self.flow.get_definition(value.operand), []).append((guard, relation, other))

    def _get_guarded_range(self, value: Value, guard: ControlDependence | None, component: int = _SCALAR) -> Range:
        value = self.flow.get_definition(value)
        result = self._cache.get((value, component)) or self._compute_range(value, component)
        if guard and value in self._constraints and result.low != result.high:
            return self._apply_constraints(result, value, guard)
        return result

    def _apply_constraints(self, result: Range, value: Value, guard: ControlDependence) -> Range:
        for _, relation, other in self.get_constraints(value, guard):
            result = intervals.narrow_range(result, relation, self._get_guarded_range(other, None))
        return result

    def _compute_range(self, value: Value, component: int) -> Range:
        type = value.type.element if component != _SCALAR and isinstance(value.type, Vector) else value.type
        if not isinstance(type, Scalar) or type.is_float:
            return create_full_range(U64)
        if isinstance(value, Const):
            result = create_constant_range(
                int((value if component == _SCALAR else value.get_component(component)).value)
            )
        elif self._depth > _MAX_DEPTH:
            return create_full_range(type)
        else:
            if self.flow.reaching_definitions:  # a cycle through a loop variable sees this placeholder
                self._cache[value, component] = create_full_range(type, is_input_dependent=False)
            self._depth += 1
            if isinstance(value, Phi):
                unwrapped = self._compute_phi_range(value, component, type)
            else:
                unwrapped = self._compute_instruction_range(value, component, type)
            result = intervals.wrap_range(unwrapped, type) if unwrapped else create_full_range(type)
            self._depth -= 1
        self._cache[value, component] = result
        return result

    def _compute_instruction_range(self, value: Value, component: int, type: Scalar) -> Range | None:
        op = value.op
        if op is None:
            return None
        guard = self.flow.dependence_by_value.get(value)
        if op.is_elementwise:
            source = value.args[-1].type
            if source is not value.type:
                element = source.element if isinstance(source, Vector) else source
                if not isinstance(element, Scalar) or element.is_float:
                    return None
                if count_components(source) != count_components(value.type):
                    return None
            operands = [
                self._get_guarded_range(arg, guard, component if isinstance(arg.type, Vector) else _SCALAR)
                for arg in value.args
            ]
            return intervals.apply_op(op, type, operands)
        if op is ops.EXTRACT and isinstance(value.composite.type, Vector):
            return self._get_guarded_range(value.composite, guard, value.component_index)
        if op is ops.CONSTRUCT:
            return self._get_guarded_range(value.arguments[component], guard)
        if op is ops.BUILTIN:
            return self._compute_builtin_range(value.builtin, component)
        if op is ops.MAT_LENGTH:
            return create_range(1, value.queried_matrix.rows * value.queried_matrix.columns, is_input_dependent=True)
        if op is ops.MAT_COORDINATE:
            extent = (value.queried_matrix.rows, value.queried_matrix.columns)[component]
            return create_range(0, extent - 1, is_input_dependent=True)
        if op is ops.WAVE_FIRST or op is ops.WAVE_SHUFFLE:
            return self._get_guarded_range(value.operand, None, component)
        if op is ops.INDEX and isinstance(table := value.composite, Const):
            if table.value and component == _SCALAR and type is not BOOL:
                entries = [self._get_guarded_range(entry, None) for entry in table.value]
                return join_ranges(entries, self._get_guarded_range(value.index, guard).is_input_dependent)
        return None

    def _compute_builtin_range(self, builtin: Builtin, axis: int) -> Range | None:
        sizes, subgroup_size = self.workgroup_size, self.subgroup_size
        invocation_count = prod(sizes) if sizes else 1 << 16
        subgroup_count = -(-invocation_count // (subgroup_size or 1))
        match builtin:
            case Builtin.SUBGROUP_SIZE:
                return create_range(subgroup_size or 1, subgroup_size or _MAX_SUBGROUP_SIZE)
            case Builtin.SUBGROUP_LOCAL_INVOCATION_ID:
                return create_range(0, (subgroup_size or _MAX_SUBGROUP_SIZE) - 1)
            case Builtin.LOCAL_INVOCATION_INDEX:
                return create_range(0, invocation_count - 1)
            case Builtin.LOCAL_INVOCATION_ID:
                return create_range(0, (sizes[axis] if sizes else invocation_count) - 1)
            case Builtin.WORKGROUP_SIZE:
                return create_constant_range(sizes[axis]) if sizes else create_range(1, invocation_count)
            case Builtin.SUBGROUP_ID:
                return create_range(0, subgroup_count - 1)
            case Builtin.NUM_SUBGROUPS:
                return create_range(subgroup_count if sizes and subgroup_size else 1, subgroup_count)
            case Builtin.WORKGROUP_ID | Builtin.GLOBAL_INVOCATION_ID:
                return create_range(0, 0xFFFFFFFF)
        return None

    def _compute_phi_range(self, phi: Phi, component: int, type: Scalar) -> Range | None:
        if phi.is_partial_store:
            return None
        if phi.loop and (induction := self.flow.get_induction_update(phi)):
            start = self._get_guarded_range(phi.args[0], self.flow.dependence_by_value.get(phi.loop), component)
            return self._compute_induction_range(phi, component, type, start, *induction)
        return join_ranges([self._get_guarded_range(value, None, component) for value in phi.args])

    def _compute_induction_range(
        self, phi: Phi, component: int, type: Scalar, start: Range, update: Value, operand: Value
    ) -> Range | None:
        """Return the range of a loop variable to which each iteration applies `update` with `operand`."""
        guard = self.flow.dependence_by_value[update]
        step = self._get_guarded_range(operand, guard, component)
        is_input_dependent = start.is_input_dependent or step.is_input_dependent
        if update.op in (ops.SHR, ops.DIV, ops.XOR):
            if start.low < 0 or step.low < 0:
                return None
            all_ones = (1 << max(start.high, step.high).bit_length()) - 1
            high = all_ones if update.op is ops.XOR else start.high
            return create_range(0, high, is_input_dependent=is_input_dependent)
        step = intervals.negate_range(step) if update.op is ops.SUB else step
        full_range = create_full_range(type, is_input_dependent=False)
        guarded = self._apply_constraints(full_range, phi, guard)
        low, high = full_range.low, full_range.high
        if step.low >= 0 and guarded.high + step.high <= high:
            low, high = start.low, max(start.high, guarded.high + step.high)
        elif step.high <= 0 and guarded.low + step.low >= low:
            low, high = min(start.low, guarded.low + step.low), start.high
        return create_range(low, high, min(start.modulus, step.multiple), start.residue, is_input_dependent)


class AlignedInputRangeAnalysis(RangeAnalysis):
    """Ranges under the assumption that every loaded integer is a multiple of a large power of two. Not sound."""

    def _compute_instruction_range(self, value: Value, component: int, type: Scalar) -> Range | None:
        if value.op and value.op.is_comparison:  # the assumption must not decide comparisons
            return None
        result = super()._compute_instruction_range(value, component, type)
        if result or not type.is_integer or value.op not in (ops.LOAD, None):
            return result
        full_range = create_full_range(type)
        return create_range(full_range.low, full_range.high, 1 << type.bits // 2, 0, is_input_dependent=True)


def get_fixed_workgroup_size(module: Module) -> list[int] | None:
    """Return None if the host chooses the workgroup size."""
    is_fixed = module.declares_size and all(isinstance(size, Const) for size in module.local_size)
    return module.get_workgroup_size() if is_fixed else None
