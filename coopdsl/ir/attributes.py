"""The attribute classes of ops: what an instruction knows at compile time. All are immutable and hashable."""

from enum import StrEnum

from coopdsl.ir.enums import MatrixLayout, MemoryScope
from coopdsl.ir.types import CoopMat
from coopdsl.support.named_tuple import NamedTuple


class Precision(StrEnum):
    NO_CONTRACTION = "no_contraction"  # a driver must evaluate the operation as written


class ScalarAccess(NamedTuple):
    """`is_implicit_zero_init` marks the zeroing of a variable that may be read uninitialised; the executor skips it."""

    coherence: MemoryScope | None = None
    is_implicit_zero_init: bool = False


PLAIN_ACCESS = ScalarAccess()


class MatrixAccess(NamedTuple):
    layout: MatrixLayout
    coherence: MemoryScope | None = None


class MatrixPrefetch(NamedTuple):
    layout: MatrixLayout
    cache_level: int
    matrix: CoopMat


class Barrier(NamedTuple):
    """A memory barrier for `scope`, and if it `waits`, an execution barrier too.

    Unless it `is_local`, a workgroup's barrier on buffers also orders them for the rest of the device.
    """

    scope: MemoryScope
    waits: bool = True
    orders_shared: bool = False
    orders_buffers: bool = False
    is_local: bool = False


class Builtin(StrEnum):
    """The values are SPIR-V's names."""

    GLOBAL_INVOCATION_ID = "GlobalInvocationId"
    LOCAL_INVOCATION_ID = "LocalInvocationId"
    LOCAL_INVOCATION_INDEX = "LocalInvocationIndex"
    NUM_SUBGROUPS = "NumSubgroups"
    NUM_WORKGROUPS = "NumWorkgroups"
    SUBGROUP_ID = "SubgroupId"
    SUBGROUP_LOCAL_INVOCATION_ID = "SubgroupLocalInvocationId"
    SUBGROUP_SIZE = "SubgroupSize"
    WORKGROUP_ID = "WorkgroupId"
    WORKGROUP_SIZE = "WorkgroupSize"


class Combiner(StrEnum):
    """The operation of an atomic or a subgroup fold. But for the exchanges, each value names an element-wise op."""

    ADD = "add"
    MUL = "mul"
    MIN = "min"
    MAX = "max"
    AND = "and"
    OR = "or"
    XOR = "xor"
    EXCHANGE = "exchange"
    COMPARE_EXCHANGE = "compare_exchange"


class GroupOperation(StrEnum):
    REDUCE = "Reduce"
    INCLUSIVE_SCAN = "InclusiveScan"
    EXCLUSIVE_SCAN = "ExclusiveScan"


class WaveFold(NamedTuple):
    combiner: Combiner
    operation: GroupOperation


class VoteKind(StrEnum):
    ALL = "All"
    ANY = "Any"
    ALL_EQUAL = "AllEqual"


class ReduceKind(StrEnum):
    ROW = "Row"
    COLUMN = "Column"
    ROW_AND_COLUMN = "RowAndColumn"
    TWO_BY_TWO = "2x2"


class Reduction(NamedTuple):
    """If `is_broadcast`, the elements that are combined are all equal, and the result is that value."""

    kind: ReduceKind
    is_broadcast: bool = False


class TensorSetter(StrEnum):
    DIMENSION = "Dimension"
    STRIDE = "Stride"
    BLOCK_SIZE = "BlockSize"
    SLICE = "Slice"
    CLIP = "Clip"
    CLAMP_VALUE = "ClampValue"


class LoopHint(StrEnum):
    NONE = ""
    UNROLL = "unroll"
    FORCE_UNROLL = "force_unroll"
    DONT_UNROLL = "dont_unroll"
    DRIVER_UNROLL = "driver_unroll"  # only the driver is asked to unroll it
    NO_COMPILER_UNROLL = "no_compiler_unroll"  # coopc does not unroll it, but the driver may
    ARRAY_COPY = "array_copy"  # it copies a whole array
