"""Evaluates instructions for all invocations of one workgroup at once. `trace` adds control flow."""

from collections.abc import Callable, Sequence
from math import prod

from coopdsl.analysis.addresses import decompose_byte_offset
from coopdsl.analysis.elements import COMPUTED, SPLAT, classify_elements, get_element_source
from coopdsl.analysis.ranges import RangeAnalysis
from coopdsl.checks.abstract import values
from coopdsl.checks.abstract.slices import ProgramSlice, is_matrix
from coopdsl.checks.abstract.synthetic_inputs import SyntheticInputs, format_uniform
from coopdsl.checks.abstract.values import (
    DISTINCT,
    EXACT,
    MAY_VARY,
    UNKNOWN_UNIFORM,
    UNKNOWN_VALUE,
    AbstractComposite,
    AbstractValue,
    ActiveInvocations,
    apply_unknown_function,
    create_abstract_value,
)
from coopdsl.checks.abstract.waves import evaluate_wave_op
from coopdsl.ir import (
    Const,
    Global,
    Inst,
    Module,
    Value,
    get_base_pointer,
    get_pointer_type,
    get_underlying_buffer,
    ops,
)
from coopdsl.ir.attributes import Builtin, Combiner
from coopdsl.ir.enums import AddressSpace
from coopdsl.ir.types import I64, Buffer, CoopMat, Pointer, Scalar, Type, Vector, count_components

_MAX_COMPONENTS = 256


class UnknownBranch:
    """A branch at `inst` that depends on an input. After a previous visit, the input may select among visits."""

    def __init__(self, inst: Inst, condition: AbstractValue, previous_visit_count: int) -> None:
        self.inst = inst
        self.condition = condition
        self.previous_visit_count = previous_visit_count


class AbstractInterpreter:
    """`active` has the invocations that may execute the current instruction, under `unknown_branches`.

    `comparison_distances` has, for each comparison of exact integers, left minus right at its first evaluation.
    """

    def __init__(
        self,
        module: Module,
        ranges: RangeAnalysis,
        slice: ProgramSlice,
        subgroup_size: int,
        workgroup_id: Sequence[int],
        synthetic_inputs: SyntheticInputs | None,
    ) -> None:
        self.module, self.ranges, self.slice = module, ranges, slice
        self.subgroup_size = subgroup_size
        self.workgroup_id = workgroup_id
        self.synthetic_inputs = synthetic_inputs
        self.get_matrix_length: Callable[[CoopMat], int] | None = None  # makes `GetLength()` known
        self.comparison_distances: dict[Inst, int] = {}
        self.workgroup_size = module.get_workgroup_size()
        self.all_invocations: ActiveInvocations = list(range(prod(self.workgroup_size)))
        self.active: ActiveInvocations = self.all_invocations
        self.unknown_branches: tuple[UnknownBranch, ...] = ()
        self.step_count = 0
        self._values: dict[Value, AbstractComposite] = {}  # a variable maps to its contents
        self._memory: dict[Value, dict[tuple[int, Type], object]] = {}  # known contents of shared variables
        self._element_classes: dict[Value, int] = {}

    @property
    def is_mask_input_dependent(self) -> bool:
        """Whether inputs may deactivate some of the active invocations."""
        return any(branch.condition.may_vary for branch in self.unknown_branches)

    def get_abstract_value(self, value: Value) -> AbstractValue:
        """A pointer evaluates to its byte offset from its base pointer, combined with the base if that may vary."""
        if value.op in ops.ADDRESSING:
            constant, terms = decompose_byte_offset(value)
            total = AbstractValue(EXACT, constant)
            for index, size in terms:
                scaled = values.apply_op(
                    ops.MUL, I64, I64, [self.get_abstract_value(index), AbstractValue(EXACT, size)], self.active
                )
                total = values.apply_op(ops.ADD, I64, I64, [total, scaled], self.active)
            root = self.get_abstract_value(get_base_pointer(value))
            return apply_unknown_function([root, total], self.active, DISTINCT) if root.may_vary else total
        if value.op is ops.VAR or (isinstance(value, Global) and isinstance(value.type, Pointer)):
            return AbstractValue(EXACT, 0)
        composite = self._get_composite_value(value)
        return (
            composite
            if isinstance(composite, AbstractValue)
            else apply_unknown_function(composite, self.active, DISTINCT)
        )

    def _get_composite_value(self, value: Value) -> AbstractComposite:
        if value.op is not None:
            return (
                self.get_abstract_value(value)
                if value.op in ops.ADDRESSING
                else self._values.get(value, UNKNOWN_UNIFORM)
            )
        if value not in self._values:
            if isinstance(value, Global):
                is_known = self.synthetic_inputs or value in self.module.local_size
                return self._get_composite_value(value.default) if is_known and value.default else UNKNOWN_UNIFORM
            if not isinstance(value, Const) or is_matrix(value):
                return UNKNOWN_UNIFORM if is_matrix(value) else UNKNOWN_VALUE
            is_composite = isinstance(value.value, tuple)
            self._values[value] = (
                tuple(map(self._get_composite_value, value.value))
                if is_composite
                else AbstractValue(EXACT, value.value or 0)
            )
        return self._values[value]

    def _evaluate_condition(
        self, predicate: Value, inst: Inst, depth: int = 0
    ) -> tuple[ActiveInvocations, ActiveInvocations, AbstractValue]:
        """Return the invocations for which `predicate` may be true, those for which it may be false, and its value."""
        condition, active = self.get_abstract_value(predicate), self.active
        if condition.kind is not EXACT and (constant := self.ranges.get_range(predicate, inst).constant) is not None:
            condition = AbstractValue(EXACT, constant)
        if condition.kind is EXACT:
            if not condition.keys:
                return (active, (), condition) if condition.key else ((), active, condition)
            pairs = list(zip(active, condition.get_keys(active), strict=True))
            return (
                [invocation for invocation, key in pairs if key],
                [invocation for invocation, key in pairs if not key],
                condition,
            )
        if depth < 4 and predicate.op in (ops.AND, ops.OR):
            (left_true, left_false, _), (right_true, right_false, _) = (
                self._evaluate_condition(operand, inst, depth + 1) for operand in (predicate.left, predicate.right)
            )
            if predicate.op is ops.AND:
                return sorted({*left_true} & {*right_true}), sorted({*left_false, *right_false}), condition
            return sorted({*left_true, *right_true}), sorted({*left_false} & {*right_false}), condition
        if not (exact_values := condition.exact_values):
            return active, active, condition
        return (
            [invocation for invocation in active if exact_values.get(invocation, True)],
            [invocation for invocation in active if not exact_values.get(invocation)],
            condition,
        )

    # Values

    def _evaluate_instruction(self, inst: Inst) -> AbstractComposite:
        op, type, active = inst.op, inst.type, self.active
        if is_matrix(inst):
            return UNKNOWN_UNIFORM
        if matrix := get_element_source(inst, self.ranges.flow):
            return self._evaluate_matrix_element(matrix, type)
        if op is ops.LOAD:
            return self._load_synthetic_input(inst) or self._evaluate_load(inst.pointer)
        if op is ops.MAT_LENGTH and self.get_matrix_length:
            return AbstractValue(EXACT, self.get_matrix_length(inst.queried_matrix))
        if op is ops.BUFFER_LENGTH and self.synthetic_inputs:
            assert isinstance(type, Scalar)
            return AbstractValue(
                EXACT, self.synthetic_inputs.get_uniform_value(inst.pointer.handle, "the length of a buffer", type)
            )
        if op is ops.BUILTIN:
            return self._evaluate_builtin(inst.builtin)
        operands = [self._get_composite_value(arg) for arg in inst.args]
        if op.is_comparison and inst not in self.comparison_distances:
            self._record_comparison_distance(inst, operands)
        if op is ops.SELECT and isinstance(inst.condition.type, Scalar):
            true_invocations, false_invocations, condition = self._evaluate_condition(inst.condition, inst)
            paths = [path for path in ((true_invocations, operands[1]), (false_invocations, operands[2])) if path[0]]
            return values.merge_paths(paths, active, [condition] * (condition.kind is not EXACT))
        if op.is_elementwise and count_components(source_type := inst.args[-1].type) == count_components(type):
            return self._evaluate_elementwise(op, type, source_type, operands)
        if op is ops.CONSTRUCT:
            return tuple(operands)
        if op is ops.EXTRACT:
            return values.get_component(operands[0], inst.component_index)
        if op is ops.INDEX and count_components(inst.composite.type) and isinstance(operands[0], tuple):
            return self._select_component(operands[0], self.get_abstract_value(inst.index))
        if op is ops.MAT_COORDINATE:
            return create_abstract_value(MAY_VARY, active, list(active))
        if op.synchronises:
            return evaluate_wave_op(inst, operands, active, self.subgroup_size, self.is_mask_input_dependent)
        is_injective = op is ops.TENSOR_SET or op is ops.BUFFER_DATA or isinstance(type, Buffer)
        return apply_unknown_function(operands, active, DISTINCT if is_injective else MAY_VARY)

    def _record_comparison_distance(self, inst: Inst, operands: list[AbstractComposite]) -> None:
        keys = [
            operand.get_keys(self.active[:1])[0]
            for operand in operands
            if isinstance(operand, AbstractValue) and operand.kind is EXACT
        ]
        if [key.__class__ for key in keys] == [int, int]:
            self.comparison_distances[inst] = keys[0] - keys[1]

    def _evaluate_elementwise(
        self, op: ops.Op, type: Type, source_type: Type, operands: list[AbstractComposite]
    ) -> AbstractComposite:
        if isinstance(type, Vector) and isinstance(source_type, Vector):
            columns = ([values.get_component(operand, index) for operand in operands] for index in range(type.length))
            return tuple(
                self._evaluate_elementwise(op, type.element, source_type.element, column) for column in columns
            )
        scalar_operands = [operand for operand in operands if isinstance(operand, AbstractValue)]
        if isinstance(type, Scalar) and isinstance(source_type, Scalar):
            return values.apply_op(op, type, source_type, scalar_operands, self.active)
        return apply_unknown_function(operands, self.active, DISTINCT)

    def _evaluate_builtin(self, builtin: Builtin) -> AbstractComposite:
        invocations, sizes, subgroup_size = self.all_invocations, self.workgroup_size, self.subgroup_size

        def map_invocations(function: Callable[[int], int]) -> AbstractValue:
            return create_abstract_value(EXACT, invocations, list(map(function, invocations)))

        def compute_axis(index: int, origin: int) -> AbstractValue:
            stride = prod(sizes[:index])
            return map_invocations(lambda invocation: origin * sizes[index] + invocation // stride % sizes[index])

        if builtin in (Builtin.LOCAL_INVOCATION_ID, Builtin.GLOBAL_INVOCATION_ID):
            return tuple(
                compute_axis(index, self.workgroup_id[index] * (builtin is Builtin.GLOBAL_INVOCATION_ID))
                for index in range(3)
            )
        if builtin in (Builtin.WORKGROUP_ID, Builtin.WORKGROUP_SIZE):
            return tuple(
                AbstractValue(EXACT, number)
                for number in (self.workgroup_id if builtin is Builtin.WORKGROUP_ID else sizes)
            )
        formulas: dict[Builtin, Callable[[int], int]] = {
            Builtin.LOCAL_INVOCATION_INDEX: lambda invocation: invocation,
            Builtin.SUBGROUP_LOCAL_INVOCATION_ID: lambda invocation: invocation % subgroup_size,
            Builtin.SUBGROUP_ID: lambda invocation: invocation // subgroup_size,
            Builtin.SUBGROUP_SIZE: lambda invocation: subgroup_size,
            Builtin.NUM_SUBGROUPS: lambda invocation: -(-len(invocations) // subgroup_size),
        }
        return map_invocations(formulas[builtin]) if builtin in formulas else UNKNOWN_UNIFORM

    # Inputs

    def _evaluate_matrix_element(self, matrix: Value, type: Type) -> AbstractComposite:
        if isinstance(matrix, Const) and is_matrix(matrix):
            return self._get_composite_value(matrix.value)
        element_class = self._element_classes.get(matrix)
        if element_class is None:
            element_class = self._element_classes[matrix] = classify_elements(matrix, self.ranges.flow)
        if element_class == SPLAT:
            return UNKNOWN_VALUE
        if element_class == COMPUTED or not self.synthetic_inputs or not isinstance(type, Scalar):
            return create_abstract_value(MAY_VARY, self.active, list(self.active))
        return self._load_synthetic_buffer(type, [invocation * type.size for invocation in self.active])

    def _load_synthetic_input(self, load: Inst) -> AbstractComposite | None:
        pointer, type = load.pointer, load.type
        space = get_pointer_type(pointer).space
        if (
            not self.synthetic_inputs
            or space in (AddressSpace.LOCAL, AddressSpace.SHARED)
            or load in self.slice.loads_after_write
            or isinstance(type, Pointer)
        ):
            return None
        address = self.get_abstract_value(pointer)
        if address.kind is not EXACT:
            return None
        if space in (AddressSpace.PUSH, AddressSpace.UNIFORM) and not address.keys:
            return self._load_synthetic_uniform(type, get_underlying_buffer(pointer), address.key, format_uniform(load))
        return self._load_synthetic_buffer(type, address.get_keys(self.active))

    def _load_synthetic_uniform(self, type: Type, block: Value, address: int, expression: str) -> AbstractComposite:
        if isinstance(type, Vector):
            return tuple(
                self._load_synthetic_uniform(
                    type.element, block, address + index * type.element.size, f"{expression}.{component}"
                )
                for index, component in enumerate("xyzw"[: type.length])
            )
        if not self.synthetic_inputs or not isinstance(type, Scalar):
            return UNKNOWN_UNIFORM
        if type.is_integer:
            self.synthetic_inputs.integer_uniforms.add(f"`{expression}`")
        return AbstractValue(EXACT, self.synthetic_inputs.get_uniform_value((block, address), f"`{expression}`", type))

    def _load_synthetic_buffer(self, type: Type, addresses: list[int]) -> AbstractComposite:
        if isinstance(type, Vector):
            size = type.element.size
            return tuple(
                self._load_synthetic_buffer(type.element, [address + i * size for address in addresses])
                for i in range(type.length)
            )
        if not self.synthetic_inputs or not isinstance(type, Scalar):
            return UNKNOWN_VALUE
        values_by_address = {
            address: self.synthetic_inputs.get_buffer_value(address, type) for address in dict.fromkeys(addresses)
        }
        return create_abstract_value(EXACT, self.active, [values_by_address[address] for address in addresses])

    # Memory

    def _select_component(self, aggregate: AbstractComposite, index: AbstractValue) -> AbstractComposite:
        if isinstance(aggregate, AbstractValue):
            return aggregate if aggregate.kind is EXACT or not index.may_vary else UNKNOWN_VALUE
        if index.kind is not EXACT:
            return apply_unknown_function([aggregate, index], self.active)
        invocations_by_index: dict[int, list[int]] = {}
        for invocation, key in zip(self.active, index.get_keys(self.active), strict=True):
            invocations_by_index.setdefault(key, []).append(invocation)
        paths = [
            (invocations, aggregate[key] if 0 <= key < len(aggregate) else UNKNOWN_VALUE)
            for key, invocations in invocations_by_index.items()
        ]
        return values.merge_paths(paths, self.active, [])

    def _evaluate_index(self, pointer: Value) -> AbstractValue:
        if pointer.op is ops.MEMBER:
            return AbstractValue(EXACT, pointer.component_index)
        return self.get_abstract_value(pointer.index) if pointer.op is ops.ELEMENT else UNKNOWN_VALUE

    def _evaluate_load(self, pointer: Value) -> AbstractComposite:
        pointer_type = get_pointer_type(pointer)
        if pointer_type.space is AddressSpace.LOCAL:
            if pointer.op not in ops.ADDRESSING:
                return self._values.get(pointer, UNKNOWN_VALUE)
            return self._select_component(self._evaluate_load(pointer.base), self._evaluate_index(pointer))
        address, contents = self.get_abstract_value(pointer), self._memory.get(get_base_pointer(pointer))
        if contents and address.kind is EXACT:
            loaded_values = [contents.get((key, pointer_type.pointee)) for key in address.get_keys(self.active)]
            if None not in loaded_values:
                return create_abstract_value(EXACT, self.active, loaded_values)
        return apply_unknown_function([address], self.active)

    def _evaluate_write(self, inst: Inst) -> None:
        pointer = inst.pointer
        value = self._get_composite_value(inst.stored_value) if inst.op is ops.STORE else UNKNOWN_VALUE
        if inst.op is ops.ATOMIC:
            step = self.get_abstract_value(inst.operand)
            is_increment = inst.combiner is Combiner.ADD and step.kind is EXACT and all(step.get_keys(self.active))
            is_unique = is_increment and not self.get_abstract_value(pointer).may_vary
            self._values[inst] = create_abstract_value(
                DISTINCT if is_unique else MAY_VARY, self.active, list(self.active)
            )
        if get_pointer_type(pointer).space is AddressSpace.LOCAL:
            self._store_local(pointer, value)
            return
        address, contents = self.get_abstract_value(pointer), self._memory.setdefault(get_base_pointer(pointer), {})
        if isinstance(value, AbstractValue) and value.kind is address.kind is EXACT and not self.unknown_branches:
            locations = [(key, inst.stored_value.type) for key in address.get_keys(self.active)]
            contents.update(zip(locations, value.get_keys(self.active), strict=True))
            if isinstance(inst.stored_value.type, Scalar):
                return
        contents.clear()

    def _store_local(self, pointer: Value, value: AbstractComposite) -> None:
        if pointer.op not in ops.ADDRESSING:
            self._values[pointer] = value
            return
        base, index = pointer.base, self._evaluate_index(pointer)
        count = count_components(get_pointer_type(base).pointee)
        aggregate: AbstractComposite = UNKNOWN_VALUE
        if index.kind is EXACT and not index.keys and 0 <= index.key < count <= _MAX_COMPONENTS:
            old = self._evaluate_load(base)
            aggregate = tuple(
                value if component_index == index.key else values.get_component(old, component_index)
                for component_index in range(count)
            )
            self.step_count += count // 16
        self._store_local(base, aggregate)
