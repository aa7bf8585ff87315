"""Proves accesses in bounds on the host, from a run's actual arguments."""

from coopdsl.analysis.addresses import get_packed_size
from coopdsl.analysis.data_flow import ControlDependence, DataFlow
from coopdsl.analysis.intervals import Range, create_constant_range, create_range
from coopdsl.analysis.ranges import RangeAnalysis
from coopdsl.ir import Global, Module, Value, get_pointer_type, get_underlying_buffer, ops, scalars
from coopdsl.ir.attributes import Builtin
from coopdsl.ir.layout import get_component_stride, get_stored_type
from coopdsl.ir.types import Scalar, find_element_type, get_element_type
from coopdsl.runtime.arguments.binding import BoundArguments
from coopdsl.runtime.arguments.memory import ArgumentSlice
from coopdsl.runtime.bounds.guards import Instrumenter
from coopdsl.runtime.bounds.origins import UniformLocation, find_uniform_location

type Groups = tuple[int, int, int]
_MAX_CACHED_PROOFS = 256


class ArgumentIndex:
    """A run's arguments by name, since each variant of a kernel has its own `Global` objects."""

    def __init__(self, bound: BoundArguments) -> None:
        self.slices = {(variable.kind, variable.name): slices for variable, slices in bound.buffers.items()}
        self.slices |= {
            (variable.kind, variable.name): [argument_slice]
            for variable, argument_slice in bound.push_constants.items()
        }
        self.constants = {variable.name: value for variable, value in bound.specialisation_constants.items()}

    def get_slices(self, variable: Global) -> list[ArgumentSlice]:
        return self.slices.get((variable.kind, variable.name), [])

    def find_target(self, location: UniformLocation) -> ArgumentSlice | None:
        """The array that a pointer among the uniforms points to."""
        pointers = (pointer for block in self.get_slices(location.block) for pointer in block.relocations)
        return next((target for offset, target in pointers if offset == location.offset), None)

    def get_target_size(self, location: UniformLocation) -> int:
        return target.size if (target := self.find_target(location)) else 0


class BoundsProver:
    """Takes ownership of `module`, a kernel's logical IR, and modifies it."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.instrumenter = Instrumenter(module, guarded=())
        self.flow = DataFlow(module.entry)
        integers = (
            inst
            for inst in self.flow.dependence_by_value
            if (type := find_element_type(inst.type)) and not type.is_float
        )
        self.locations = {inst: location for inst in integers if (location := find_uniform_location(inst))}
        self._blocks = list(dict.fromkeys(location.block for location in self.locations.values()))
        self._integer_loads = [(*location, get_packed_size(inst.type)) for inst, location in self.locations.items()]
        self._proofs: dict[object, frozenset[int]] = {}

    def find_unproven_sites(self, bound: BoundArguments, groups: Groups, subgroup_size: int | None) -> frozenset[int]:
        arguments = ArgumentIndex(bound)
        uniforms = {
            block: b"".join(argument_slice.read_bytes() for argument_slice in arguments.get_slices(block))
            for block in self._blocks
        }
        sizes = [(name, argument_slice.size) for name, slices in arguments.slices.items() for argument_slice in slices]
        targets = map(arguments.get_target_size, self.instrumenter.size_words)
        integers = (uniforms[block][offset : offset + size] for block, offset, size in self._integer_loads)
        key = groups, subgroup_size, *integers, *sizes, *targets, *bound.specialisation_constants.values()
        if (unproven := self._proofs.get(key)) is None:
            ranges = _RunRanges(self, arguments, uniforms, groups, bound.workgroup_size, subgroup_size)
            sites = enumerate(self.instrumenter.sites)
            unproven = frozenset(index for index, site in sites if not ranges.is_always_true(site.condition))
            if len(self._proofs) >= _MAX_CACHED_PROOFS:
                self._proofs.clear()
            self._proofs[key] = unproven
        return unproven


class _RunRanges(RangeAnalysis):
    """Ranges in which the uniforms, the sizes of arrays and the number of workgroups are known."""

    def __init__(
        self,
        prover: BoundsProver,
        arguments: ArgumentIndex,
        uniforms: dict[Global, bytes],
        groups: Groups,
        workgroup_size: list[int],
        subgroup_size: int | None,
    ) -> None:
        super().__init__(prover.module, prover.flow, subgroup_size)
        self.workgroup_size = workgroup_size
        self.prover = prover
        self.arguments = arguments
        self.uniforms = uniforms
        self.groups = groups

    def is_always_true(self, condition: Value) -> bool:
        """Whether `condition` is always true or is unreachable."""
        if self.get_range(condition).low:
            return True
        dependence: ControlDependence | None = self.flow.dependence_by_value.get(condition)
        while dependence and not (
            dependence.condition and self.get_range(dependence.condition).constant == (not dependence.condition_value)
        ):
            dependence = dependence.parent
        return dependence is not None

    def _compute_instruction_range(self, value: Value, component_index: int, type: Scalar) -> Range | None:
        if location := self.prover.instrumenter.sizes.get(value):
            return create_constant_range(self.arguments.get_target_size(location))
        if location := self.prover.locations.get(value):
            stored = get_element_type(get_stored_type(type, get_pointer_type(value.pointer).layout))
            start = location.offset + max(component_index, 0) * stored.size
            bits = int.from_bytes(self.uniforms[location.block][start : start + stored.size], "little")
            return create_constant_range(int(scalars.convert_scalar(scalars.decode_bits(bits, stored), stored, type)))
        if isinstance(value, Global) and value.name in self.arguments.constants:
            return create_constant_range(int(self.arguments.constants[value.name]))
        if value.op is ops.BUFFER_LENGTH and isinstance(variable := get_underlying_buffer(value.pointer), Global):
            contents = get_pointer_type(value.pointer)
            assert contents.layout
            sizes = [argument_slice.size for argument_slice in self.arguments.get_slices(variable)] or [0]
            step = get_component_stride(contents.pointee, contents.layout) or 1
            return create_range(min(sizes) // step, max(sizes) // step)
        return super()._compute_instruction_range(value, component_index, type)

    def _compute_builtin_range(self, name: Builtin, axis: int) -> Range | None:
        assert self.workgroup_size
        if name is Builtin.NUM_WORKGROUPS:
            return create_constant_range(self.groups[axis])
        if name in (Builtin.WORKGROUP_ID, Builtin.GLOBAL_INVOCATION_ID):
            return create_range(
                0, self.groups[axis] * (1 if name is Builtin.WORKGROUP_ID else self.workgroup_size[axis]) - 1
            )
        return super()._compute_builtin_range(name, axis)
