"""Types, shared by the checker and the IR. Equal types are one object, so compare them with `is`."""

from collections.abc import Callable, Iterator, Sequence
lazy from typing import Any

from coopdsl.diagnostics.source import NO_SPAN, Span
from coopdsl.ir.enums import AddressSpace, ClampMode, MatrixUse, MemoryScope

# The language's spellings
SCOPE_NAMES = dict(enumerate(("CrossDevice", "Device", "Workgroup", "Subgroup", "Invocation", "QueueFamily")))
USE_NAMES = dict(enumerate(("MatrixA", "MatrixB", "MatrixAccumulator")))
CLAMP_NAMES = dict(enumerate(("Undefined", "Constant", "ClampToEdge", "Repeat", "RepeatMirrored")))


class Type:
    """`derived` interns the types and constants made from this one, so they are freed with it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.derived: dict[object, Any] = {}

    def __repr__(self) -> str:
        return self.name

    def get_component_types(self) -> Sequence[Type]:
        """The types stored directly in a value of this type, each field or element type once."""
        return ()


def _intern_type[T: Type](type_class: Callable[..., T], base: Type, *arguments: object) -> T:
    key = (type_class, *arguments)
    interned: T = base.derived.get(key) or base.derived.setdefault(key, type_class(base, *arguments))
    return interned


class Scalar(Type):
    """`kind` is bool, int, uint or float. An enum is a distinct scalar with an integer `underlying_type`."""

    def __init__(self, name: str, kind: str, bits: int, fraction_bits: int = 0) -> None:
        super().__init__(name)
        self.kind = kind
        self.bits = bits
        self.fraction_bits = fraction_bits
        self.size = bits // 8
        self.is_float = kind == "float"
        self.is_integer = kind in ("int", "uint")
        self.is_signed = kind == "int"
        self.underlying_type = self
        self.cases: dict[str, int] = {}


VOID = Type("void")
STRING = Type("string")
BOOL = Scalar("bool", "bool", 32)
I8, I16, I32, I64 = (Scalar("int" if bits == 32 else f"int{bits}_t", "int", bits) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (Scalar("uint" if bits == 32 else f"uint{bits}_t", "uint", bits) for bits in (8, 16, 32, 64))
F16 = Scalar("half", "float", 16, 10)
F32 = Scalar("float", "float", 32, 23)
F64 = Scalar("double", "float", 64, 52)
BF16 = Scalar("BFloat16", "float", 16, 7)
E4M3 = Scalar("FloatE4M3", "float", 8, 3)
E5M2 = Scalar("FloatE5M2", "float", 8, 2)
TF32 = Scalar("TFloat32", "float", 32, 23)  # a float that only multiply-add treats as less precise

SIGNED = {8: I8, 16: I16, 32: I32, 64: I64}
UNSIGNED = {8: U8, 16: U16, 32: U32, 64: U64}
SMALL_FLOATS = (BF16, E4M3, E5M2)
SCALARS = (BOOL, *SIGNED.values(), *UNSIGNED.values(), F16, F32, F64, *SMALL_FLOATS, TF32)


class Vector(Type):
    def __init__(self, element: Scalar, length: int) -> None:
        super().__init__(f"{element}{length}")
        self.element = element
        self.length = length

    def get_component_types(self) -> Sequence[Type]:
        return (self.element,)


class Array(Type):
    """`length` is None for the unsized array behind a buffer."""

    def __init__(self, element: Type, length: int | None) -> None:
        inner = element.name
        split = inner.find("[", inner.rfind(">") + 1) if isinstance(element, Array) else len(inner)
        super().__init__(f"{inner[:split]}[{'' if length is None else length}]{inner[split:]}")
        self.element = element
        self.length = length

    def get_component_types(self) -> Sequence[Type]:
        return (self.element,)


class Matrix(Type):
    """A small `floatRxC`. As a value it is a composite of its rows; no op treats it as more than that."""

    def __init__(self, element: Scalar, rows: int, columns: int) -> None:
        super().__init__(f"{element}{rows}x{columns}")
        self.element = element
        self.rows = rows
        self.columns = columns
        self.row = make_vector_type(element, columns)

    def get_component_types(self) -> Sequence[Type]:
        return (self.row,)


class Field:
    """`offset` is the explicit byte offset from the source, if there is one."""

    def __init__(
        self, name: str, type: Type, span: Span = NO_SPAN, row_major: bool = False, offset: int | None = None
    ) -> None:
        self.name = name
        self.type = type
        self.span = span
        self.row_major = row_major and isinstance(type, Matrix)  # as in slangc, which ignores it on an array
        self.offset = offset


class Struct(Type):
    def __init__(self, name: str, fields: Sequence[Field] = ()) -> None:
        super().__init__(name)
        self.fields = list(fields)

    def get_component_types(self) -> Sequence[Type]:
        return [field.type for field in self.fields]


class DataLayout(Type):
    """The layout rule for host-visible memory: std140, std430, scalar or c. See `ir.layout`."""

    def __init__(self, name: str, rule: str, row_major: bool = False) -> None:
        super().__init__(name)
        self.rule = rule
        self.row_major = row_major
        self.other_major: DataLayout = self if row_major else DataLayout(name, rule, True)
        self.other_major.other_major = self

    def with_major_order(self, row_major: bool) -> DataLayout:
        return self if row_major == self.row_major else self.other_major


STD140 = DataLayout("Std140DataLayout", "std140")
STD430 = DataLayout("Std430DataLayout", "std430")
SCALAR_LAYOUT = DataLayout("ScalarDataLayout", "scalar")
C_LAYOUT = DataLayout("CDataLayout", "c")


class Pointer(Type):
    """A pointer that is not physical is logical: by emission, it must be a chain of addressing ops from its root."""

    def __init__(self, pointee: Type, space: AddressSpace, layout: DataLayout | None, is_writable: bool) -> None:
        super().__init__(f"{pointee}*" if space is AddressSpace.PHYSICAL else f"{space} {pointee}*")
        self.pointee = pointee
        self.space = space
        self.layout = layout
        self.is_writable = is_writable

    def replace_pointee(self, pointee: Type) -> Pointer:
        return make_pointer_type(pointee, self.space, self.layout, self.is_writable)


class Buffer(Type):
    """A handle. `kind` is structured, bytes, constant, or block for a `ParameterBlock`."""

    def __init__(self, element: Type, kind: str, layout: DataLayout, is_writable: bool) -> None:
        name = {"structured": "StructuredBuffer", "constant": "ConstantBuffer", "block": "ParameterBlock"}.get(kind)
        super().__init__(("RW" if is_writable else "") + (f"{name}<{element}>" if name else "ByteAddressBuffer"))
        self.element = element
        self.kind = kind
        self.layout = layout
        self.is_writable = is_writable
        self.is_uniform = kind in ("constant", "block")


class CoopMat(Type):
    """Any numbers make a type; the layout checks report illegal ones. `is_opencl` selects OpenCL C's spelling."""

    def __init__(self, element: Scalar, scope: int, rows: int, columns: int, use: int, is_opencl: bool) -> None:
        shape = f"{SCOPE_NAMES.get(scope, scope)}, {rows}, {columns}, {USE_NAMES.get(use, use)}"
        super().__init__(f"{element} coop_mat({shape})" if is_opencl else f"CoopMat<{element}, {shape}>")
        self.element = element
        self.scope = MemoryScope(scope)
        self.rows = rows
        self.columns = columns
        self.use = MatrixUse(use)
        self.is_opencl = is_opencl


class TensorLayout(Type):
    def __init__(self, _: Type, rank: int, clamp: int) -> None:
        super().__init__(f"TensorLayout<{rank}, {CLAMP_NAMES.get(clamp, clamp)}>")
        self.rank = rank
        self.clamp = ClampMode(clamp)


class TensorView(Type):
    def __init__(self, _: Type, rank: int, has_dimensions: bool, permutation: tuple[int, ...]) -> None:
        super().__init__(f"TensorView<{', '.join(map(str, (rank, has_dimensions, *permutation))).lower()}>")
        self.rank = rank
        self.has_dimensions = has_dimensions
        self.permutation = permutation

    def select_spans[N](self, spans: Sequence[N], one: N) -> list[N]:
        """The layout's spans that serve as the view's dimensions. Those past its rank (undefined) are `one`."""
        return [*spans, *[one] * self.rank][: self.rank]


def make_vector_type(element: Scalar, length: int) -> Scalar | Vector:
    """A vector of one is its scalar."""
    return element if length == 1 else _intern_type(Vector, element, length)


def make_array_type(element: Type, length: int | None) -> Array:
    return _intern_type(Array, element, length)


def make_matrix_type(element: Scalar, rows: int, columns: int) -> Matrix:
    return _intern_type(Matrix, element, rows, columns)


def make_pointer_type(
    pointee: Type, space: AddressSpace = AddressSpace.LOCAL, layout: DataLayout | None = None, is_writable: bool = True
) -> Pointer:
    return _intern_type(Pointer, pointee, space, layout, is_writable)


def make_physical_pointer_type(pointee: Type, is_writable: bool = True) -> Pointer:
    return make_pointer_type(pointee, AddressSpace.PHYSICAL, SCALAR_LAYOUT, is_writable)


def make_buffer_type(element: Type, kind: str, layout: DataLayout, is_writable: bool) -> Buffer:
    return _intern_type(Buffer, element, kind, layout, is_writable)


def make_coopmat_type(
    element: Scalar, scope: int, rows: int, columns: int, use: int, is_opencl: bool = False
) -> CoopMat:
    return _intern_type(CoopMat, element, scope, rows, columns, use, is_opencl)


def make_tensor_layout_type(rank: int, clamp: int) -> TensorLayout:
    return _intern_type(TensorLayout, VOID, rank, clamp)


def make_tensor_view_type(rank: int, has_dimensions: bool, permutation: tuple[int, ...]) -> TensorView:
    return _intern_type(TensorView, VOID, rank, has_dimensions, permutation)


def find_element_type(type: Type) -> Scalar | None:
    """The scalar of a scalar, a vector or a matrix of either kind."""
    if isinstance(type, Scalar):
        return type
    return type.element if isinstance(type, Vector | Matrix | CoopMat) else None


def get_element_type(type: Type) -> Scalar:
    element = find_element_type(type)
    assert element, type
    return element


def replace_element_type(shape: Type, element: Scalar) -> Type:
    if isinstance(shape, Vector):
        return make_vector_type(element, shape.length)
    if isinstance(shape, Matrix):
        return make_matrix_type(element, shape.rows, shape.columns)
    if isinstance(shape, CoopMat):
        return make_coopmat_type(element, shape.scope, shape.rows, shape.columns, shape.use, shape.is_opencl)
    return element


def count_components(type: Type) -> int:
    """How many operands `construct` takes for a composite; 0 for any other type."""
    if isinstance(type, Vector | Array):
        return type.length or 0
    if isinstance(type, Struct):
        return len(type.fields)
    return type.rows if isinstance(type, Matrix) else 0


def get_component_type(type: Type, index: int = 0) -> Type:
    if isinstance(type, Struct):
        return type.fields[index].type
    return type.element if isinstance(type, CoopMat) else type.get_component_types()[0]


def iter_nested_types(type: Type) -> Iterator[Type]:
    """The type and every type that it contains by value, each once."""
    visited = {type}
    pending = [type]
    while pending:
        yield (current := pending.pop())
        unvisited = [
            component for component in dict.fromkeys(current.get_component_types()) if component not in visited
        ]
        visited.update(unvisited)
        pending += unvisited


def contains_type(type: Type, kind: type[Type] | tuple[type[Type], ...]) -> bool:
    if not isinstance(type, Array | Struct):
        return isinstance(type, kind)
    return any(isinstance(inner, kind) for inner in iter_nested_types(type))


def count_scalars(type: Type) -> int:
    if not isinstance(type, Struct):
        return count_components(type) * count_scalars(get_component_type(type)) if type.get_component_types() else 1
    if "scalars" not in type.derived:
        type.derived["scalars"] = sum(map(count_scalars, type.get_component_types()))
    total: int = type.derived["scalars"]
    return total
