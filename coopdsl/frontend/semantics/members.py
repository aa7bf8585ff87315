"""Looks up the members and interfaces of a type, including extensions and the defaults of interfaces."""

from collections.abc import Iterable, Sequence

from coopdsl.diagnostics import CompileAbort, create_error
from coopdsl.diagnostics.source import NO_SPAN
from coopdsl.frontend.semantics import coercion, generics, library, overloads, structs, typenames
from coopdsl.frontend.semantics.builtin_types import CALLABLE_INTERFACE
from coopdsl.frontend.semantics.context import CheckerContext, FunctionContext
from coopdsl.frontend.semantics.operands import DeclaredInterface, DeclaredType, ExistentialType, Interface, Mismatch
from coopdsl.frontend.semantics.scopes import Scope, Symbol
from coopdsl.frontend.syntax import ast
from coopdsl.ir.types import Buffer, CoopMat, Scalar, Struct, Type, make_buffer_type, make_coopmat_type


class TypeScope(Scope):
    """The scope of a struct, an extension or an interface, in which every member of `owner` is visible."""

    owner: Type

    def __init__(self, checker: CheckerContext, owner: Type, parent: Scope) -> None:
        super().__init__(parent)
        self.checker = checker
        self.owner = owner
        self.bind_name("This", NO_SPAN, owner)

    def find_symbols(self, name: str) -> Sequence[Symbol]:
        if name == "This":
            return self.get_own_symbols(name)
        symbols = (find_members(self.checker, type, name) for type in structs.list_inheritance_chain(self.owner))
        return next(filter(None, symbols), None) or super().find_symbols(name)


def find_members(checker: CheckerContext, type: Type, name: str) -> Sequence[Symbol]:
    own_symbols = type.scope.get_own_symbols(name) if isinstance(type, DeclaredType) else ()
    if own_symbols and not isinstance(own_symbols[0].node, (ast.Function, ast.Property)):
        return own_symbols
    if (type, name) not in checker.members:
        checker.members[type, name] = []  # prevents infinite recursion during the lookup
        checker.members[type, name] = _find_extension_members(checker, type, name)
    extension_symbols = checker.members[type, name]
    return [*own_symbols, *extension_symbols] if own_symbols else extension_symbols


def _find_extension_members(checker: CheckerContext, type: Type, name: str) -> list[Symbol]:
    symbols = []
    built_in = [(node, checker.library) for node in library.find_extensions(name)]
    declared = sorted(_find_extensions(checker, name, type), key=lambda extension: len(extension[0].generics))
    for node, scope in [*declared, *built_in]:  # the most specific first
        named_members = find_declarations(node, name)
        if named_members and (extension_scope := get_extension_scope(checker, node, scope, type)):
            symbols += [Symbol(name, member.span, extension_scope, member) for member in named_members]
    for interface in get_interfaces(checker, type) if name in checker.interface_members else ():
        if isinstance(interface, DeclaredInterface) and interface.scope.parent:
            for member in find_declarations(interface.node, name):
                if getattr(member, "body", None) or getattr(member, "value", None):
                    symbols.append(
                        Symbol(name, member.span, get_type_scope(checker, type, interface.scope.parent), member)
                    )
    return symbols


def find_declarations(node: ast.Record, name: str) -> list[ast.Declaration]:
    return [member for member in node.members if isinstance(member, ast.Declaration) and member.name == name]


def get_type_scope(checker: CheckerContext, type: Type, parent: Scope) -> Scope:
    return checker.type_scopes.get((type, parent)) or checker.type_scopes.setdefault(
        (type, parent), TypeScope(checker, type, parent)
    )


def get_extension_scope(checker: CheckerContext, node: ast.Record, scope: Scope, type: Type) -> Scope | None:
    """Return the scope of the extension `node` applied to `type`, or None if it does not apply."""
    assert node.target
    if not node.generics:  # the target does not depend on `type`
        if node not in checker.extension_targets:
            checker.extension_targets[node] = None
            checker.extension_targets[node] = typenames.resolve_type(FunctionContext(checker, scope), node.target)
        target = checker.extension_targets[node]
        if not isinstance(target, Interface):
            return get_type_scope(checker, type, scope) if target and _is_extension_applicable(target, type) else None
    if node.bases:
        get_interfaces(checker, type)  # must run first, since it evaluates this extension itself
    key = (node, type) if not node.span[0].is_library else (node.span, type)
    if key not in checker.query_cache:
        checker.query_cache[key] = None
        deduction = generics.Deduction(checker, node, scope)
        deduction.unify_pattern(node.target, type, True)
        try:
            bound, _ = deduction.bind_parameters(FunctionContext(checker, scope))
        except Mismatch:
            return None
        target = typenames.resolve_type(FunctionContext(checker, bound), node.target)
        applies = (
            is_conforming(checker, type, target)
            if isinstance(target, Interface)
            else _is_extension_applicable(target, type)
        )
        checker.query_cache[key] = get_type_scope(checker, type, bound) if applies else None
    extension_scope: Scope | None = checker.query_cache[key]
    return extension_scope


def _find_extensions(checker: CheckerContext, member: str, type: Type) -> list[tuple[ast.Record, Scope]]:
    """Return the user's extensions that declare `member`. Skip those of other structs, which may be incomplete."""
    extensions = checker.extensions_by_member.get(member)
    if not extensions:
        return []
    key = ("extensions", member, len(extensions))
    if key not in checker.query_cache:
        by_struct: dict[ast.Record | None, list[tuple[ast.Record, Scope]]] = {}
        checker.query_cache[key] = by_struct
        for extension in extensions:
            by_struct.setdefault(_find_extended_struct(*extension), []).append(extension)
    struct_extensions = checker.query_cache[key].get(type.node, ()) if isinstance(type, DeclaredType) else ()
    return [*struct_extensions, *checker.query_cache[key].get(None, ())]


def _find_extended_struct(extension: ast.Record, scope: Scope) -> ast.Record | None:
    head = extension.target.base if isinstance(extension.target, ast.Specialise) else extension.target
    if not isinstance(head, ast.Name) or any(head.name == parameter.name for parameter in extension.generics):
        return None
    node = next((symbol.node for symbol in scope.look_up_name(head.name)), None)
    return node if isinstance(node, ast.Record) and node.keyword == "struct" else None


def _is_extension_applicable(target: Type, type: Type) -> bool:
    """Extensions of a read-only buffer also apply to the writable one, and those of `CoopMat` to `coop_mat`."""
    if target is type:
        return True
    if isinstance(type, CoopMat):
        return make_coopmat_type(type.element, type.scope, type.rows, type.columns, type.use) is target
    return isinstance(type, Buffer) and make_buffer_type(type.element, type.kind, type.layout, False) is target


def get_interfaces(checker: CheckerContext, type: Type) -> list[Type]:
    """Return the interfaces that `type` is declared to conform to, directly or transitively."""
    key = ("interfaces", type, len(checker.extensions))
    if key not in checker.query_cache:
        collected: list[Type] = []
        checker.query_cache[key] = collected
        if isinstance(type, ExistentialType):
            collected += [type.interface, *get_interfaces(checker, type.interface)]
        if isinstance(type, DeclaredType) and type.scope.parent:
            _add_bases(checker, type, type.node, type.scope.parent, collected)
        pending = _find_extensions(checker, "", type)
        while pending:  # a conformance that one extension adds may satisfy the constraints of another
            known_count, inapplicable = len(collected), []
            for node, scope in pending:
                if extension_scope := get_extension_scope(checker, node, scope, type):
                    _add_bases(checker, type, node, extension_scope, collected)
                else:
                    inapplicable.append((node, scope))
            pending = inapplicable if len(collected) > known_count else []
            for node, _ in pending:
                checker.query_cache.pop((node, type), None)
    interfaces: list[Type] = checker.query_cache[key]
    return interfaces


def _add_bases(checker: CheckerContext, type: Type, node: ast.Record, scope: Scope, interfaces: list[Type]) -> None:
    for base in node.bases:
        interface = typenames.resolve_type(FunctionContext(checker, scope), base)
        inherited = interface is getattr(type, "base", None)
        if not isinstance(interface, Interface) and not inherited:
            message = f"`{interface}` is not an interface; only a struct's first base may be another struct"
            raise create_error("wrong-kind", message, base.span)
        implied = [*[interface] * (not inherited), *get_interfaces(checker, interface)]
        interfaces += [other for other in implied if other not in interfaces]


_IMPLIED_INTERFACES = {"IFloat": "IArithmetic", "IInteger": "IArithmetic", "IArithmetic": "IComparable"}


def count_implied_interfaces(checker: CheckerContext, bounds: set[Type]) -> int:
    """Count `bounds` and their bases. A `__Builtin...Type` refines the arithmetic interface of its scalars."""
    interfaces = bounds.union(*(get_interfaces(checker, bound) for bound in bounds))
    built_in = [interface.name for interface in interfaces if not isinstance(interface, DeclaredType)]
    for name in built_in:
        if name.startswith("__Builtin"):
            built_in.append(
                "IFloat" if "Float" in name or "Real" in name else "IInteger" if "Int" in name else "IArithmetic"
            )
        elif name in _IMPLIED_INTERFACES:
            built_in.append(_IMPLIED_INTERFACES[name])
    return len(set(built_in)) + sum(isinstance(interface, DeclaredType) for interface in interfaces)


def is_conforming(checker: CheckerContext, type: Type, bound: Type) -> bool:
    if (isinstance(bound, Interface) and bound.predicate(type)) or bound in structs.list_inheritance_chain(type):
        return True
    if bound is CALLABLE_INTERFACE and find_members(checker, type, "operator()"):
        return True
    declared = get_interfaces(checker, type)
    implied = [_IMPLIED_INTERFACES.get(interface.name, "") for interface in declared]
    return bound in declared or bound.name in (*implied, *map(_IMPLIED_INTERFACES.get, implied))


def list_member_names(checker: CheckerContext, type: Type) -> Iterable[str]:
    """Return the member names of `type`, for suggestions and completion."""
    candidates = library.list_member_names()
    for node in [node for node, _ in checker.extensions] + [
        i.node for i in get_interfaces(checker, type) if isinstance(i, DeclaredType)
    ]:
        candidates += [member.name for member in node.members if isinstance(member, ast.Declaration)]
    names = [name for name in candidates if find_members(checker, type, name)]
    names += [
        name
        for owner in structs.list_inheritance_chain(type)
        if isinstance(owner, DeclaredType)
        for name in owner.scope.names
    ]
    names += [field.name for field in type.fields if field.name != "_base"] if isinstance(type, Struct) else []
    return [*names, *(type.cases if isinstance(type, Scalar) else ())]


def check_conformance(checker: CheckerContext, type: Type, node: ast.Record) -> None:
    """Check that `type` implements every requirement of the interfaces that it declares."""
    for interface in get_interfaces(checker, type):
        if not isinstance(interface, DeclaredInterface) or not interface.scope.parent:
            continue
        scope = get_type_scope(checker, type, interface.scope.parent)
        for required in interface.node.members:
            if isinstance(required, ast.Declaration) and not _is_requirement_satisfied(checker, type, required, scope):
                message = f"`{type}` lacks a member `{required.name}` as the interface `{interface}` declares it"
                labels = [(required.span, "required here")]
                labels += [
                    (other.span, "this does not match") for other in find_members(checker, type, required.name)[:1]
                ]
                checker.report_error(create_error("unmet-constraint", message, node.span, labels=labels))
                raise CompileAbort


def _is_requirement_satisfied(checker: CheckerContext, type: Type, required: ast.Declaration, scope: Scope) -> bool:
    candidates = [
        symbol
        for owner in structs.list_inheritance_chain(type)
        for symbol in find_members(checker, owner, required.name)
    ]
    if not isinstance(required, ast.Function):
        return bool(candidates)
    if required.name == "__init" and not candidates:
        return True  # the implicit constructor

    functions = [(symbol.node, symbol.scope) for symbol in candidates if isinstance(symbol.node, ast.Function)]
    return any(_can_implement(checker, *function, required, scope) for function in functions)


def _can_implement(
    checker: CheckerContext,
    implementation: ast.Function,
    implementation_scope: Scope,
    required: ast.Function,
    scope: Scope,
) -> bool:
    """Whether `implementation` accepts every call that `required` does, given defaults and implicit conversions."""
    argument_count = len(required.parameters)
    if (
        not overloads.count_required_arguments(implementation.parameters)
        <= argument_count
        <= len(implementation.parameters)
    ):
        return False
    if implementation.generics or required.generics:
        return True

    def is_convertible(
        source: ast.Expression | None, source_scope: Scope, target: ast.Expression | None, target_scope: Scope
    ) -> bool:
        if source is None or target is None:
            return True
        pair = (
            typenames.resolve_type(FunctionContext(checker, source_scope), source),
            typenames.resolve_type(FunctionContext(checker, target_scope), target),
        )
        return coercion.compute_conversion_cost(checker, *pair) is not None

    pairs = zip(required.parameters, implementation.parameters, strict=False)
    accepts = all(is_convertible(a.type, scope, b.type, implementation_scope) for a, b in pairs)
    return accepts and is_convertible(implementation.result, implementation_scope, required.result, scope)
