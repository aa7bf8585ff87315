"""The values of `sizeof` and `alignof`. They equal slangc's, which differ from the layout of a buffer."""

from coopdsl.frontend.semantics.context import CheckerContext
from coopdsl.frontend.semantics.operands import DeclaredStruct, get_optional_element, is_absent_conditional
from coopdsl.frontend.syntax import ast
from coopdsl.ir import types
from coopdsl.ir.layout import get_array_stride, get_stored_matrix_type, get_type_layout
from coopdsl.ir.types import BOOL, U8, Array, DataLayout, Field, Matrix, Struct, Type


def measure_type(checker: CheckerContext, type: Type, layout: DataLayout) -> tuple[int, int]:
    """Return the size and the alignment of `type`, in bytes."""
    measured = _get_measured_type(checker, type, layout, False)
    layout = types.SCALAR_LAYOUT if layout.rule == "default" else layout
    size, alignment, _ = get_type_layout(measured, layout)
    return _get_unpadded_size(measured, layout) if layout.rule == "std430" else size, alignment


def _get_measured_type(checker: CheckerContext, type: Type, layout: DataLayout, is_column_major: bool) -> Type:
    """A matrix is an array of rows unless declared `column_major`; under the scalar rules `bool` is a byte."""
    if isinstance(type, Matrix):
        type = get_stored_matrix_type(type, layout if is_column_major else None)
    if isinstance(type, Array):
        return types.make_array_type(_get_measured_type(checker, type.element, layout, False), type.length)
    if is_absent_conditional(type):
        return Struct(type.name)
    if contents := get_optional_element(type):
        if isinstance(contents, types.Pointer):
            return contents
        contents = _get_measured_type(checker, contents, layout, False)
        flag = types.make_array_type(U8, get_type_layout(contents, types.SCALAR_LAYOUT).alignment)
        return Struct(type.name, [Field("value", contents), Field("hasValue", flag)])
    if isinstance(type, Struct):
        key = ("measured type", type, layout)
        if key not in checker.query_cache:
            members = type.node.members if isinstance(type, DeclaredStruct) else ()
            column_major = {m.name for m in members if isinstance(m, ast.Variable) and "column_major" in m.modifiers}
            fields = [
                Field(f.name, _get_measured_type(checker, f.type, layout, f.name in column_major), offset=f.offset)
                for f in type.fields
            ]
            checker.query_cache[key] = Struct(type.name, fields)
        measured: Type = checker.query_cache[key]
        return measured
    return (
        types.replace_element_type(type, U8)
        if layout.rule == "scalar" and types.find_element_type(type) is BOOL
        else type
    )


def _get_unpadded_size(type: Type, layout: DataLayout) -> int:
    """Return the size of `type` without its trailing padding."""
    if isinstance(type, Array) and type.length:
        return (type.length - 1) * get_array_stride(type.element, layout) + _get_unpadded_size(type.element, layout)
    if isinstance(type, Struct) and type.fields:
        return get_type_layout(type, layout).offsets[-1] + _get_unpadded_size(type.fields[-1].type, layout)
    return get_type_layout(type, layout).size
