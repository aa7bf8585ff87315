"""The entities that an expression can denote, besides IR values and IR types."""

from collections.abc import Callable, Sequence

from coopdsl.diagnostics.source import Span
from coopdsl.frontend.syntax import ast
from coopdsl.ir import FALSE, Const, Function, Value, get_pointer_type, memory
from coopdsl.ir.builder import Builder
from coopdsl.ir.enums import AddressSpace
from coopdsl.ir.types import VOID, Field, Scalar, Struct, Type
lazy from coopdsl.frontend.semantics.context import FunctionContext
lazy from coopdsl.frontend.semantics.scopes import Scope, Symbol

GenericArgument = Type | Const
NONE_DESCRIPTION = "`none`"  # the description of the `TargetTypedOperand` for an empty `Optional`


class LValue:
    """An operand that can be loaded, and stored to unless `read_only_reason` is set."""

    type: Type
    read_only_reason = ""

    def emit_load(self, builder: Builder) -> Value:
        raise NotImplementedError

    def emit_store(self, builder: Builder, value: Value) -> None:
        raise NotImplementedError


class MemoryLValue(LValue):
    def __init__(self, pointer: Value, read_only_reason: str = "") -> None:
        pointer_type = get_pointer_type(pointer)
        self.pointer = pointer
        self.type = pointer_type.pointee
        self.space = pointer_type.space
        self.read_only_reason = read_only_reason or (
            "" if pointer_type.is_writable else _READ_ONLY_REASONS.get(pointer_type.space, "it is read-only")
        )

    def emit_load(self, builder: Builder) -> Value:
        return memory.load_value(builder, self.pointer)

    def emit_store(self, builder: Builder, value: Value) -> None:
        memory.store_value(builder, self.pointer, value)


_READ_ONLY_REASONS = {
    AddressSpace.STORAGE: "the buffer is read-only; the writable kinds start with `RW`",
    AddressSpace.UNIFORM: "uniforms are read-only",
    AddressSpace.PUSH: "push constants are read-only",
}


class CompositeLValue(LValue):
    """A non-contiguous composite: a swizzle, a row of a column-major matrix, or a uniform that contains buffers."""

    def __init__(self, type: Type, components: Sequence[LValue | Value], read_only_reason: str = "") -> None:
        self.type = type
        self.components = components
        reasons = (
            component.read_only_reason if isinstance(component, LValue) else "it is read-only"
            for component in components
        )
        self.read_only_reason = read_only_reason or next(filter(None, reasons), "")

    def emit_load(self, builder: Builder) -> Value:
        return builder.emit_construct(
            self.type, [p.emit_load(builder) if isinstance(p, LValue) else p for p in self.components]
        )

    def emit_store(self, builder: Builder, value: Value) -> None:
        for lvalue, component in zip(self.components, builder.extract_components(value), strict=True):
            assert isinstance(lvalue, LValue)
            lvalue.emit_store(builder, component)


class AccessorLValue(LValue):
    """An l-value with a getter and a setter: a property, a subscript, a bit field, or a component of one."""

    def __init__(
        self, type: Type, getter: Callable[[], Value], setter: Callable[[Value], object], read_only_reason: str
    ) -> None:
        self.type = type
        self.getter = getter
        self.setter = setter
        self.read_only_reason = read_only_reason

    def emit_load(self, builder: Builder) -> Value:
        return self.getter()

    def emit_store(self, builder: Builder, value: Value) -> None:
        self.setter(value)


class TargetTypedOperand:
    """An expression whose type comes from its context: an initialiser list, `nullptr` or `coop_mat_load`."""

    def __init__(
        self, description: str, create_value: Callable[[Type], Value], items: Sequence[Argument] | None = None
    ) -> None:
        self.description = description
        self.create_value = create_value
        self.items = items


class OverloadSet:
    """The functions of one name, with the receiver `this` and the explicit generic arguments."""

    callee: ast.Expression | None = None  # the expression that named them in a call
    this_snapshot: Value | None = None  # the receiver's value, if an argument could modify it

    def __init__(
        self, symbols: Sequence[Symbol], this: LValue | Value | None = None, generics: Sequence[Argument] = ()
    ) -> None:
        self.symbols = symbols
        self.this = this
        self.generics = generics


class Template:
    """An unspecialised generic type. `symbol` is its declaration, or None if it is built in."""

    def __init__(self, name: str, symbol: Symbol | None = None) -> None:
        self.name = name
        self.symbol = symbol


class Namespace:
    def __init__(self, name: str, scopes: list[Scope]) -> None:
        self.name = name
        self.scopes = scopes


class LazyGlobal:
    """A global for which each use emits code, by calling `emit_use`."""

    def __init__(self, emit_use: Callable[[FunctionContext], Operand]) -> None:
        self.emit_use = emit_use


Operand = Value | LValue | TargetTypedOperand | OverloadSet | Type | Template | Namespace


class Argument:
    """`snapshot` is the value of an l-value `operand`, loaded early if a later argument could modify it."""

    __slots__ = ("node", "operand", "snapshot", "span")

    def __init__(self, operand: Operand, span: Span, node: ast.Expression | None = None) -> None:
        self.node = node
        self.operand = operand
        self.span = span
        self.snapshot: Value | None = None


class ResolvedOverload:
    """A function whose generic parameters are bound in `scope`. An element-wise one is applied over `shape`."""

    def __init__(self, symbol: Symbol, node: ast.Function, scope: Scope, generics: tuple[GenericArgument, ...]) -> None:
        self.symbol = symbol
        self.node = node
        self.scope = scope
        self.generics = generics
        self.parameter_types: list[Type] = []
        self.result: Type = VOID
        self.shape: Type | None = None
        # As written in the call, including the redundant ones of a `[__restated]` function.
        self.explicit_generic_arguments: list[Operand] = []
        self.cost = 0
        self.slang_cost = 0  # set only if several overloads are viable, and one is the user's
        self.bounds: set[Type] = set()  # the constraints that its generic arguments satisfy
        self.constraint_count = 0  # the number of interfaces that its constraints imply


class Mismatch(Exception):
    """The reason that a generic or an overload does not match. The highest `progress` marks the closest candidate."""

    def __init__(
        self, rule: str, message: str, span: Span | None = None, progress: int = 0, help: str = "", label: str = ""
    ) -> None:
        self.rule = rule
        self.message = message
        self.span = span
        self.progress = progress
        self.help = help
        self.label = label


class DeclaredType:
    """A mixin that links a user-declared struct or interface to its declaration."""

    node: ast.Record
    scope: Scope
    template: Template | None = None
    arguments: Sequence[GenericArgument] = ()


class BitField:
    """`width` bits starting at bit `start` of the struct's field `field_index`."""

    def __init__(self, type: Scalar, field_index: int, start: int, width: int) -> None:
        self.type = type
        self.field_index = field_index
        self.start = start
        self.width = width


class DeclaredStruct(Struct, DeclaredType):
    """It is neither `is_complete` nor `has_failed` while its fields are being resolved."""

    is_complete = has_failed = False
    base: DeclaredStruct | None = None
    defaults: list[ast.Expression | None] = []  # these two defaults are never mutated
    bit_fields: dict[str, BitField] = {}


class Interface(Type):
    """A constraint. A parameter of this type makes its function generic. `predicate` tests built-in types."""

    conjuncts: Sequence[Type] = ()  # of `A & B`

    def __init__(self, name: str, predicate: Callable[[Type], bool] = lambda _: False) -> None:
        super().__init__(name)
        self.predicate = predicate


class DeclaredInterface(Interface, DeclaredType):
    pass


class Closure(Struct):
    """The type of a lambda, or of a function name used as a value. Its fields are the captured values."""

    def __init__(self, name: str, target: Function | OverloadSet, fields: Sequence[Field] = ()) -> None:
        super().__init__(name, fields)
        self.target = target


class Tuple(Struct):
    pass


class Pack(Tuple):
    """The argument of an `each T` parameter. In an argument list it is replaced by its elements."""


class ExistentialType(Struct):
    """A value of `interface`: a tag, then a field for each of the `candidates`."""

    def __init__(self, interface: DeclaredInterface, fields: Sequence[Field]) -> None:
        super().__init__(interface.name, fields)
        self.interface = interface
        self.candidates = self.get_component_types()[1:]


def get_optional_element(type: Type) -> Type | None:
    """Return `T` if `type` is the library's `Optional<T>`."""
    is_optional = isinstance(type, DeclaredStruct) and type.node.name == "Optional" and type.node.span[0].is_library
    return type.get_component_types()[0] if is_optional else None


def is_absent_conditional(type: Type) -> bool:
    """Whether `type` is the library's `Conditional<T, false>`, to which slangc gives no storage."""
    if not isinstance(type, DeclaredStruct) or type.node.name != "Conditional" or not type.node.span[0].is_library:
        return False
    return type.arguments[1] is FALSE


def describe_kind(operand: Operand) -> str:
    if isinstance(operand, TargetTypedOperand):
        return operand.description
    kinds = {OverloadSet: "a function", Type: "a type", Template: "a generic type", Namespace: "a namespace"}
    return next((text for kind, text in kinds.items() if isinstance(operand, kind)), "a value")
