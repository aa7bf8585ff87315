"""Deduces generic arguments, checks their constraints, and instantiates generic types."""

from collections.abc import Sequence

from coopdsl.diagnostics import CompileAbort, create_error, format_count
from coopdsl.diagnostics.source import Span, get_span_text
from coopdsl.frontend.semantics import (
    coercion,
    constants,
    declarations,
    expressions,
    members,
    packs,
    structs,
    typenames,
)
from coopdsl.frontend.semantics.builtin_types import ARRAY_INTERFACE, CALLABLE_INTERFACE
from coopdsl.frontend.semantics.context import CheckerContext, FunctionContext
from coopdsl.frontend.semantics.operands import (
    Argument,
    DeclaredInterface,
    DeclaredStruct,
    GenericArgument,
    Interface,
    Mismatch,
    Pack,
    Template,
)
from coopdsl.frontend.semantics.scopes import Scope, Symbol
from coopdsl.frontend.syntax import ast
from coopdsl.ir import Const, make_constant, make_number
from coopdsl.ir.types import (
    BOOL,
    F32,
    I32,
    Array,
    Buffer,
    Pointer,
    Scalar,
    Type,
    get_component_type,
)
lazy from coopdsl.frontend.semantics import callables


def check_value_argument(context: FunctionContext, argument: Argument, type: Type, description: str) -> Const:
    if isinstance(argument.operand, Const) and argument.operand.type is type:
        return argument.operand
    value = expressions.load_operand(context, argument.operand, argument.span)
    constant = constants.require_constant(value, argument.span, description)
    source = value.type
    if isinstance(source, Scalar) and isinstance(type, Scalar) and source.is_float and not type.is_float:
        raise create_error(
            "type-mismatch", f"{description} must be {context.checker.format_type(type)}, not `{source}`", argument.span
        )
    return constants.require_constant(
        coercion.coerce_operand(context, constant, type, argument.span), argument.span, description
    )


class Deduction:
    """Deduces the generic arguments of `node` from explicit arguments and from the argument types of a call."""

    def __init__(self, checker: CheckerContext, node: ast.Declaration, scope: Scope) -> None:
        self.checker = checker
        self.node = node
        self.scope = scope
        self.parameters = {parameter.name: parameter for parameter in node.generics}
        self.explicit_arguments: dict[str, Argument] = {}
        self.exact_arguments: dict[str, GenericArgument] = {}
        self.bounds: set[Type] = set()  # the constraints that have been checked
        self.convertible_arguments: dict[str, Type] = {}  # from arguments that may still be converted

    def set_explicit_arguments(self, arguments: Sequence[Argument]) -> None:
        """A library function marked `[__restated]` accepts extra, redundant generic arguments."""
        first = next((index for index, parameter in enumerate(self.node.generics) if parameter.is_pack), len(arguments))
        if first < len(arguments):
            context = FunctionContext(self.checker, self.scope)
            elements = [typenames.require_type(context, a.operand, a.span) for a in arguments[first:]]
            if not all(isinstance(element, Pack) for element in elements):
                elements = packs.split_into_packs(self.checker, elements, sum(p.is_pack for p in self.node.generics))
            arguments = [*arguments[:first], *(Argument(pack, arguments[first].span) for pack in elements)]
        if len(arguments) > len(self.parameters) and "__restated" not in self.node.modifiers:
            expected_count = format_count(len(self.parameters), "generic argument")
            raise Mismatch("generic-arguments", f"`{self.node.name}` takes {expected_count}, but got {len(arguments)}")
        self.explicit_arguments = dict(zip(self.parameters, arguments, strict=False))
        for name, argument in self.explicit_arguments.items():
            expects_type = self.parameters[name].value_type is None
            if expects_type != isinstance(argument.operand, (Type, Template)):
                message = (
                    f"the generic parameter `{name}` of `{self.node.name}` is a {'type' if expects_type else 'value'}"
                )
                raise Mismatch("generic-arguments", message, argument.span)

    def unify_pattern(self, pattern: ast.Expression, actual: GenericArgument, exact: bool) -> None:
        if isinstance(pattern, ast.Name):
            if pattern.name in self.parameters:
                self._record_deduction(pattern.name, actual, exact)
        elif isinstance(actual, Const):
            return
        elif isinstance(pattern, ast.Prefix) and pattern.operator == "each":
            self.unify_pattern(pattern.operand, actual, True)
        elif isinstance(pattern, ast.Prefix) and isinstance(actual, Pack):
            self._unify_pack_elements(pattern.operand, actual)
        elif isinstance(pattern, ast.Index) and isinstance(actual, Array):
            self.unify_pattern(pattern.base, actual.element, True)
            if pattern.index and actual.length:
                self.unify_pattern(pattern.index, make_constant(I32, actual.length), True)
        elif isinstance(pattern, ast.PointerType) and isinstance(actual, Pointer):
            self.unify_pattern(pattern.pointee, actual.pointee, True)
        elif isinstance(pattern, ast.FunctionType):
            self._unify_callable([pattern.result, *pattern.parameters], actual)
        elif isinstance(pattern, ast.Specialise):
            self._unify_arguments(pattern, actual, exact)

    def _unify_pack_elements(self, pattern: ast.Expression, pack: Pack) -> None:
        elements = [Deduction(self.checker, self.node, self.scope) for _ in pack.fields]
        for element, type in zip(elements, pack.get_component_types(), strict=True):
            element.unify_pattern(pattern, type, True)
        for name in elements[0].exact_arguments if elements else ():
            deduced = [element.exact_arguments.get(name) for element in elements]
            if self.parameters[name].is_pack:
                self._record_deduction(
                    name, packs.get_pack_type(self.checker, [type for type in deduced if isinstance(type, Type)]), True
                )
            else:
                self._record_deduction(name, elements[0].exact_arguments[name], True)

    def _unify_list(
        self, patterns: Sequence[ast.Expression], actual: Sequence[GenericArgument | None], exact: bool
    ) -> None:
        for index, pattern in enumerate(patterns):
            first = actual[index] if index < len(actual) else None
            if packs.is_pack_pattern(pattern, self.node.generics) and not isinstance(first, Pack):
                self.unify_pattern(
                    pattern, packs.get_pack_type(self.checker, [a for a in actual[index:] if isinstance(a, Type)]), True
                )
            elif first:
                self.unify_pattern(pattern, first, exact)

    def _record_deduction(self, name: str, actual: GenericArgument, exact: bool) -> None:
        if isinstance(actual, Const) != (self.parameters[name].value_type is not None):
            return
        if exact or isinstance(actual, Const):
            self.exact_arguments.setdefault(name, actual)
        else:
            previous = self.convertible_arguments.get(name, actual)
            self.convertible_arguments[name] = coercion.find_common_type(previous, actual) or previous

    def _unify_arguments(self, pattern: ast.Specialise, actual: Type, exact: bool) -> None:
        if isinstance(pattern.base, ast.Member) and not _is_plain_path(pattern.base, self.parameters):
            return
        template = expressions.check_expression(FunctionContext(self.checker, self.scope), pattern.base)
        arguments: Sequence[GenericArgument | None] | None = None
        if template is CALLABLE_INTERFACE:
            self._unify_callable(pattern.arguments, actual)
        elif template is ARRAY_INTERFACE and ARRAY_INTERFACE.predicate(actual):
            arguments = [actual.element if isinstance(actual, Buffer) else get_component_type(actual)]
        elif template is ARRAY_INTERFACE:
            for symbol in members.find_members(self.checker, actual, "__subscript")[:1]:
                assert isinstance(symbol.node, ast.Property)
                arguments = [typenames.resolve_type(FunctionContext(self.checker, symbol.scope), symbol.node.type)]
        elif isinstance(template, Template):
            is_convertible = template.name in ("vector", "matrix") and not exact
            node = template.symbol.node if template.symbol else None
            if is_convertible and isinstance(actual, Scalar):
                arguments = [actual]
            elif template.symbol and isinstance(node, ast.Alias) and node.target:
                alias_deduction = Deduction(self.checker, node, template.symbol.scope)
                alias_deduction.unify_pattern(node.target, actual, exact)
                arguments = [
                    alias_deduction.exact_arguments.get(name) or alias_deduction.convertible_arguments.get(name)
                    for name in alias_deduction.parameters
                ]
            else:
                related = (*structs.list_inheritance_chain(actual), *members.get_interfaces(self.checker, actual))
                deduced = (typenames.get_template_arguments(self.checker, type, template) for type in related)
                arguments = next(filter(None, deduced), None)
            exact = not is_convertible
        if arguments:
            self._unify_list(pattern.arguments, arguments, exact)

    def _unify_callable(self, patterns: Sequence[ast.Expression], actual: Type) -> None:
        self._unify_list(patterns, callables.get_signature(self.checker, actual) or (), False)

    def bind_parameters(self, caller: FunctionContext) -> tuple[Scope, tuple[GenericArgument, ...]]:
        """Return a scope that binds the generic parameters, and the tuple of their arguments."""
        if not self.parameters and not self.node.constraints:
            return self.scope, ()
        self._deduce_from_constraints()
        context = FunctionContext(self.checker, Scope(self.scope))
        arguments = []
        for name, parameter in self.parameters.items():
            arguments.append(argument := self._resolve_argument(caller, context, parameter))
            context.scope.bind_name(name, parameter.span, argument)
        for parameter, argument in zip(self.parameters.values(), arguments, strict=True):
            for bound in parameter.constraints:
                assert isinstance(argument, Type)
                explicit = self.explicit_arguments.get(parameter.name)
                self._require_conformance(
                    argument, typenames.resolve_type(context, bound), explicit.span if explicit else None
                )
        for constraint in self.node.constraints:
            subject, bound_type = (
                typenames.resolve_type(context, side) for side in (constraint.subject, constraint.bound)
            )
            if not constraint.exact:
                self._require_conformance(subject, bound_type, None)
            elif subject is not bound_type:
                raise Mismatch(
                    "unmet-constraint", f"`{self.node.name}` needs `{subject}` to be `{bound_type}`", None, 1
                )
        context.scope.generic_declaration, context.scope.generic_arguments = self.node, arguments
        return context.scope, tuple(arguments)

    def _deduce_from_constraints(self) -> None:
        """In `f<T, R : IReducer<T>>`, deduce `T` from the interface that `R` conforms to."""
        for name, parameter in self.parameters.items():
            explicit = self.explicit_arguments[name].operand if name in self.explicit_arguments else None
            known = explicit or self.exact_arguments.get(name) or self.convertible_arguments.get(name)
            clauses = [c for c in self.node.constraints if isinstance(c.subject, ast.Name) and c.subject.name == name]
            for bound in (*parameter.constraints, *(clause.bound for clause in clauses)):
                if isinstance(bound, ast.Specialise) and isinstance(known, Type):
                    self.unify_pattern(bound, known, True)

    def _resolve_argument(
        self, caller: FunctionContext, context: FunctionContext, parameter: ast.GenericParameter
    ) -> GenericArgument:
        name = parameter.name
        explicit = self.explicit_arguments.get(name)
        deduced = self.exact_arguments.get(name) or self.convertible_arguments.get(name)
        if explicit is None and deduced is None:
            if parameter.is_pack:
                return packs.get_pack_type(self.checker, [])
            if parameter.default is None:
                message = f"cannot deduce the generic parameter `{name}` of `{self.node.name}`"
                example = f"{self.node.name}<{', '.join(self.parameters)}>"
                raise Mismatch("generic-arguments", message, help=f"specify it explicitly, as in `{example}`")
            explicit = Argument(expressions.check_expression(context, parameter.default), parameter.default.span)
        if parameter.value_type:
            type = typenames.resolve_type(context, parameter.value_type)
            if not isinstance(type, Scalar):
                message = f"a generic value parameter must be a scalar or an enum, not {self.checker.format_type(type)}"
                raise create_error("bad-type", message, parameter.value_type.span)
            if explicit:
                description = f"the generic argument `{name}` of `{self.node.name}`"
                try:
                    return check_value_argument(caller, explicit, type, description)
                except CompileAbort as error:  # another overload may take a value of this type
                    if not (diagnostic := error.diagnostic) or diagnostic.rule != "type-mismatch":
                        raise
                    raise Mismatch(diagnostic.rule, diagnostic.message, diagnostic.span, help=diagnostic.help) from None
            assert isinstance(deduced, Const)
            return make_number(type, deduced.value)
        if explicit:
            return typenames.require_type(caller, explicit.operand, explicit.span)
        assert isinstance(deduced, Type)
        if name not in self.exact_arguments and isinstance(deduced, Scalar):
            return self._promote_scalar(context, parameter, deduced)
        return deduced

    def _promote_scalar(self, context: FunctionContext, parameter: ast.GenericParameter, type: Scalar) -> Type:
        """Promote `type` until it satisfies the constraints of `parameter`, so that `sqrt(2)` uses `float`."""
        named_bounds = [bound for bound in parameter.constraints if isinstance(bound, ast.Name)]
        bounds = [typenames.resolve_type(context, bound) for bound in named_bounds]
        predicates = [bound.predicate for bound in bounds if isinstance(bound, Interface)]
        candidates = (type, type.underlying_type, *[I32] * (type is BOOL), *[F32] * (not type.is_float))
        return next(
            (candidate for candidate in candidates if all(predicate(candidate) for predicate in predicates)), type
        )

    def _require_conformance(self, type: Type, bound: Type, span: Span | None) -> None:
        self.bounds.add(bound)
        if isinstance(type, Pack):
            for element in type.get_component_types():
                self._require_conformance(element, bound, span)
        elif not members.is_conforming(self.checker, type, bound):
            rule = "matrix-component" if bound.name == "ICoopElement" else "unmet-constraint"
            message = f"{self.checker.format_type(type)} does not conform to `{bound}`, as `{self.node.name}` requires"
            is_declarable = isinstance(type, DeclaredStruct) and isinstance(bound, DeclaredInterface)
            raise Mismatch(rule, message, span, 1, f"declare it as `struct {type} : {bound}`" * is_declarable)


def _is_plain_path(node: ast.Expression, parameters: dict[str, ast.GenericParameter]) -> bool:
    while isinstance(node, ast.Member):
        node = node.base
    return isinstance(node, ast.Name) and node.name not in parameters


def instantiate_type(
    context: FunctionContext, symbol: Symbol, explicit_arguments: Sequence[Argument], span: Span
) -> Type:
    checker = context.checker
    assert symbol.node
    deduction = Deduction(checker, symbol.node, symbol.scope)
    try:
        deduction.set_explicit_arguments(explicit_arguments)
        scope, arguments = deduction.bind_parameters(context)
    except Mismatch as mismatch:
        raise create_error(mismatch.rule, mismatch.message, mismatch.span or span, help=mismatch.help) from None
    key = (symbol, *arguments)
    if key not in checker.instances:
        use_count = len(checker.type_uses)
        try:
            with checker.enter_use_site(span, declarations.format_instance_name(symbol.name, arguments)):
                checker.instances[key] = declarations.resolve_declared_type(checker, symbol, scope, arguments)
        except CompileAbort:
            checker.instances[key] = None
            raise
        if isinstance(symbol.node, ast.Alias):  # report errors in forwarded arguments at the use of the alias
            argument_spans = {name: argument.span for name, argument in deduction.explicit_arguments.items()}
            for use in checker.type_uses[use_count:]:
                use.argument_spans = [argument_spans.get(get_span_text(span), span) for span in use.argument_spans]
    type: Type | None = checker.instances[key]
    if type is None:
        raise CompileAbort
    return type
