"""The layouts that distribute a logical matrix over invocations or fragments, and the values that carry them."""

from coopdsl.ir import Value
from coopdsl.ir.enums import MatrixLayout, MemoryScope
from coopdsl.ir.types import U32, CoopMat, Type, make_array_type, make_coopmat_type, make_vector_type
from coopdsl.support.named_tuple import NamedTuple

CHUNK_BYTES = 16
CHUNK_TYPE = make_vector_type(U32, 4)


class BlockedLayout(NamedTuple):
    """Elements in per-invocation registers, at known coordinates.

    Each line (a row, or a column if `is_column_major`) is split into vectors of `vector_width` elements, which are
    assigned round-robin to `invocation_count` invocations. A slot is the index of a vector among those of one
    invocation. If `is_packed`, a vector is stored as one 16-byte chunk. Each `line_group` slots of an invocation are
    at one position in adjacent lines, so that it can transpose them.
    """

    invocation_count: int
    vector_width: int
    is_column_major: bool = False
    is_packed: bool = False
    line_group: int = 1

    def count_vectors(self, type: CoopMat) -> int:
        return type.rows * type.columns // self.vector_width

    def count_slots(self, type: CoopMat) -> int:
        return -(-self.count_vectors(type) // self.invocation_count)

    def get_storage_type(self, type: CoopMat) -> Type:
        return make_array_type(
            CHUNK_TYPE if self.is_packed else make_array_type(type.element, self.vector_width), self.count_slots(type)
        )

    def get_extent(self, type: CoopMat) -> tuple[int, int]:
        return type.rows, type.columns


class FragmentLayout(NamedTuple):
    """A `row_count` x `column_count` grid of native matrices in each subgroup.

    The subgroups form a `subgroup_row_count` x `subgroup_column_count` grid. Only an accumulator's grids may extend
    past the logical matrix, and that padding is undefined. A native matrix is a 1 x 1 grid.
    """

    scope: MemoryScope
    fragment_rows: int
    fragment_columns: int
    row_count: int = 1
    column_count: int = 1
    subgroup_row_count: int = 1
    subgroup_column_count: int = 1

    def get_fragment_type(self, type: CoopMat) -> CoopMat:
        return make_coopmat_type(
            type.element, self.scope, self.fragment_rows, self.fragment_columns, type.use, type.is_opencl
        )

    def get_storage_type(self, type: CoopMat) -> Type:
        count = self.row_count * self.column_count
        return self.get_fragment_type(type) if count == 1 else make_array_type(self.get_fragment_type(type), count)

    def get_extent(self, type: CoopMat) -> tuple[int, int]:
        return (
            self.fragment_rows * self.row_count * self.subgroup_row_count,
            self.fragment_columns * self.column_count * self.subgroup_column_count,
        )

    def is_exact(self, type: CoopMat) -> bool:
        return self.get_extent(type) == (type.rows, type.columns)

    def has_whole_rows(self, type: CoopMat) -> bool:
        """Whether the fragments are a subgroup's, without padding, and no row is divided among subgroups."""
        return self.scope is MemoryScope.SUBGROUP and self.subgroup_column_count == 1 and self.is_exact(type)


Layout = BlockedLayout | FragmentLayout


def get_matrix_layout(is_column_major: bool) -> MatrixLayout:
    return MatrixLayout.COLUMN_MAJOR if is_column_major else MatrixLayout.ROW_MAJOR


def create_native_layout(type: CoopMat) -> FragmentLayout:
    return FragmentLayout(type.scope, type.rows, type.columns)


def choose_blocked_layout(type: CoopMat, invocation_count: int, is_column_major: bool = False) -> BlockedLayout:
    """Choose the widest vector, up to 16 bytes, that divides a line and occupies at least half the invocations."""
    line_length = type.rows if is_column_major else type.columns
    vector_width = CHUNK_BYTES // type.element.size
    while vector_width > 1 and (
        line_length % vector_width or 2 * type.rows * type.columns < vector_width * invocation_count
    ):
        vector_width //= 2
    return BlockedLayout(invocation_count, vector_width, is_column_major)


class DistributedMatrix(Value):
    """A logical matrix value, stored in `variable` with `layout`. The variable is immutable once it is filled."""

    __slots__ = ("layout", "variable")
    type: CoopMat

    def __init__(self, type: CoopMat, layout: Layout, variable: Value) -> None:
        self.type = type
        self.layout = layout
        self.variable = variable


def is_row_split(type: CoopMat, layout: Layout) -> bool:
    """Whether several subgroups each have whole rows, so that operations on rows need no workgroup barrier."""
    return isinstance(layout, FragmentLayout) and layout.subgroup_row_count > 1 and layout.has_whole_rows(type)


def get_subgroup_slice(type: CoopMat, layout: Layout) -> tuple[CoopMat, FragmentLayout]:
    """Return one subgroup's rows of a row-split matrix, as a subgroup-scope matrix with the same storage."""
    assert isinstance(layout, FragmentLayout)
    rows = type.rows // layout.subgroup_row_count
    sliced = make_coopmat_type(type.element, MemoryScope.SUBGROUP, rows, type.columns, type.use, type.is_opencl)
    return sliced, layout._replace(subgroup_row_count=1)


def view_subgroup_slice(matrix: DistributedMatrix) -> DistributedMatrix:
    return DistributedMatrix(*get_subgroup_slice(matrix.type, matrix.layout), matrix.variable)


class SplatMatrix(Value):
    """A logical matrix whose elements all equal `scalar`. It is materialised in the layout that each user needs."""

    __slots__ = ("scalar",)
    type: CoopMat

    def __init__(self, type: CoopMat, scalar: Value) -> None:
        self.type = type
        self.scalar = scalar
