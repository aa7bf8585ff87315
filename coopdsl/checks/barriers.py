"""The rule `data-race`: a barrier must separate conflicting accesses to shared memory by different invocations."""

from collections import defaultdict
from functools import reduce
from operator import or_

from coopdsl.analysis.addresses import TileFootprint, get_packed_size
from coopdsl.checks.abstract.interpreter import UnknownBranch
from coopdsl.checks.abstract.trace import SHORT_BUDGET, WorkgroupTrace
from coopdsl.checks.abstract.values import UNKNOWN_KIND
from coopdsl.checks.candidate_sites import CandidateSites
from coopdsl.checks.checker import Checker, Findings, format_variable_name
from coopdsl.checks.shared_memory_hazards import ACCESS_KINDS, AccessKind
from coopdsl.diagnostics import Diagnostic
from coopdsl.ir import Inst, Value, get_base_pointer, get_pointer_type, ops
from coopdsl.ir.enums import MemoryScope
from coopdsl.ir.types import Scalar, Type, iter_nested_types
from coopdsl.support.named_tuple import NamedTuple

_MAX_TRACKED_ACCESSES = 64  # for each variable
_ACCESS_NOUNS = frozendict({AccessKind.READ: "read", AccessKind.WRITE: "write", AccessKind.ATOMIC: "atomic update"})


class _Accessor(NamedTuple):
    """One invocation. With a `tile`, the first of a matrix's scope, since the element distribution is unspecified."""

    invocation: int
    tile: object = None

    def __str__(self) -> str:
        return "any invocation in the matrix's scope" if self.tile else f"invocation {self.invocation}"


class _SharedAccess:
    """One execution of an access. A mask has a bit for each cell of the variable; `cells` has each accessor's mask."""

    def __init__(self, inst: Inst, trace: WorkgroupTrace, cells: dict[_Accessor, int]) -> None:
        self.inst = inst
        self.kind = ACCESS_KINDS[inst.op]
        self.unknown_branches = trace.unknown_branches
        self.cells = cells
        self.masks_by_subgroup: defaultdict[int, int] = defaultdict(int)
        self.accessed_mask = self.contended_mask = 0  # cells with at least one accessor, and with several
        for accessor, mask in cells.items():
            self.masks_by_subgroup[accessor.invocation // trace.subgroup_size] |= mask
            self.contended_mask |= self.accessed_mask & mask
            self.accessed_mask |= mask
        self.latest_mask = self.accessed_mask  # cells with no later access of the same kind
        self.is_fenced = False  # a subgroup barrier follows
        self.optional_barrier: Inst | None = None  # a barrier that follows for some inputs only
        self.branches_before_barrier: tuple[UnknownBranch, ...] = ()  # the unknown branches outside its `if`

    def get_other_subgroups_mask(self, subgroup: int) -> int:
        return reduce(
            or_, (mask for other_subgroup, mask in self.masks_by_subgroup.items() if other_subgroup != subgroup), 0
        )


class DataRaceChecker(Checker):
    def __init__(self, candidates: CandidateSites, trace: WorkgroupTrace, findings: Findings) -> None:
        super().__init__(candidates, trace, findings)
        trace.budget = SHORT_BUDGET  # a race appears in a loop's first iterations
        # For each variable, the accesses since the last workgroup barrier.
        self.pending_accesses: dict[Value, list[_SharedAccess]] = {}

    def visit_instruction(self, inst: Inst) -> None:
        if inst.op is ops.BARRIER:
            for accesses in self.pending_accesses.values():
                accesses[:] = [access for access in accesses if self._apply_barrier(access, inst)]
        elif inst.op in ACCESS_KINDS and all(
            branch.condition.kind is not UNKNOWN_KIND for branch in self.trace.unknown_branches
        ):
            access = _SharedAccess(inst, self.trace, self._compute_cell_masks(inst))
            self.trace.step_count += access.accessed_mask.bit_count() // 16
            accesses = self.pending_accesses.setdefault(get_base_pointer(inst.pointer), [])
            for earlier in reversed(accesses):
                if not earlier.latest_mask & access.accessed_mask or _can_be_mutually_exclusive(access, earlier):
                    continue
                if earlier.kind is access.kind:
                    earlier.latest_mask &= ~access.accessed_mask
                else:
                    self._check_access_pair(access, earlier)
            accesses[:] = [tracked for tracked in (*accesses[-_MAX_TRACKED_ACCESSES:], access) if tracked.latest_mask]

    def _apply_barrier(self, access: _SharedAccess, inst: Inst) -> bool:
        """Record that the barrier `inst` follows `access`. Return whether `access` can still race."""
        if _can_skip_barrier(access, self.trace.unknown_branches):
            access.optional_barrier, access.branches_before_barrier = inst, self.trace.unknown_branches[:-1]
            return True
        access.is_fenced = True
        return inst.barrier.scope is MemoryScope.SUBGROUP

    def _compute_cell_masks(self, inst: Inst) -> dict[_Accessor, int]:
        variable_type = get_pointer_type(get_base_pointer(inst.pointer)).pointee
        cell_size, variable_size = _get_cell_size(variable_type), get_packed_size(variable_type)
        addresses = dict(zip(self.trace.active, self.get_exact_values(inst.pointer) or (), strict=False))

        def compute_range_mask(start: int, size: int) -> int:
            return (
                (1 << -(-(start % cell_size + size) // cell_size)) - 1 << start // cell_size
                if 0 <= start < variable_size
                else 0
            )

        if inst.op not in (ops.MAT_LOAD, ops.MAT_STORE):
            size = get_packed_size(get_pointer_type(inst.pointer).pointee)
            return {
                _Accessor(invocation): compute_range_mask(address, size) for invocation, address in addresses.items()
            }
        tile, cells = TileFootprint(inst), {}
        if addresses and (strides := self.get_exact_values(tile.stride)) and not tile.is_checked:
            for first, *_ in self.get_scope_instances(tile.type.scope).values():
                start, pitch = addresses[first], strides[0] * tile.pointee_size
                lines = (compute_range_mask(start + line * pitch, tile.line_bytes) for line in range(tile.line_count))
                cells[_Accessor(first, (tile.type, tile.line_name, start, pitch))] = reduce(or_, lines)
        return cells

    def _check_access_pair(self, access: _SharedAccess, earlier: _SharedAccess) -> None:
        if not self.is_new_finding(access.inst, "data-race", is_proved=False):
            return
        unordered_masks = {
            subgroup: earlier.latest_mask & (earlier.get_other_subgroups_mask(subgroup) if earlier.is_fenced else -1)
            for subgroup in access.masks_by_subgroup
        }
        # A read of the accessor's own write is safe even if others wrote the cell: assume that they wrote that value.
        benign_mask = (
            -1 if (access.kind, earlier.kind) == (AccessKind.READ, AccessKind.WRITE) else ~earlier.contended_mask
        )
        for accessor, mask in access.cells.items():
            mask &= unordered_masks[accessor.invocation // self.trace.subgroup_size] & ~(
                earlier.cells.get(accessor, 0) & benign_mask
            )
            if mask:
                for other_accessor, other_mask in earlier.cells.items():
                    if mask & other_mask and self._is_race(access, accessor, earlier, other_accessor):
                        self._report_race(access, accessor, earlier, other_accessor)
                        return

    def _is_race(
        self, access: _SharedAccess, accessor: _Accessor, earlier: _SharedAccess, other_accessor: _Accessor
    ) -> bool:
        if accessor.invocation // self.trace.subgroup_size != other_accessor.invocation // self.trace.subgroup_size:
            return True
        # A subgroup's matrix load completes before its next matrix store starts.
        return (
            accessor != other_accessor
            and not earlier.is_fenced
            and not (access.kind is AccessKind.WRITE and accessor.tile and other_accessor.tile)
        )

    def _report_race(
        self, access: _SharedAccess, accessor: _Accessor, earlier: _SharedAccess, other_accessor: _Accessor
    ) -> None:
        inst, noun, earlier_noun = access.inst, _ACCESS_NOUNS[access.kind], _ACCESS_NOUNS[earlier.kind]
        name = format_variable_name(inst.pointer, "shared memory")
        separator = "only a subgroup barrier" if earlier.is_fenced else "no barrier"
        labels = [(earlier.inst.span, f"{earlier_noun} by {other_accessor}")] * (earlier.inst.span != inst.span)
        if earlier.optional_barrier:
            labels.append((earlier.optional_barrier.span, "some inputs skip this barrier"))
        diagnostic = Diagnostic(
            "data-race",
            f"data race on {name}: {separator} separates this {noun} from another invocation's {earlier_noun}",
            inst.span,
            label=f"{noun} by {accessor}",
            labels=labels,
            help="call `GroupMemoryBarrierWithGroupSync()` between the two accesses",
        )
        self.add_finding(inst, diagnostic, is_proved=False)


def _can_skip_barrier(access: _SharedAccess, branches: tuple[UnknownBranch, ...]) -> bool:
    """Return whether some inputs execute `access` but skip a barrier that is under `branches`."""
    if not branches or access.optional_barrier or access.is_fenced:
        return False
    last, outer = branches[-1], branches[:-1]
    if (
        last.inst.op is not ops.IF
        or last.previous_visit_count
        or last.condition.may_vary
        or access.unknown_branches[: len(outer)] != outer
    ):
        return False
    return all(branch is not last and branch.inst is last.inst for branch in access.unknown_branches[len(outer) :])


def _can_be_mutually_exclusive(access: _SharedAccess, earlier: _SharedAccess) -> bool:
    """Return whether a uniform input may select only one of the two accesses for the whole workgroup."""
    if earlier.optional_barrier and access.unknown_branches != earlier.branches_before_barrier:
        return True
    return any(
        branch is not earlier_branch and not (branch.condition.keys and earlier_branch.condition.keys)
        for branch, earlier_branch in zip(access.unknown_branches, earlier.unknown_branches, strict=False)
    )


def _get_cell_size(type: Type) -> int:
    return min((inner.size for inner in iter_nested_types(type) if isinstance(inner, Scalar)), default=4)
