"""Selects the entry point, and wraps it in a function without parameters."""

from coopdsl.diagnostics import CompileAbort, create_error, create_file_span, create_unknown_name_error
from coopdsl.diagnostics.source import Source, get_span_text, join_spans
from coopdsl.frontend.semantics import (
    attributes,
    calls,
    coercion,
    constants,
    declarations,
    expressions,
    functions,
    overloads,
)
from coopdsl.frontend.semantics.context import CheckerContext, FunctionContext
from coopdsl.frontend.semantics.operands import Argument, DeclaredStruct, OverloadSet
from coopdsl.frontend.semantics.scopes import Symbol
from coopdsl.frontend.syntax import ast
from coopdsl.ir import Block, Function, Global, Module, Value, make_uint, ops, types
from coopdsl.ir.attributes import Builtin
from coopdsl.ir.enums import GlobalKind
from coopdsl.ir.types import U32, VOID, Scalar, Struct, Type, Vector
lazy from coopdsl.frontend.semantics.resources import Binder

_SIZE_ATTRIBUTES = ("numthreads", "NumThreads", "reqd_work_group_size")
_ENTRY_POINT_MODIFIERS = ("shader", "Shader", "kernel", "__kernel", *_SIZE_ATTRIBUTES)
_SEMANTICS = {
    "SV_DispatchThreadID": (Builtin.GLOBAL_INVOCATION_ID, 3),
    "SV_GroupID": (Builtin.WORKGROUP_ID, 3),
    "SV_GroupThreadID": (Builtin.LOCAL_INVOCATION_ID, 3),
    "SV_GroupIndex": (Builtin.LOCAL_INVOCATION_INDEX, 1),
    "SV_WaveLaneIndex": (Builtin.SUBGROUP_LOCAL_INVOCATION_ID, 1),
    "SV_WaveLaneCount": (Builtin.SUBGROUP_SIZE, 1),
}
_BUILTINS_BY_MODIFIER = {f":{name.lower()}": builtin for name, builtin in _SEMANTICS.items()}
_MAX_WORKGROUP_SIZE = 1 << 16


def _list_free_functions(checker: CheckerContext, source: Source) -> list[Symbol]:
    """Return the defined non-member functions, those of `source` first."""
    defined = [s for s in checker.declared if isinstance(s.node, ast.Function) and s.node.body and not s.scope.owner]
    return sorted(defined, key=lambda symbol: symbol.scope.get_module_scope() is not checker.modules[source])


def _filter_entry_points(functions: list[Symbol]) -> list[Symbol]:
    return [s for s in functions if s.node and attributes.find_attribute(s.node, *_ENTRY_POINT_MODIFIERS)]


def list_entry_points(checker: CheckerContext, source: Source) -> list[Symbol]:
    """Return the functions with an entry point attribute. Imported ones count only if `source` has none."""
    entry_points = _filter_entry_points(_list_free_functions(checker, source))
    return [
        symbol for symbol in entry_points if symbol.scope.get_module_scope() is checker.modules[source]
    ] or entry_points


def find_entry_point(checker: CheckerContext, source: Source, name: str | None, required: bool) -> Symbol | None:
    defined = _list_free_functions(checker, source)
    entry_points = list_entry_points(checker, source) if name is None else _filter_entry_points(defined)
    if name is None and len(entry_points) == 1:
        return entry_points[0]
    if matches := [symbol for symbol in (*entry_points, *defined) if symbol.name == (name or "main")]:
        return matches[0]
    if not required and name is None:
        return None
    entry_names = ", ".join(f"`{symbol.name}`" for symbol in entry_points)
    if name:
        message, help_text = f"there is no entry point `{name}`", f"the file has {entry_names}" if entry_points else ""
    elif entry_points:
        message, help_text = f"there are several entry points: {entry_names}", "choose one with `--entry NAME`"
    else:
        message = "there is no entry point" if source.text.strip() else "the file is empty"
        help_text = "write a function such as `[numthreads(32, 1, 1)] void main() { }`"
    raise create_error("entry-point", message, create_file_span(source.name), help=help_text)


def list_uniform_parameters(checker: CheckerContext, symbol: Symbol) -> list[Symbol]:
    """Return the parameters of the entry point `symbol` that are not system values."""
    node = symbol.node
    assert isinstance(node, ast.Function)
    _check_stage(node)
    overload = functions.resolve_plain_signature(checker, symbol)
    if overload.result is not VOID:
        raise create_error("entry-point", "an entry point returns `void`", (node.result or node).span)
    uniforms = []
    for parameter, type in zip(node.parameters, overload.parameter_types, strict=True):
        if overloads.is_output(parameter):
            raise create_error(
                "entry-point", "a kernel has no `out` parameters; write results to a buffer", parameter.span
            )
        if not _get_semantic(parameter) and not _has_semantics(type):
            uniforms.append(Symbol(parameter.name, parameter.span, symbol.scope, parameter))
    return uniforms


def build_module(checker: CheckerContext, symbol: Symbol, uniform_symbols: list[Symbol], binder: Binder) -> Module:
    node = symbol.node
    assert isinstance(node, ast.Function)
    module = Module(Function(node.name, [], VOID, node.span))
    context = FunctionContext(checker, symbol.scope, module.entry)
    overload = functions.resolve_plain_signature(checker, symbol)
    uniforms = {uniform.node: uniform for uniform in uniform_symbols}
    global_count = len(checker.globals)
    binder.bind_parameters(uniform_symbols, loose_as_push=True)
    for variable in checker.globals[global_count:]:
        variable.is_entry_parameter = True
    arguments = []
    for parameter, type in zip(node.parameters, overload.parameter_types, strict=True):
        if parameter in uniforms:
            arguments.append(
                Argument(expressions.reference_symbol(context, uniforms[parameter], parameter.span), parameter.span)
            )
        else:
            arguments.append(Argument(load_system_value(context, parameter, type), parameter.span))
    _read_size_attributes(context, node, module)
    calls.call_overloads(context, OverloadSet([symbol]), arguments, node.span)
    with context.insertion_point(prologue := Block()):
        for initialiser in checker.initialisers:
            context.emit_call(initialiser)
    module.entry.body[:0] = prologue
    module.globals = checker.globals
    return module


def _check_stage(node: ast.Function) -> None:
    stage_attribute = attributes.find_attribute(node, "shader", "Shader")
    for stage in stage_attribute.arguments if stage_attribute else ():
        if not isinstance(stage, ast.String) or stage.value != "compute":
            raise create_error("unsupported", "only compute shaders are supported", stage.span)
    if node.generics:
        help_text = "call it from an entry point that is not generic"
        raise create_error("entry-point", "an entry point cannot be generic", node.span, help=help_text)


def _get_semantic(node: ast.Declaration) -> ast.Attribute | None:
    return next((item for name, item in node.modifiers.items() if name[0] == ":" and name != ":register"), None)


def is_system_value(node: ast.Variable) -> bool:
    """Whether the global `node` is an input of the invocation, as in `in uint index : SV_GroupIndex;`."""
    return "in" in node.modifiers


def _list_field_declarations(type: Type) -> list[ast.Variable]:
    members = type.node.members if isinstance(type, DeclaredStruct) else []
    return [node for node in members if isinstance(node, ast.Variable) and declarations.is_field(node)]


def _has_semantics(type: Type) -> bool:
    return any(map(_get_semantic, _list_field_declarations(type)))


def load_system_value(context: FunctionContext, node: ast.Variable, type: Type) -> Value:
    if isinstance(type, Struct) and _has_semantics(type):
        return context.emit_construct(
            type,
            [
                load_system_value(context, *pair)
                for pair in zip(_list_field_declarations(type), type.get_component_types(), strict=True)
            ],
        )
    semantic = _get_semantic(node)
    if semantic is None or semantic.name not in _BUILTINS_BY_MODIFIER:
        span = (semantic or node).span
        raise create_unknown_name_error(
            "entry-point",
            f"`{get_span_text(span)}` is not a compute shader's system value",
            span,
            get_span_text(span),
            _SEMANTICS,
        )
    builtin, length = _BUILTINS_BY_MODIFIER[semantic.name]
    context.checker.record_type_use(type, node.span, "supplied by the host")
    if isinstance(type, types.CoopMat):
        raise CompileAbort
    if not isinstance(type, (Scalar, Vector)) or types.count_scalars(type) > length:
        raise coercion.create_mismatch_error(context.checker, type, types.make_vector_type(U32, length), node.span)
    context.span = join_spans(node.span, semantic.span)
    return coercion.cast_operand(
        context,
        context.emit_op(ops.BUILTIN, types.make_vector_type(U32, length), [], builtin),
        type,
        context.span,
        context.span,
    )


def _read_size_attributes(context: FunctionContext, node: ast.Function, module: Module) -> None:
    size = attributes.find_attribute(node, *_SIZE_ATTRIBUTES)
    if size and not 1 <= len(size.arguments) <= 3:
        raise create_error("bad-attribute", f"`{size.name}` takes one to three sizes", size.span)
    for argument in size.arguments if size else ():
        operand = expressions.check_expression(context, argument)
        if (
            isinstance(operand, Global)
            and operand.kind is GlobalKind.SPECIALIZATION
            and operand.type in (types.I32, U32)
        ):
            module.local_size.append(operand)
            continue
        extent = constants.evaluate_integer(context, argument, "a workgroup's size")
        if not 1 <= extent <= _MAX_WORKGROUP_SIZE:
            raise create_error(
                "bad-attribute",
                f"a workgroup dimension must be from 1 to {_MAX_WORKGROUP_SIZE:,}; got {extent}",
                argument.span,
            )
        module.local_size.append(make_uint(extent))
    module.declares_size = size is not None
    module.local_size += [make_uint(1)] * (3 - len(module.local_size))
    subgroup_size_attribute = attributes.find_attribute(node, "WaveSize", "intel_reqd_sub_group_size")
    if subgroup_size_attribute:
        module.subgroup_size = (
            constants.evaluate_integer(context, subgroup_size_attribute.arguments[0], "a subgroup's size")
            if subgroup_size_attribute.arguments
            else 0
        )
        if module.subgroup_size not in [1 << power for power in range(8)]:
            raise create_error(
                "bad-attribute", "the subgroup size must be a power of two, at most 128", subgroup_size_attribute.span
            )
