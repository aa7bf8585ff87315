"""Expressions that denote types, and the built-in generic types."""

from collections.abc import Sequence
from functools import cache

from coopdsl.diagnostics import CompileAbort, create_error, format_count
from coopdsl.diagnostics.source import Span, get_span_text
from coopdsl.frontend.semantics import constants, declarations, expressions, generics, structs
from coopdsl.frontend.semantics.builtin_types import BUILTIN_SYMBOLS
from coopdsl.frontend.semantics.context import CheckerContext, FunctionContext
from coopdsl.frontend.semantics.operands import (
    Argument,
    DeclaredInterface,
    DeclaredStruct,
    DeclaredType,
    ExistentialType,
    GenericArgument,
    Interface,
    Operand,
    Template,
    Tuple,
    describe_kind,
    is_absent_conditional,
)
from coopdsl.frontend.syntax import ast
from coopdsl.ir import Const, make_constant, make_number, types
from coopdsl.ir.enums import AddressSpace, ClampMode, MatrixUse, MemoryScope
from coopdsl.ir.types import BOOL, I32, U32, VOID, Array, Buffer, CoopMat, DataLayout, Field, Pointer, Scalar, Type
from coopdsl.support import limits
lazy from coopdsl.frontend.semantics import existentials

# Each built-in generic's parameters. `T` is a type, any other word the type of a value; `=` gives a default.
TEMPLATE_PARAMETERS = {
    "vector": "element:T=float length:int=4",
    "matrix": "element:T=float rows:int=4 columns:int=4",
    "Array": "element:T length:int",
    "CoopMat": "component:T scope:MemoryScope rows:int columns:int use:CoopMatMatrixUse",
    "TensorLayout": "rank:int clamp:CoopMatClampMode=0",
    "TensorView": "rank:int hasDimensions:bool " + " ".join(f"p{axis}:int=255" for axis in range(5)),
    "Ptr": "pointee:T access:Access=0 space:AddressSpace=0 layout:T=DefaultDataLayout",
    "StructuredBuffer": "element:T layout:T=DefaultDataLayout",
    "RWStructuredBuffer": "element:T layout:T=DefaultDataLayout",
    "ConstantBuffer": "contents:T layout:T=DefaultDataLayout",
    "ParameterBlock": "contents:T",
}
_UNUSED_AXIS = 255
_SHARED_SPACE = 1


def resolve_type(context: FunctionContext, node: ast.Expression) -> Type:
    return require_type(context, expressions.check_expression(context, node), node.span)


def require_type(context: FunctionContext, operand: Operand, span: Span) -> Type:
    if isinstance(operand, Type):
        return operand
    if isinstance(operand, Template):
        enclosing = (scope.owner for scope in context.scope.iterate_enclosing_scopes())
        enclosing_instance = next(
            (type for type in enclosing if isinstance(type, DeclaredType) and type.template is operand), None
        )
        return enclosing_instance or specialise_template(context, operand, [], span)
    raise create_error("wrong-kind", f"expected a type, but `{get_span_text(span)}` is {describe_kind(operand)}", span)


def get_library_type(checker: CheckerContext, name: str) -> Type:
    symbol = checker.library.get_own_symbols(name)[0]
    type = declarations.resolve_symbol(checker, symbol, symbol.span)
    assert isinstance(type, Type)
    return type


def resolve_storable_type(context: FunctionContext, node: ast.Variable) -> Type:
    """Return the declared type of the variable or field `node`."""
    if node.type is None:
        raise create_error("bad-type", f"`{node.name}` needs a type", node.span)
    type = resolve_type(context, node.type)
    if isinstance(type, DeclaredInterface):
        return existentials.get_existential_type(context.checker, type, node.span)
    if not {"local", "__local"}.isdisjoint(node.modifiers) and isinstance(type, Pointer):
        return types.make_pointer_type(type.pointee, AddressSpace.SHARED, None, type.is_writable)
    require_storable(context.checker, type, node.span)
    return type


def is_row_major(checker: CheckerContext, node: ast.Variable) -> bool:
    """Whether the variable `node`, or the `typedef` that is its type, is declared `row_major`."""
    return "row_major" in node.modifiers or _is_row_major_alias(checker, node.type)


def _is_row_major_alias(checker: CheckerContext, node: ast.Expression | None) -> bool:
    return node is not None and getattr(node, "name_span", node.span) in checker.row_major_uses


def reject_row_major_alias(checker: CheckerContext, node: ast.Expression) -> None:
    """The layout of a matrix belongs to its field, so it would be lost in a type built from `node`."""
    if _is_row_major_alias(checker, node):
        message = f"`{get_span_text(node.span)}` is `row_major`, so it can only be the type of a variable or a field"
        raise create_error("unsupported", message, node.span, help="make it a field of a struct")


def require_storable(checker: CheckerContext, type: Type, span: Span) -> None:
    if isinstance(type, Scalar):
        return
    if isinstance(type, DeclaredStruct) and not type.is_complete:
        if type.has_failed:
            raise CompileAbort
        raise create_error("recursion", f"`{type}` cannot contain itself", span, help="use a pointer to it instead")
    if isinstance(type, Interface):
        help_text = f"make the code generic, with `<T : {type}>`"
        raise create_error(
            "unsupported", f"a value of the interface type `{type}` cannot be stored here", span, help=help_text
        )
    if isinstance(type, Array) and type.length is None and types.contains_type(type, Buffer):
        raise create_error(
            "unsupported",
            "an array of buffers needs a length",
            span,
            help="use the maximum number of buffers that the host binds",
        )
    if isinstance(type, Array) and type.length is None:
        raise create_error("bad-type", f"{checker.format_type(type)} needs a length or an initialiser list", span)
    if type in (VOID, types.STRING) or isinstance(type, DataLayout):
        raise create_error("bad-type", f"a variable cannot have the type {checker.format_type(type)}", span)


def reject_handles(checker: CheckerContext, type: Type, span: Span, storage_description: str) -> None:
    """Raise an error if `type` contains a handle or an empty struct. `layout_checks` reports matrices."""
    for inner in types.iter_nested_types(type):
        if isinstance(inner, (Buffer, ExistentialType, types.TensorLayout, types.TensorView)) or (
            isinstance(inner, Pointer) and inner.space is not AddressSpace.PHYSICAL
        ):
            raise create_error(
                "bad-type", f"{checker.format_type(inner)} cannot be stored in {storage_description}", span
            )
        is_empty = isinstance(inner, types.Struct) and not inner.fields and getattr(inner, "is_complete", True)
        if is_empty or is_absent_conditional(inner):
            raise create_error(
                "bad-type", f"the empty {checker.format_type(inner)} cannot be stored in {storage_description}", span
            )


def check_size(type: Type, span: Span) -> None:
    if types.count_scalars(type) > limits.MAX_TYPE_SCALARS:
        raise create_error("limit", f"this type holds more than {limits.MAX_TYPE_SCALARS:,} scalars", span)
    type.derived["depth"] = 1 + max(
        (component.derived.get("depth", 0) for component in type.get_component_types()), default=0
    )
    if type.derived["depth"] > limits.MAX_TYPE_DEPTH:
        raise create_error(
            "limit", f"arrays and structs nest more than {limits.MAX_TYPE_DEPTH} deep in this type", span
        )


def create_array_type(context: FunctionContext, element: Type, length: int | None, span: Span) -> Type:
    if length is not None and length < 1:
        raise create_error("bad-type", f"an array needs at least one element, not {length}", span)
    if isinstance(element, DeclaredInterface):
        element = existentials.get_existential_type(context.checker, element, span)
    require_storable(context.checker, element, span)
    check_size(type := types.make_array_type(element, length), span)
    return type


def resolve_array_type(context: FunctionContext, node: ast.Index, element: Type) -> Type:
    reject_row_major_alias(context.checker, node.base)
    length = None if node.index is None else constants.evaluate_integer(context, node.index, "an array's length")
    return create_array_type(context, element, length, node.span)


def create_pointer_type(
    context: FunctionContext, pointee: Type, span: Span, layout: DataLayout = types.SCALAR_LAYOUT, writable: bool = True
) -> Type:
    if pointee is not VOID and not isinstance(pointee, DeclaredStruct):
        require_storable(context.checker, pointee, span)
    reject_handles(context.checker, pointee, span, "memory behind a pointer")
    context.checker.record_type_use(pointee, span, "behind a pointer")
    if getattr(pointee, "is_complete", True):
        structs.check_offsets(pointee, layout)
    return types.make_pointer_type(pointee, AddressSpace.PHYSICAL, layout, writable)


def create_tuple_type(checker: CheckerContext, elements: Sequence[Type], kind: type[Tuple] = Tuple) -> Type:
    fields = [Field(f"_{index}", element) for index, element in enumerate(elements)]
    created = kind(declarations.format_instance_name(kind.__name__, elements), fields)
    interned: Type = checker.instances.setdefault((kind, *elements), created)
    return interned


def create_optional_type(context: FunctionContext, contents: Type, span: Span) -> Type:
    template = expressions.reference_symbol(context, context.checker.library.get_own_symbols("Optional")[0], span)
    assert isinstance(template, Template)
    return specialise_template(context, template, [Argument(contents, span)], span)


def resolve_opencl_matrix_type(context: FunctionContext, node: ast.AttributedType) -> Type:
    base, attribute = resolve_type(context, node.base), node.attribute
    if attribute.name != "coop_mat":
        raise create_error("unsupported", f"the type attribute `{attribute.name}` is not supported", attribute.span)
    if len(attribute.arguments) != 4:
        raise create_error("bad-attribute", "`coop_mat` takes a scope, rows, columns and a use", attribute.span)
    description = ("scope", "number of rows", "number of columns", "use")
    numbers = [
        constants.evaluate_integer(context, *pair)
        for pair in zip(attribute.arguments, (f"a matrix's {noun}" for noun in description), strict=True)
    ]
    spans = [node.base.span, *(argument.span for argument in attribute.arguments)]
    return _create_coopmat_type(context, base, numbers, node.span, spans, opencl=True)


def _create_coopmat_type(
    context: FunctionContext, element: Type, numbers: Sequence[int], span: Span, spans: list[Span], opencl: bool
) -> Type:
    if not isinstance(element, Scalar) or element is BOOL or element.underlying_type is not element:
        message = f"a matrix's component must be a numeric scalar, not {context.checker.format_type(element)}"
        raise create_error(
            "matrix-component", message, spans[0], help="use an integer or floating-point type, such as `half`"
        )
    scope, rows, columns, use = numbers
    type = types.make_coopmat_type(element, MemoryScope(scope), rows, columns, MatrixUse(use), opencl)
    context.checker.record_type_use(type, span, "", None if span[0].is_library else spans)
    return type


@cache
def _parse_template_parameters(name: str) -> tuple[list[list[str]], int]:
    """Return [name, kind, default?] for each parameter of the template `name`, and the number that are required."""
    parameters = [parameter.replace("=", ":").split(":") for parameter in TEMPLATE_PARAMETERS[name].split()]
    return parameters, sum(len(parameter) == 2 for parameter in parameters)


def specialise_template(
    context: FunctionContext, template: Template, arguments: Sequence[Argument], span: Span
) -> Type:
    if template.symbol:
        return generics.instantiate_type(context, template.symbol, arguments, span)
    if template.name == "Tuple":
        elements = [require_type(context, argument.operand, argument.span) for argument in arguments]
        for element in elements:
            require_storable(context.checker, element, span)
        check_size(type := create_tuple_type(context.checker, elements), span)
        return type
    parameters, required = _parse_template_parameters(template.name)
    if not required <= len(arguments) <= len(parameters):
        expected_count = format_count(required if len(arguments) < required else len(parameters), "generic argument")
        help_text = f"it is written `{template.name}<{', '.join(parameter[0] for parameter in parameters)}>`"
        raise create_error(
            "generic-arguments",
            f"`{template.name}` takes {expected_count}, but got {len(arguments)}",
            span,
            help=help_text,
        )
    type_arguments: list[Type] = []
    numbers: list[int] = []
    for index, (name, kind, *default) in enumerate(parameters):
        argument = arguments[index] if index < len(arguments) else None
        if kind == "T":
            type_arguments.append(
                require_type(
                    context,
                    argument.operand if argument else BUILTIN_SYMBOLS[default[0]],
                    argument.span if argument else span,
                )
            )
        elif argument:
            description = f"the {name} of `{template.name}`"
            numbers.append(
                generics.check_value_argument(
                    context, argument, get_library_type(context.checker, kind), description
                ).value
            )
        else:
            numbers.append(int(default[0]))
    return _specialise_builtin_template(
        context, template.name, type_arguments, numbers, span, [argument.span for argument in arguments]
    )


def _specialise_builtin_template(
    context: FunctionContext, name: str, type_arguments: list[Type], numbers: list[int], span: Span, spans: list[Span]
) -> Type:
    checker = context.checker
    if name in ("TensorLayout", "TensorView"):
        axes = tuple(axis for axis in numbers[2:] if axis != _UNUSED_AXIS)
        is_layout = name == "TensorLayout"
        tensor = (
            types.make_tensor_layout_type(numbers[0], ClampMode(numbers[1]))
            if is_layout
            else types.make_tensor_view_type(numbers[0], bool(numbers[1]), axes)
        )
        checker.record_type_use(tensor, span, "", spans)
        return tensor
    element = type_arguments[0]
    if name == "CoopMat":
        return _create_coopmat_type(context, element, numbers, span, spans, opencl=False)
    if name == "Array":
        return create_array_type(context, element, numbers[0], span)
    if name in ("vector", "matrix"):
        if not isinstance(element, Scalar) or not all(1 <= extent <= 4 for extent in numbers):
            raise create_error("bad-type", f"`{name}` takes a scalar type and sizes from 1 to 4", span)
        return (
            types.make_matrix_type(element, *numbers) if name == "matrix" else types.make_vector_type(element, *numbers)
        )
    layout = type_arguments[-1] if len(type_arguments) > 1 else BUILTIN_SYMBOLS["DefaultDataLayout"]
    if not isinstance(layout, DataLayout):
        raise create_error("generic-arguments", "expected a data layout, such as `ScalarDataLayout`", spans[-1])
    is_default = layout.rule == "default"
    if name == "Ptr":
        if numbers[1] == _SHARED_SPACE:
            return types.make_pointer_type(element, AddressSpace.SHARED, None, not numbers[0])
        return create_pointer_type(
            context, element, span, types.SCALAR_LAYOUT if is_default else layout, not numbers[0]
        )
    if is_default and checker.default_layout:
        layout, is_default = checker.default_layout, False
    require_storable(checker, element, spans[0])
    if isinstance(element, DeclaredStruct) and element.name.startswith("__"):  # the anonymous struct of a `cbuffer`
        for field in element.fields:
            checker.record_type_use(field.type, field.span, "in a buffer")
    else:
        checker.record_type_use(element, spans[0], "in a buffer")
    if name.endswith("StructuredBuffer"):
        reject_handles(checker, element, spans[0], "a buffer")
        structs.check_offsets(element, layout := types.STD430 if is_default else layout)
        return types.make_buffer_type(element, "structured", layout, name[0] == "R")
    return types.make_buffer_type(
        element,
        "constant" if name == "ConstantBuffer" else "block",
        DEFAULT_UNIFORM_LAYOUT if is_default else layout,
        False,
    )


# std140 in a uniform buffer, but std430 as push constants.
DEFAULT_UNIFORM_LAYOUT = DataLayout("DefaultDataLayout", "std140")


def get_template_arguments(checker: CheckerContext, type: Type, template: Template) -> Sequence[GenericArgument] | None:
    """Return the arguments that specialise `template` to `type`, or to a type that `type` converts to."""
    if template.symbol:
        return type.arguments if isinstance(type, DeclaredType) and type.template is template else None

    def create_enum_constant(name: str, value: int) -> Const:
        return make_constant(get_library_type(checker, name), value)

    match template.name, type:
        case "vector", types.Vector():
            return type.element, make_constant(I32, type.length)
        case "matrix", types.Matrix():
            return type.element, make_constant(I32, type.rows), make_constant(I32, type.columns)
        case "Array", Array(length=int(length)):
            return type.element, make_constant(I32, length)
        case "CoopMat", CoopMat():
            shape = make_constant(I32, type.rows), make_constant(I32, type.columns)
            return (
                type.element,
                create_enum_constant("MemoryScope", type.scope),
                *shape,
                create_enum_constant("CoopMatMatrixUse", type.use),
            )
        case "TensorLayout", types.TensorLayout():
            return make_constant(I32, type.rank), create_enum_constant("CoopMatClampMode", type.clamp)
        case "TensorView", types.TensorView():
            axes = [*type.permutation, *[_UNUSED_AXIS] * 5][:5]
            return (
                make_constant(I32, type.rank),
                make_constant(BOOL, type.has_dimensions),
                *(make_number(U32, axis) for axis in axes),
            )
        case "Ptr", Pointer():
            return (
                type.pointee,
                create_enum_constant("Access", int(not type.is_writable)),
                create_enum_constant("AddressSpace", int(type.space is AddressSpace.SHARED)),
            )
        case "Tuple", Tuple():
            return type.get_component_types()
        case "StructuredBuffer" | "RWStructuredBuffer", Buffer(kind="structured"):
            return (type.element, type.layout) if type.is_writable or template.name[0] == "S" else None
        case "ConstantBuffer" | "ParameterBlock", Buffer(is_uniform=True):
            return type.element, type.layout
    return None
