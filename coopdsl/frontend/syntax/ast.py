"""The syntax tree."""

from collections.abc import Iterable, Sequence

from coopdsl.diagnostics.source import Span


class Expression:
    span: Span
    parenthesis_count = 0  # the pairs of parentheses directly around it


class Statement:
    span: Span


class Attribute:
    """A `[name(arguments)]`, a modifier word, a `: SEMANTIC` (with the colon in its name), or a label."""

    def __init__(self, span: Span, name: str, arguments: Sequence[Expression] = ()) -> None:
        self.span, self.name, self.arguments = span, name, arguments


Modifiers = dict[str, Attribute]


class GenericParameter:
    """A type parameter with `constraints`, or a value parameter of `value_type`. A pack is `each T`."""

    is_pack = False

    def __init__(
        self,
        span: Span,
        name: str,
        value_type: Expression | None,
        constraints: list[Expression],
        default: Expression | None,
    ) -> None:
        self.span, self.name, self.value_type = span, name, value_type
        self.constraints, self.default = constraints, default


class Constraint:
    """`where subject : bound`, or with `exact`, `where subject == bound`."""

    def __init__(self, subject: Expression, bound: Expression, exact: bool) -> None:
        self.subject, self.bound, self.exact = subject, bound, exact


class Declaration(Statement):
    """`span` covers the name, `extent` the entire declaration. Class-level defaults are shared: never mutate them."""

    name: str
    extent: Span
    modifiers: Modifiers = {}
    generics: Sequence[GenericParameter] = ()
    constraints: Sequence[Constraint] = ()


ParseResult = Statement | list["ParseResult"] | None  # one declaration can introduce several names, and `;` none


def flatten_statements(parsed: Iterable[ParseResult]) -> list[Statement]:
    statements = []
    for item in parsed:
        if isinstance(item, list):
            statements += flatten_statements(item)
        elif item is not None:
            statements.append(item)
    return statements


# Expressions. Types are written with the same nodes.


class Name(Expression):
    def __init__(self, span: Span, name: str) -> None:
        self.span, self.name = span, name


class Number(Expression):
    digits = ""  # of a float: the literal without its suffix

    def __init__(self, span: Span, value: int | float, suffix: str, decimal: bool) -> None:
        self.span, self.value, self.suffix, self.decimal = span, value, suffix, decimal


class String(Expression):
    def __init__(self, span: Span, value: str) -> None:
        self.span, self.value = span, value


class Member(Expression):
    def __init__(self, span: Span, base: Expression, name: str, name_span: Span) -> None:
        self.span, self.base, self.name, self.name_span = span, base, name, name_span


class Index(Expression):
    """`base[index]`, or an array type; `index` is None for `T[]`."""

    def __init__(self, span: Span, base: Expression, index: Expression | None) -> None:
        self.span, self.base, self.index = span, base, index


class Specialise(Expression):
    """`base<arguments>`"""

    def __init__(self, span: Span, base: Expression, arguments: list[Expression]) -> None:
        self.span, self.base, self.arguments = span, base, arguments


class Call(Expression):
    def __init__(self, span: Span, callee: Expression, arguments: list[Expression]) -> None:
        self.span, self.callee, self.arguments = span, callee, arguments


class Cast(Expression):
    def __init__(self, span: Span, type: Expression, operand: Expression) -> None:
        self.span, self.type, self.operand = span, type, operand


class Prefix(Expression):
    def __init__(self, span: Span, operator: str, operand: Expression) -> None:
        self.span, self.operator, self.operand = span, operator, operand


class Postfix(Expression):
    def __init__(self, span: Span, operator: str, operand: Expression) -> None:
        self.span, self.operator, self.operand = span, operator, operand


class Binary(Expression):
    def __init__(self, span: Span, operator: str, left: Expression, right: Expression) -> None:
        self.span, self.operator, self.left, self.right = span, operator, left, right


class Assign(Expression):
    def __init__(self, span: Span, operator: str, target: Expression, value: Expression) -> None:
        self.span, self.operator, self.target, self.value = span, operator, target, value


class Conditional(Expression):
    def __init__(self, span: Span, condition: Expression, if_true: Expression, if_false: Expression) -> None:
        self.span, self.condition, self.if_true, self.if_false = span, condition, if_true, if_false


class TypeTest(Expression):
    """`subject is type`, where the subject is a value or a type; or `subject as type`."""

    def __init__(self, span: Span, keyword: str, subject: Expression, type: Expression) -> None:
        self.span, self.keyword, self.subject, self.type = span, keyword, subject, type


class InitialiserList(Expression):
    def __init__(self, span: Span, items: list[Expression]) -> None:
        self.span, self.items = span, items


class Lambda(Expression):
    def __init__(self, span: Span, parameters: list[Variable], body: Block) -> None:
        self.span, self.parameters, self.body = span, parameters, body


class PointerType(Expression):
    writable = True

    def __init__(self, span: Span, pointee: Expression) -> None:
        self.span, self.pointee = span, pointee


class FunctionType(Expression):
    def __init__(self, span: Span, parameters: list[Expression], result: Expression) -> None:
        self.span, self.parameters, self.result = span, parameters, result


class AttributedType(Expression):
    """OpenCL C's `T __attribute__((coop_mat(...)))`."""

    def __init__(self, span: Span, base: Expression, attribute: Attribute) -> None:
        self.span, self.base, self.attribute = span, base, attribute


# Statements


class Block(Statement):
    def __init__(self, span: Span, statements: list[Statement]) -> None:
        self.span, self.statements = span, statements


class ExpressionStatement(Statement):
    def __init__(self, span: Span, expression: Expression) -> None:
        self.span, self.expression = span, expression


class If(Statement):
    def __init__(self, span: Span, condition: Expression, if_true: Statement, if_false: Statement | None) -> None:
        self.span, self.condition, self.if_true, self.if_false = span, condition, if_true, if_false


class Loop(Statement):
    """A `for`, `while` or `do` loop."""

    def __init__(
        self,
        span: Span,
        start: list[Statement],
        condition: Expression | None,
        step: Expression | None,
        body: Statement,
        is_do_while: bool,
    ) -> None:
        self.span, self.start, self.condition = span, start, condition
        self.step, self.body, self.is_do_while = step, body, is_do_while


class Switch(Statement):
    """`selector` is None for `__target_switch`."""

    def __init__(self, span: Span, selector: Expression | None, body: Block) -> None:
        self.span, self.selector, self.body = span, selector, body


class Case(Statement):
    """`value` is None for `default`."""

    def __init__(self, span: Span, value: Expression | None) -> None:
        self.span, self.value = span, value


class Jump(Statement):
    def __init__(self, span: Span, keyword: str, label: str) -> None:
        self.span, self.keyword, self.label = span, keyword, label


class Return(Statement):
    def __init__(self, span: Span, value: Expression | None) -> None:
        self.span, self.value = span, value


class Defer(Statement):
    def __init__(self, span: Span, body: Statement) -> None:
        self.span, self.body = span, body


class Attributed(Statement):
    """A statement under attributes or, as the modifier `label`, a label."""

    def __init__(self, span: Span, modifiers: Modifiers, body: Statement) -> None:
        self.span, self.modifiers, self.body = span, modifiers, body


class Unsupported(Statement):
    def __init__(self, span: Span, word: str) -> None:
        self.span, self.word = span, word


class ErrorStatement(Statement):
    """Text that did not parse. It may have declared any of `names`."""

    def __init__(self, span: Span, names: list[str]) -> None:
        self.span, self.names = span, names


class StaticAssertion(Statement):
    def __init__(self, span: Span, arguments: list[Expression]) -> None:
        self.span, self.arguments = span, arguments


class Using(Statement):
    def __init__(self, span: Span, target: Expression) -> None:
        self.span, self.target = span, target


class Import(Statement):
    def __init__(self, span: Span, keyword: str, name: str, quoted: bool, exported: bool) -> None:
        self.span, self.keyword, self.name = span, keyword, name
        self.quoted, self.exported = quoted, exported


# Declarations


class Variable(Declaration):
    """Also a field or a parameter. `type` is None when `let` or `var` infers it."""

    def __init__(self, span: Span, name: str, type: Expression | None, value: Expression | None) -> None:
        self.span, self.name, self.type, self.value = span, name, type, value
        self.extent = span


class Function(Declaration):
    """`result` is None for `__init` and accessors."""

    def __init__(
        self, span: Span, name: str, parameters: list[Variable], result: Expression | None, body: Block | None
    ) -> None:
        self.span, self.name, self.parameters = span, name, parameters
        self.result, self.body = result, body
        self.extent = span


class Property(Declaration):
    """Also `__subscript`, under that name."""

    def __init__(
        self, span: Span, name: str, parameters: list[Variable], type: Expression, accessors: list[Function]
    ) -> None:
        self.span, self.name, self.parameters = span, name, parameters
        self.type, self.accessors = type, accessors
        self.extent = span


class Record(Declaration):
    """A struct, an interface, or an extension of `target`."""

    def __init__(
        self,
        span: Span,
        name: str,
        keyword: str,
        bases: list[Expression],
        members: list[Statement],
        target: Expression | None,
    ) -> None:
        self.span, self.name, self.keyword = span, name, keyword
        self.bases, self.members, self.target = bases, members, target
        self.extent = span


class Enumeration(Declaration):
    def __init__(self, span: Span, name: str, bases: list[Expression], cases: list[Variable]) -> None:
        self.span, self.name, self.bases, self.cases = span, name, bases, cases
        self.extent = span


class Alias(Declaration):
    """`target` is None for an interface's `associatedtype`, and for an `extern struct` with no default."""

    bounds: Sequence[Expression] = ()  # of an `associatedtype`

    def __init__(self, span: Span, name: str, target: Expression | None) -> None:
        self.span, self.name, self.target = span, name, target
        self.extent = span


class Namespace(Declaration):
    def __init__(self, span: Span, name: str, members: list[Statement]) -> None:
        self.span, self.name, self.members = span, name, members
        self.extent = span
