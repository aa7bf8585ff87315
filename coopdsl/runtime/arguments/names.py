"""The names under which the host supplies a module's arguments."""

from collections.abc import Collection, Iterable

from coopdsl.diagnostics import find_closest_name
from coopdsl.diagnostics.source import Span
from coopdsl.ir import Global, Module, get_pointer_type
from coopdsl.ir.enums import GlobalKind
from coopdsl.ir.layout import has_storage
from coopdsl.ir.types import Buffer, DataLayout, Struct, Type


def get_uniform_block_type(variable: Global) -> tuple[Type, DataLayout] | None:
    """Return the type and layout of a push constant block or a constant buffer, or None for any other global."""
    if variable.kind is GlobalKind.PUSH:
        pointer_type = get_pointer_type(variable)
        assert pointer_type.layout
        return pointer_type.pointee, pointer_type.layout
    type = variable.type
    return (type.element, type.layout) if isinstance(type, Buffer) and type.is_uniform else None


def collect_parameters(module: Module) -> dict[str, tuple[Type, Span]]:
    """Return the type and span of each parameter, by name. A buffer inside a struct has a dotted name."""
    parameters: dict[str, tuple[Type, Span]] = {}
    for variable in module.globals:
        contents = get_uniform_block_type(variable)
        if contents and variable.is_implicit and isinstance(contents[0], Struct):
            parameters |= {field.name: (field.type, field.span) for field in contents[0].fields}
        elif variable.kind in (GlobalKind.BUFFER, GlobalKind.PUSH, GlobalKind.SPECIALIZATION):
            parameters[variable.name] = contents[0] if contents else variable.type, variable.span
    return parameters


def collect_parameters_and_fields(module: Module) -> dict[str, Type]:
    """Each struct is followed by its fields, under dotted names."""
    parameters: dict[str, Type] = {}

    def add_with_fields(name: str, type: Type) -> None:
        parameters[name] = type
        for field in type.fields if isinstance(type, Struct) else ():
            if has_storage(field.type):
                add_with_fields(f"{name}.{field.name}", field.type)

    for name, (type, _) in collect_parameters(module).items():
        add_with_fields(name, type)
    return parameters


def resolve_qualified_name(name: str, parameters: dict[str, Type], origin: str = "") -> str:
    """Expand an unambiguous field name to its dotted name, or raise LookupError with a message for the user."""
    if name in parameters or any(qualified_name.startswith(f"{name}.") for qualified_name in parameters):
        return name
    matches = [qualified_name for qualified_name in parameters if qualified_name.endswith(f".{name}")]
    if len(matches) > 1:
        raise LookupError(f"`{name}` could be {quote_names(matches, ' or ')}; write it in full")
    if not matches:
        leaves = [qualified_name for qualified_name, type in parameters.items() if not isinstance(type, Struct)]
        candidates = [*parameters, *(qualified_name.rpartition(".")[2] for qualified_name in leaves)]
        raise LookupError(
            f"the kernel has no argument `{name}`{origin}; {format_suggestions(name, candidates, leaves)}"
        )
    return matches[0]


def format_suggestions(name: str, candidates: Iterable[str], accepted_names: Collection[str]) -> str:
    suggestion = find_closest_name(name, candidates)
    return (
        f"did you mean `{suggestion}`? It" if suggestion else "it"
    ) + f" takes {quote_names(accepted_names) or 'none'}"


def quote_names(names: Iterable[str], separator: str = ", ") -> str:
    return separator.join(f"`{name}`" for name in names)
