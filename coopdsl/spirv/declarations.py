"""Declares the SPIR-V types and constants for IR types and constants."""

from collections.abc import Collection

from coopdsl.ir import Const, make_constant, make_uint, scalars, types
from coopdsl.ir.enums import AddressSpace
from coopdsl.ir.layout import (
    get_array_stride,
    get_field_layout,
    get_stored_fields,
    get_stored_matrix_type,
    get_stored_type,
    get_type_layout,
)
from coopdsl.ir.types import (
    BF16,
    BOOL,
    E4M3,
    E5M2,
    U8,
    U64,
    Array,
    CoopMat,
    DataLayout,
    Matrix,
    Pointer,
    Scalar,
    Struct,
    Type,
    Vector,
)
from coopdsl.spirv.assembler import Assembler, encode_string
from coopdsl.target.environment import make_dynamic_resource_error

_ENCODINGS = frozendict({BF16: "BFloat16KHR", E4M3: "Float8E4M3EXT", E5M2: "Float8E5M2EXT"})
_MATRIX_CAPABILITIES = {
    BF16: "BFloat16CooperativeMatrixKHR",
    E4M3: "Float8CooperativeMatrixEXT",
    E5M2: "Float8CooperativeMatrixEXT",
}
_WIDTH_CAPABILITIES = {"int8": "Int8", "int16": "Int16", "int64": "Int64", "float16": "Float16", "float64": "Float64"}


def get_address_pointee(address: Pointer) -> Type:
    """Return the pointee type of an OpenCL address: the scalar type of its contents, or else `uint8_t`."""
    contents = address.pointee
    while isinstance(contents, Array):
        contents = contents.element
    element = types.find_element_type(contents) or U8
    return types.UNSIGNED[element.bits] if element in types.SMALL_FLOATS else get_stored_type(element, address.layout)


class Declarations:
    """`emulated_float_types` are the small floats that are declared as unsigned integers."""

    def __init__(self, assembler: Assembler, emulated_float_types: Collection[Scalar]) -> None:
        self.assembler = assembler
        self.emulated_float_types = emulated_float_types
        self.is_opencl = assembler.target.is_opencl
        self.matrix_types: list[CoopMat] = []
        self.float_widths: set[int] = set()  # of the IEEE 754 types that are declared
        self._types: dict[object, int] = {}
        self._constants: dict[Const, int] = {}

    def get_type_id(self, type: Type) -> int:
        """Return the id of the type of a value, or of a variable without a data layout."""
        return self._types.get(type) or self._types.setdefault(type, self._declare_value_type(type))

    def get_uint_id(self, value: int) -> int:
        return self.get_constant_id(make_uint(value))

    def declare_pointer_type(self, storage: str, pointee: int) -> int:
        return self.assembler.declare_unique(
            "TypePointer", self.assembler.get_enumerant("StorageClass", storage), pointee
        )

    def _declare_value_type(self, type: Type) -> int:
        declare = self.assembler.declare_unique
        if isinstance(type, Scalar):
            return self._declare_scalar_type(types.UNSIGNED[type.bits] if type in self.emulated_float_types else type)
        if isinstance(type, Vector):
            return declare("TypeVector", self.get_type_id(type.element), type.length)
        if isinstance(type, Array | Matrix):
            return declare(
                "TypeArray",
                self.get_type_id(types.get_component_type(type)),
                self.get_uint_id(types.count_components(type)),
            )
        if isinstance(type, Struct):
            return self._declare_struct_type(
                type, [self.get_type_id(field.type) for field in type.fields], range(len(type.fields)), type
            )
        if isinstance(type, CoopMat):
            return self._declare_coopmat_type(type)
        if isinstance(type, Pointer) and type.layout and (self.is_opencl or type.space is AddressSpace.PHYSICAL):
            # An address type never names a struct, so it cannot be recursive. Each access casts to its own type.
            if self.is_opencl:
                return self.declare_pointer_type("CrossWorkgroup", self.get_type_id(get_address_pointee(type)))
            return self.get_type_id(U64)
        if isinstance(type, types.TensorLayout):
            return declare("TypeTensorLayoutNV", self.get_uint_id(type.rank), self.get_uint_id(type.clamp))
        if isinstance(type, types.TensorView):
            has_dimensions = self.get_constant_id(make_constant(BOOL, type.has_dimensions))
            return declare(
                "TypeTensorViewNV",
                self.get_uint_id(type.rank),
                has_dimensions,
                *map(self.get_uint_id, type.permutation),
            )
        if type is types.VOID:
            return declare("TypeVoid")
        raise make_dynamic_resource_error(self.assembler.span)

    def _declare_scalar_type(self, type: Scalar) -> int:
        assembler = self.assembler
        if type is BOOL:
            return assembler.declare_unique("TypeBool")
        if type in _ENCODINGS:
            return assembler.declare_unique(
                "TypeFloat", type.bits, assembler.get_enumerant("FPEncoding", _ENCODINGS[type])
            )
        if capability := _WIDTH_CAPABILITIES.get(f"{type.kind.removeprefix('u')}{type.bits}"):
            assembler.require_capability(capability)
        if type.is_float:
            self.float_widths.add(type.bits)
            return assembler.declare_unique("TypeFloat", type.bits)
        return assembler.declare_unique("TypeInt", type.bits, type.is_signed and not self.is_opencl)

    def _declare_coopmat_type(self, type: CoopMat) -> int:
        self.matrix_types.append(type)
        outer_context = self.assembler.error_context
        self.assembler.error_context = f"a cooperative matrix of `{type.element}`"
        shape = map(self.get_uint_id, (type.scope, type.rows, type.columns, type.use))
        result = self.assembler.declare_unique("TypeCooperativeMatrixKHR", self.get_type_id(type.element), *shape)
        if type.element in _MATRIX_CAPABILITIES and type.element not in self.emulated_float_types:
            self.assembler.require_capability(_MATRIX_CAPABILITIES[type.element])
        self.assembler.error_context = outer_context
        return result

    def _declare_struct_type(self, type: Struct, members: list[int], fields: Collection[int], distinct: object) -> int:
        result = self.assembler.declare_unique("TypeStruct", *members, distinct=distinct)
        self.assembler.add_debug_name(result, type.name)
        for member, index in enumerate(fields):
            self.assembler.write_instruction(
                self.assembler.names, "MemberName", [result, member, *encode_string(type.fields[index].name)]
            )
        return result

    def get_stored_type_id(self, type: Type, layout: DataLayout | None, block: object = None) -> int:
        """Return the id of `type` as stored with `layout`. Each `block` key gets a distinct struct, to decorate."""
        if layout is None or not isinstance(type, Array | Matrix | Struct):
            return self.get_type_id(get_stored_type(type, layout))
        key = (type, layout, block)
        if key in self._types:
            return self._types[key]
        assembler = self.assembler
        if isinstance(type, Struct):
            fields = get_stored_fields(type)
            members = [
                self.get_stored_type_id(type.fields[index].type, get_field_layout(type, index, layout))
                for index in fields
            ]
            result = self._declare_struct_type(type, members, fields, key)
            for member, index in enumerate(fields if not self.is_opencl else ()):
                assembler.add_member_decoration(result, member, "Offset", get_type_layout(type, layout).offsets[index])
        else:
            array = get_stored_matrix_type(type, layout) if isinstance(type, Matrix) else type
            length = [self.get_uint_id(array.length)] if array.length else []
            result = assembler.declare_unique(
                "TypeArray" if length else "TypeRuntimeArray",
                self.get_stored_type_id(array.element, layout),
                *length,
                distinct=key,
            )
            if not self.is_opencl:
                assembler.add_decoration(result, "ArrayStride", get_array_stride(array.element, layout))
        self._types[key] = result
        return result

    def get_constant_id(self, value: Const) -> int:
        return self._constants.get(value) or self._constants.setdefault(value, self._declare_constant(value))

    def _declare_constant(self, value: Const) -> int:
        type = self.get_type_id(value.type)
        if value.type is BOOL:
            return self.assembler.declare_unique("ConstantTrue" if value.value else "ConstantFalse", type=type)
        if isinstance(value.type, Scalar):
            return self.assembler.declare_unique("Constant", *self.encode_literal(value), type=type)
        if value.value is None:
            return self.assembler.declare_unique("ConstantNull", type=type)
        components = value.value if isinstance(value.value, tuple) else [value.value]
        return self.assembler.declare_unique("ConstantComposite", *map(self.get_constant_id, components), type=type)

    def encode_literal(self, value: Const) -> list[int]:
        type = types.get_element_type(value.type)
        bits = scalars.encode_bits(
            value.value, types.I32 if type.is_signed and type.bits < 32 and not self.is_opencl else type
        )
        return [bits & 0xFFFFFFFF, bits >> 32] if type.bits == 64 else [bits]
