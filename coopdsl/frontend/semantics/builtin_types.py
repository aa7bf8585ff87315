"""The built-in symbols: scalar, vector and matrix types, constraints and generic types."""

from collections.abc import Callable

from coopdsl.frontend.semantics.operands import Closure, Interface, Operand, Template
from coopdsl.ir import FALSE, TRUE, types
from coopdsl.ir.types import BOOL, SMALL_FLOATS, Array, CoopMat, Matrix, Pointer, Scalar, Type, Vector


def _create_scalar_predicate(predicate: Callable[[Scalar], bool]) -> Callable[[Type], bool]:
    return lambda type: isinstance(type, Scalar) and type.underlying_type is type and predicate(type)


def _create_element_predicate(predicate: Callable[[Type], bool]) -> Callable[[Type], bool]:
    return lambda type: predicate(types.find_element_type(type) or type)


_is_number = _create_scalar_predicate(lambda type: type is not BOOL)
_is_float = _create_scalar_predicate(lambda type: type.is_float)
_is_integer = _create_scalar_predicate(lambda type: type.is_integer)
_is_logical = _create_scalar_predicate(lambda type: not type.is_float)

_CONSTRAINTS: dict[str, Callable[[Type], bool]] = {
    "ICoopElement": _is_number,
    "IFloatingPointCoopElement": _is_float,
    "__BuiltinType": _create_scalar_predicate(lambda _: True),
    "__BuiltinArithmeticType": _is_number,
    "__BuiltinSignedArithmeticType": _create_scalar_predicate(lambda type: type.is_float or type.is_signed),
    "__BuiltinFloatingPointType": _is_float,
    "__BuiltinRealType": _is_float,
    "__BuiltinIntegerType": _is_integer,
    "__BuiltinInt32Type": _create_scalar_predicate(lambda type: type.is_integer and type.bits == 32),
    "__BuiltinInt64Type": _create_scalar_predicate(lambda type: type.is_integer and type.bits == 64),
    "__BuiltinLogicalType": _is_logical,
    "__EnumType": lambda type: isinstance(type, Scalar) and type.underlying_type is not type,
    "__SmallFloat": lambda type: type in SMALL_FLOATS,
    "IArithmetic": _create_element_predicate(_is_number),
    "__Arithmetic": _create_element_predicate(_is_number),
    "IFloat": _create_element_predicate(_is_float),
    "IInteger": _create_element_predicate(_is_integer),
    "ILogical": _create_element_predicate(_is_logical),
    "IComparable": lambda type: types.find_element_type(type) is not None,
    "IRangedValue": _is_number,
    "IArithmeticAtomicable": _is_number,
    "IAtomicable": _is_number,
    "IBitAtomicable": _is_integer,
    "IDefaultInitializable": lambda _: True,
    "IDifferentiable": _create_element_predicate(_is_float),
    "IBufferDataLayout": lambda type: isinstance(type, types.DataLayout),
    "__CoopMat": lambda type: isinstance(type, CoopMat),
    "__TensorLayout": lambda type: isinstance(type, types.TensorLayout),
    "__TensorView": lambda type: isinstance(type, types.TensorView),
    "__Tuple": lambda type: type.name.startswith("Tuple<"),
    "__Struct": lambda type: isinstance(type, types.Struct),
    "__Vector": lambda type: isinstance(type, Vector),
    "__Pointer": lambda type: isinstance(type, Pointer),
    "__Scalar": lambda type: isinstance(type, Scalar),
    "__Any": lambda _: True,
    "__Rest": lambda _: True,  # as the last parameter: any number of arguments
}

# The generic arguments of these interfaces are ignored: they are deduced from the conforming type.
CALLABLE_INTERFACE = Interface("IFunc", lambda type: isinstance(type, Closure))
ARRAY_INTERFACE = Interface(
    "IArray",
    lambda type: isinstance(type, (Array, Vector, Matrix, CoopMat)) or getattr(type, "kind", "") == "structured",
)

_ALIASES = {
    "int32_t": types.I32,
    "uint32_t": types.U32,
    "float16_t": types.F16,
    "float32_t": types.F32,
    "float64_t": types.F64,
    "intptr_t": types.I64,
    "uintptr_t": types.U64,
    "size_t": types.U64,
    "usize_t": types.U64,
    "ssize_t": types.I64,
    "int8_t4_packed": types.U32,
    "uint8_t4_packed": types.U32,
    "char": types.I8,
    "uchar": types.U8,
    "short": types.I16,
    "ushort": types.U16,
    "long": types.I64,
    "ulong": types.U64,
}
_SCALARS = {scalar.name: scalar for scalar in types.SCALARS} | _ALIASES
_TEMPLATES = (
    "vector matrix Array CoopMat TensorLayout TensorView Ptr Tuple StructuredBuffer RWStructuredBuffer "
    "ConstantBuffer ParameterBlock"
)

DEFAULT_LAYOUT = types.DataLayout("DefaultDataLayout", "default")
BUILTIN_SYMBOLS: dict[str, Operand] = {
    **_SCALARS,
    **{name: Interface(name, predicate) for name, predicate in _CONSTRAINTS.items()},
    **{name: Template(name) for name in _TEMPLATES.split()},
    **{layout.name: layout for layout in (types.STD140, types.STD430, types.SCALAR_LAYOUT, types.C_LAYOUT)},
    **dict.fromkeys(("IFunc", "IMutatingFunc"), CALLABLE_INTERFACE),
    **dict.fromkeys(("IArray", "IRWArray"), ARRAY_INTERFACE),
    "DefaultDataLayout": DEFAULT_LAYOUT,
    "ByteAddressBuffer": types.make_buffer_type(types.U32, "bytes", types.SCALAR_LAYOUT, False),
    "RWByteAddressBuffer": types.make_buffer_type(types.U32, "bytes", types.SCALAR_LAYOUT, True),
    "void": types.VOID,
    "String": types.STRING,
    "true": TRUE,
    "false": FALSE,
}


def parse_shaped_type(name: str) -> Type | None:
    """Return the type for a `name` such as `float3` or `half2x4`. These types are created on demand."""
    if name[-1] not in "1234":
        return None
    if name[:-1] in _SCALARS:
        return types.make_vector_type(_SCALARS[name[:-1]], int(name[-1]))
    if name[:-3] in _SCALARS and name[-2] == "x" and name[-3] in "1234":
        return types.make_matrix_type(_SCALARS[name[:-3]], int(name[-3]), int(name[-1]))
    return None


def list_common_shaped_names() -> list[str]:
    return [f"{name}{shape}" for name in ("float", "half", "int", "uint", "bool") for shape in (2, 3, 4, "3x3", "4x4")]
