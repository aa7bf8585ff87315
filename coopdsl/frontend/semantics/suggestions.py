"""Diagnostics for unknown names and members, with suggested corrections."""

from coopdsl.diagnostics import CompileAbort, create_error, create_unknown_name_error, format_suggestion
from coopdsl.diagnostics.source import Span, get_span_text
from coopdsl.frontend.semantics import members, typenames
from coopdsl.frontend.semantics.context import CheckerContext, FunctionContext
from coopdsl.frontend.semantics.operands import DeclaredInterface, DeclaredType, Namespace
from coopdsl.frontend.syntax import ast
from coopdsl.frontend.syntax.brackets import RESERVED_WORDS
from coopdsl.ir.types import Array, Buffer, CoopMat, Struct, Type

# Names from GLSL, CUDA and C++, and their Slang equivalents.
_FOREIGN_NAMES = {
    **{f"{prefix}vec{n}": f"{name}{n}" for n in "234" for prefix, name in (
        ("", "float"), ("i", "int"), ("u", "uint"), ("b", "bool"), ("d", "double"), ("f16", "half"))},
    **{f"mat{n}": f"float{n}x{n}" for n in "234"},
    **{f"{name}f": name for name in ("exp", "log", "sqrt", "rsqrt", "tanh", "pow", "floor", "fma")},
    **dict.fromkeys(("__half", "f16", "fp16"), "half"),
    **dict.fromkeys(("bfloat16", "bfloat16_t", "bf16"), "BFloat16"),
    "auto": "var", "mix": "lerp", "fract": "frac", "inversesqrt": "rsqrt", "fmaxf": "max", "fminf": "min",
    "fabsf": "abs", "floatBitsToUint": "asuint", "uintBitsToFloat": "asfloat", "atomicAdd": "InterlockedAdd",
    "__syncthreads": "GroupMemoryBarrierWithGroupSync", "subgroupAdd": "WaveActiveSum", "subgroupMax": "WaveActiveMax",
    "gl_SubgroupInvocationID": "WaveGetLaneIndex()", "gl_SubgroupSize": "WaveGetLaneCount()", "coopmat": "CoopMat",
    "INFINITY": "1.#INF", "FLT_MAX": "float.maxValue",
}  # fmt: skip
_SYSTEM_VALUES = {
    "gl_GlobalInvocationID": "SV_DispatchThreadID",
    **dict.fromkeys(("gl_LocalInvocationID", "threadIdx"), "SV_GroupThreadID"),
    **dict.fromkeys(("gl_WorkGroupID", "blockIdx"), "SV_GroupID"),
    "gl_LocalInvocationIndex": "SV_GroupIndex",
}
_UNSUPPORTED_PREFIXES = (
    "Texture", "Sampler", "Raytracing", "RayQuery", "Differential", "fwd_diff", "bwd_diff", "ddx", "ddy", "CoopVec",
    "AppendStructuredBuffer", "ConsumeStructuredBuffer", "RasterizerOrdered", "DescriptorHandle",
)  # fmt: skip
_UNSUPPORTED_NAMES = (
    "abort", "getRealtimeClock", "getRealtimeClockLow", "getStringHash", "msad4",
    "InterlockedCompareExchangeFloatBitwise", "InterlockedCompareStoreFloatBitwise",
)  # fmt: skip
_LIBRARY_ENUMS = ("MemoryScope", "CoopMatMatrixUse", "CoopMatMatrixLayout", "CoopMatClampMode")
_SIZE_MEMBER_NAMES = ("length", "size", "count", "len")


def diagnose_unknown_name(context: FunctionContext, name: str, span: Span) -> CompileAbort:
    """Each name is reported once in a function."""
    if name in context.unknown_names:
        return CompileAbort()
    context.unknown_names.add(name)
    if name.removeprefix("RW").startswith(_UNSUPPORTED_PREFIXES) or name in ("Buffer", "RWBuffer"):
        return create_error(
            "unsupported", f"`{name}` is not supported: coopc compiles compute kernels that work on buffers", span
        )
    if name in _UNSUPPORTED_NAMES:
        return create_error("unsupported", f"`{name}` is not supported", span)
    message = f"cannot find `{name}` in this scope"
    labels, help_text = [], ""
    block_statements = (node for scope in context.scope.iterate_enclosing_scopes() for node in scope.statements)
    if name in context.declaration_spans:
        labels, help_text = (
            [(context.declaration_spans[name], "its scope has ended")],
            "declare it in a block that encloses this use",
        )
    elif node := next(
        (node for node in block_statements if isinstance(node, ast.Declaration) and node.name == name), None
    ):
        labels, help_text = [(node.span, "declared later")], "declare it before its first use"
    elif name in _FOREIGN_NAMES:
        help_text = f"in Slang, write `{_FOREIGN_NAMES[name]}`"
    elif name in _SYSTEM_VALUES:
        help_text = f"give the entry point a parameter marked `: {_SYSTEM_VALUES[name]}`"
    elif name in ("static_cast", "reinterpret_cast"):
        help_text = "convert with `T(x)`, or reinterpret the bits with `bit_cast<T>(x)`"
    elif name == "this":
        help_text = "only a method that is not static has `this`"
    elif qualified := _find_qualified_name(context, name):
        fix = qualified if get_span_text(span) == name else None
        return create_error(
            "unknown-name", message, span, label="not found", help=format_suggestion(qualified), fix=fix
        )
    if help_text:
        return create_error("unknown-name", message, span, label="not found", labels=labels, help=help_text)
    return create_unknown_name_error(
        "unknown-name", message, span, name, context.scope.list_visible_names() | RESERVED_WORDS, "not found"
    )


def _find_qualified_name(context: FunctionContext, name: str) -> str | None:
    """Return `name` qualified by the enum, namespace or uniform block that declares it, if any."""
    namespaces = [
        symbol
        for symbols in context.scope.get_module_scope().names.values()
        for symbol in symbols
        if isinstance(symbol.entity, Namespace)
    ]
    enums = [context.checker.library.get_own_symbols(enum)[0] for enum in _LIBRARY_ENUMS]
    for symbol in (*context.checker.declared, *namespaces, *enums):
        qualifier = symbol.name
        if isinstance(symbol.node, ast.Enumeration) and any(case.name == name for case in symbol.node.cases):
            return f"{qualifier}.{name}"
        if isinstance(symbol.entity, Namespace) and any(scope.get_own_symbols(name) for scope in symbol.entity.scopes):
            return f"{qualifier}.{name}"
        if symbol in context.checker.parameters and symbol.entity and isinstance(symbol.node, ast.Variable):
            type = typenames.resolve_storable_type(FunctionContext(context.checker, symbol.scope), symbol.node)
            type = type.element if isinstance(type, Buffer) and type.is_uniform else type
            if isinstance(type, Struct) and any(field.name == name for field in type.fields):
                return f"{qualifier}.{name}"
    return None


def diagnose_unknown_member(checker: CheckerContext, type: Type, name: str, span: Span) -> CompileAbort:
    interface_members = [
        i.node.members for i in members.get_interfaces(checker, type) if isinstance(i, DeclaredInterface)
    ]
    if isinstance(type, DeclaredType) and any(
        getattr(node, "name", "") == name for nodes in interface_members for node in nodes
    ):
        members.check_conformance(checker, type, type.node)  # the missing requirement is the root cause
    message = f"{checker.format_type(type)} has no member `{name}`"
    if name.lower() in _SIZE_MEMBER_NAMES and isinstance(type, (Buffer, Array, CoopMat)):
        method = {Buffer: "GetDimensions", Array: "getCount", CoopMat: "GetLength"}[type.__class__]
        return create_error("unknown-member", message, span, help=f"call `{method}`")
    names = list(dict.fromkeys(members.list_member_names(checker, type)))
    error = create_unknown_name_error("unknown-member", message, span, name, names)
    public_names = [other for other in names if other != "This" and other[0] != "_"]
    if error.diagnostic and not error.diagnostic.help and 0 < len(public_names) <= 8:
        error.diagnostic.notes.append("it has " + ", ".join(f"`{other}`" for other in public_names))
    return error
