"""Decides how the invocations copy each operand of a K loop to shared memory."""

from math import gcd

from coopdsl.analysis.integers import get_constant_integer
from coopdsl.analysis.tensor_layouts import OPTIONAL_INT_ARITHMETIC, evaluate_setters, list_setters
from coopdsl.ir import Inst, Value, get_matrix_type, ops, walk_block
from coopdsl.ir.enums import MatrixLayout, MatrixUse
from coopdsl.ir.types import CoopMat, TensorLayout
from coopdsl.lowering.k_loops import KLoop
from coopdsl.lowering.layout_assignment import LayoutAssignment, is_column_major_access
from coopdsl.lowering.layouts import CHUNK_BYTES, BlockedLayout
from coopdsl.support.named_tuple import NamedTuple
from coopdsl.target.profile import Fragment

WORD_BYTES = 4
# The copies are emitted unrolled, so these bound the code of one operand.
_MAX_CHUNKS_PER_INVOCATION = 16
_MAX_DECODER_INSTRUCTIONS = 3000


class StagingPlan(NamedTuple):
    """A shared tile is made of lines (columns if `is_column_major`, else rows), and a line of 16-byte chunks.

    An invocation copies patches of `patch_lines` x `patch_chunks`. A patch has several lines if the tile is the
    transpose of memory, and several chunks if they decode from one block.
    """

    type: CoopMat
    is_column_major: bool
    is_transposed: bool
    patch_lines: int = 1
    patch_chunks: int = 1


def plan_staging(k_loop: KLoop, assignment: LayoutAssignment) -> dict[Value, StagingPlan] | None:
    """Return a plan for each operand, or None unless all of them divide evenly into fragments and chunks."""
    plans: dict[Value, StagingPlan] = {}
    if "wrong_packed_strides" in assignment.device.profile.quirks:
        return None
    for multiply in k_loop.multiplies:
        fragment, result = assignment.fragments.get(multiply), get_matrix_type(multiply)
        if not fragment or multiply.addend.type is not result or get_matrix_type(multiply.left).columns % fragment.k:
            return None
        grid = assignment.compute_operand_layouts(multiply, fragment)[-1]
        if not grid or not grid.is_exact(result) or grid != assignment.get_layout(result):
            return None
        for operand in (multiply.left, multiply.right):
            plan = _plan_operand(get_matrix_type(operand), k_loop.loads[operand], fragment, assignment)
            if not plan or plans.setdefault(operand, plan) != plan:
                return None
    return plans


def _plan_operand(type: CoopMat, load: Inst, fragment: Fragment, assignment: LayoutAssignment) -> StagingPlan | None:
    device, source = assignment.device, get_matrix_type(load)
    is_column_major = assignment.accesses[load][0]
    chunk_length = CHUNK_BYTES // type.element.size
    chunk_count, remainder = divmod(type.rows * type.columns, chunk_length * device.invocation_count)
    line_bytes = (source.rows if is_column_major else source.columns) * source.element.size
    if remainder or chunk_count > _MAX_CHUNKS_PER_INVOCATION or line_bytes % CHUNK_BYTES:
        return None
    if load.op is ops.MAT_LOAD and load.matrix_access.layout is MatrixLayout.PACKED:
        return None
    if not all(isinstance(assignment.get_layout(each), BlockedLayout) for each in (type, source)):
        return None
    candidates = [StagingPlan(type, is_column_major, is_transposed=False)]
    is_k_contiguous = is_column_major == (type.use is MatrixUse.B)
    if load.blocks:
        if len(list(walk_block(load.blocks[0]))) * chunk_count * chunk_length > _MAX_DECODER_INSTRUCTIONS:
            return None
        patch_chunks = gcd(max(1, find_decoder_run_length(load) // chunk_length), chunk_count)
        candidates = [candidates[0]._replace(patch_chunks=patch_chunks)]
    elif not is_k_contiguous and device.prefers_contiguous_k:
        candidates.insert(0, StagingPlan(type, not is_column_major, True, gcd(chunk_count, chunk_length)))

    def is_valid(plan: StagingPlan) -> bool:
        fragment_shape = (fragment.m, fragment.k) if type.use is MatrixUse.A else (fragment.k, fragment.n)
        line_length = type.rows if plan.is_column_major else type.columns
        read_length = plan.patch_lines if plan.is_transposed else chunk_length
        return (
            fragment_shape[not plan.is_column_major] % chunk_length == 0
            and line_length % (chunk_length * plan.patch_chunks) == 0
            and device.invocation_count % (line_length // (chunk_length * plan.patch_chunks)) == 0
            and read_length * source.element.size % WORD_BYTES == 0
        )

    return next(filter(is_valid, candidates), None)


def find_decoder_run_length(load: Inst) -> int:
    """Return how many adjacent elements of a tile's line share a block, if the line starts at a multiple of that.

    It is a power of two, since alignment is tested with a mask.
    """
    type, setters = load.tensor_layout.type, list_setters(load.tensor_layout)
    if not isinstance(type, TensorLayout) or type.rank != 2 or setters is None:
        return 1
    block_size = evaluate_setters(type, setters, get_constant_integer, OPTIONAL_INT_ARITHMETIC).block_sizes[-1]
    matrix = get_matrix_type(load)
    length = gcd(block_size or 1, matrix.rows if is_column_major_access(load) else matrix.columns)
    return length & -length
