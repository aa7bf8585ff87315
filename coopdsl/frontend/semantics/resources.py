"""Shader parameters: buffers, uniforms, push and specialization constants. Bindings are numbered as by slangc."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count

from coopdsl.diagnostics import CompileAbort, create_error
from coopdsl.frontend.semantics import access, attributes, constants, constructors, qualifiers, structs, typenames
from coopdsl.frontend.semantics.context import CheckerContext, FunctionContext
from coopdsl.frontend.semantics.operands import (
    CompositeLValue,
    ExistentialType,
    LazyGlobal,
    LValue,
    MemoryLValue,
    Operand,
)
from coopdsl.frontend.semantics.scopes import Symbol
from coopdsl.frontend.syntax import ast
from coopdsl.ir import Global, Value, make_zero, types
from coopdsl.ir.enums import AddressSpace, GlobalKind
from coopdsl.ir.layout import has_storage
from coopdsl.ir.types import Array, Buffer, CoopMat, Field, Scalar, Struct, Type

type ResourceAccessor = Callable[[FunctionContext], LValue | Value]  # emits the access to a resource


class Binder:
    """Explicit bindings are reserved first; the rest take the lowest free numbers, in order of declaration."""

    def __init__(self, checker: CheckerContext) -> None:
        self.checker = checker
        self.types_and_bindings: dict[Symbol, tuple[Type, tuple[int, int] | None]] = {}
        self.used_bindings: set[tuple[int, int]] = set()
        self.binding_counters: dict[int, Iterator[int]] = {}  # the untried bindings of each set
        self.specialisation_ids: set[int] = set()
        self.reserved_sets: set[int] = set()  # each parameter block gets an unused set

    def reserve_bindings(self, symbols: Sequence[Symbol]) -> None:
        """Reserve the explicit bindings of `symbols`. Call this for every parameter before `bind_parameters`."""
        self.types_and_bindings.update(self._map_reporting_errors(symbols, self._resolve_type_and_binding))

    def bind_parameters(self, symbols: Sequence[Symbol], loose_as_push: bool) -> None:
        """Bind `symbols`. Loose uniforms share one block: push constants if `loose_as_push`, else a uniform buffer."""
        resolved = [
            (symbol, self.types_and_bindings[symbol]) for symbol in symbols if symbol in self.types_and_bindings
        ]
        loose_uniforms = [(symbol, type) for symbol, (type, _) in resolved if _is_loose_uniform(symbol, type)]
        block: ResourceAccessor | None = None
        if loose_uniforms:
            fields = [
                Field(s.name, type, s.span, typenames.is_row_major(self.checker, _get_variable_node(s)))
                for s, type in loose_uniforms
            ]
            layout = self.checker.default_layout or (types.STD430 if loose_as_push else types.STD140)
            name = "globalParams" if symbols is self.checker.parameters else "entryPointParams"
            variable = self._declare_block(
                name,
                Struct(name[0].upper() + name[1:], fields),
                layout,
                loose_uniforms[0][0],
                None if loose_as_push else self._iterate_bindings(None),
            )
            variable.is_implicit = True
            block = _create_block_accessor(variable)
        field_indices = {symbol: index for index, (symbol, _) in enumerate(loose_uniforms)}
        types_and_slots = dict(resolved)

        def create_entity(symbol: Symbol) -> Operand | LazyGlobal:
            type, slot = types_and_slots[symbol]
            if attributes.is_specialisation_constant(_get_variable_node(symbol)):
                return self._declare_specialisation_constant(symbol, type, slot)
            data = _create_field_accessor(block, field_indices[symbol]) if block and symbol in field_indices else None
            return LazyGlobal(
                self._bind_resource(symbol.name, type, symbol, data, self._iterate_bindings(slot), top_level=True)
            )

        for symbol, entity in self._map_reporting_errors(list(types_and_slots), create_entity):
            symbol.entity = entity

    def _map_reporting_errors[T](
        self, symbols: Sequence[Symbol], action: Callable[[Symbol], T]
    ) -> Iterator[tuple[Symbol, T]]:
        for symbol in symbols:
            try:
                yield symbol, action(symbol)
            except CompileAbort as error:
                symbol.has_failed = True
                self.checker.report_error(error)

    def _resolve_type_and_binding(self, symbol: Symbol) -> tuple[Type, tuple[int, int] | None]:
        node, context = _get_variable_node(symbol), FunctionContext(self.checker, symbol.scope)
        type = typenames.resolve_storable_type(context, node)
        if not isinstance(type, Buffer):
            self.checker.record_type_use(type, node.span, "supplied by the host")
        if types.contains_type(type, CoopMat):
            raise CompileAbort  # the layout checks report it
        if any(name.startswith(":sv_") for name in node.modifiers):
            message = f"the global `{node.name}` has a system-value semantic, but is a uniform"
            raise create_error("misplaced", message, node.span, help="declare it with `in`")
        if "volatile" in node.modifiers and types.contains_type(type, types.Pointer):
            raise qualifiers.create_volatile_error(f"the pointer `{node.name}`", node.span)
        if attributes.is_specialisation_constant(node):
            attribute = attributes.find_attribute(node, "vk_constant_id", "layout_constant_id")
            ids = _evaluate_attribute_integers(context, attribute, 1, 1) if attribute else []
            self.specialisation_ids.update(ids)
            return type, (0, ids[0]) if ids else None
        if node.value and symbol.scope.parent is self.checker.library:
            help_text = "write `static const` for a constant, or `static` for a variable"
            message = f"the host supplies `{node.name}`, so this value is never used"
            if "uniform" not in node.modifiers:
                raise create_error("misplaced", message, node.value.span, help=help_text)
            self.checker.report_warning("misplaced", message, node.value.span, help_text)
        slot = _get_explicit_binding(context, node)
        if slot:
            self.used_bindings.update((slot[0], slot[1] + index) for index in range(_count_bindings(type)))
        elif _count_bindings(type) and getattr(type, "kind", "") != "block" and not _is_push_constant(node):
            self.reserved_sets.add(0)
        return type, slot

    def _iterate_bindings(self, first: tuple[int, int] | None) -> Iterator[tuple[int, int]]:
        if first:
            return ((first[0], binding) for binding in count(first[1]))
        return self._iterate_free_bindings(0)

    def _iterate_free_bindings(self, set: int) -> Iterator[tuple[int, int]]:
        for binding in self.binding_counters.setdefault(set, count()):
            if (set, binding) not in self.used_bindings:
                self.used_bindings.add((set, binding))
                yield set, binding

    def _declare_specialisation_constant(self, symbol: Symbol, type: Type, slot: tuple[int, int] | None) -> Global:
        node = _get_variable_node(symbol)
        if not isinstance(type, Scalar) or type in (*types.SMALL_FLOATS, types.TF32):
            raise create_error(
                "bad-type", f"a specialization constant cannot be {self.checker.format_type(type)}", node.span
            )
        variable = Global(GlobalKind.SPECIALIZATION, node.name, type, node.span)
        variable.default = make_zero(type)
        if node.value:
            _, value = constructors.check_initialiser(FunctionContext(self.checker, symbol.scope), node)
            assert value
            variable.default = constants.require_constant(value, node.value.span, "a specialization constant's default")
        variable.binding = slot[1] if slot else next(id for id in count() if id not in self.specialisation_ids)
        self.specialisation_ids.add(variable.binding)
        self.checker.globals.append(variable)
        return variable

    def _declare_descriptor(self, name: str, type: Type, symbol: Symbol, slots: Iterator[tuple[int, int]]) -> Global:
        variable = Global(GlobalKind.BUFFER, name, type, symbol.span)
        variable.set, variable.binding = next(slots)
        variable.is_coherent = qualifiers.is_coherent(_get_variable_node(symbol), self.types_and_bindings[symbol][0])
        qualifiers.qualify_global(self.checker, variable, _get_variable_node(symbol))
        self.checker.globals.append(variable)
        return variable

    def _declare_block(
        self,
        name: str,
        contents: Type,
        layout: types.DataLayout,
        symbol: Symbol,
        slots: Iterator[tuple[int, int]] | None,
    ) -> Global:
        """Declare a uniform buffer, or a push constant block if `slots` is None."""
        self._check_uniform(contents, layout, symbol)
        if slots:
            return self._declare_descriptor(
                name, types.make_buffer_type(contents, "constant", layout, False), symbol, slots
            )
        variable = Global(
            GlobalKind.PUSH, name, types.make_pointer_type(contents, AddressSpace.PUSH, layout, False), symbol.span
        )
        self.checker.globals.append(variable)
        return variable

    def _check_uniform(self, contents: Type, layout: types.DataLayout, symbol: Symbol) -> None:
        for inner in types.iter_nested_types(contents):
            if not isinstance(inner, (Buffer, Array, Struct)) or isinstance(inner, ExistentialType):
                typenames.reject_handles(self.checker, inner, symbol.span, "a uniform")
        structs.check_offsets(contents, layout)

    def _bind_resource(
        self,
        name: str,
        type: Type,
        symbol: Symbol,
        data: ResourceAccessor | None,
        slots: Iterator[tuple[int, int]],
        top_level: bool = False,
    ) -> ResourceAccessor:
        """`data` accesses the non-resource data of `type`. Each buffer in `type` gets a separate binding."""
        is_push = top_level and _is_push_constant(_get_variable_node(symbol))
        if is_push or (
            isinstance(type, Buffer)
            and type.is_uniform
            and (type.kind == "block" or types.contains_type(type.element, Buffer))
        ):
            contents, layout = (
                (type.element, type.layout) if isinstance(type, Buffer) else (type, typenames.DEFAULT_UNIFORM_LAYOUT)
            )
            if (
                isinstance(type, Buffer)
                and type.kind == "block"
                and not (
                    top_level
                    and _get_explicit_binding(FunctionContext(self.checker, symbol.scope), _get_variable_node(symbol))
                )
            ):
                slots = self._iterate_free_bindings(self._allocate_set())
            if is_push and layout is typenames.DEFAULT_UNIFORM_LAYOUT:
                layout = self.checker.default_layout or types.STD430
            data = None
            if has_storage(contents):
                data = _create_block_accessor(
                    self._declare_block(name, contents, layout, symbol, None if is_push else slots)
                )
            return self._bind_resource(name, contents, symbol, data, slots)
        if isinstance(type, Buffer) or (isinstance(type, Array) and isinstance(type.element, Buffer)):
            for inner in types.iter_nested_types(type):
                if isinstance(inner, Buffer) and inner.is_uniform:
                    self._check_uniform(inner.element, inner.layout, symbol)
            variable = self._declare_descriptor(name, type, symbol, slots)
            return lambda _: variable
        if data and not types.contains_type(type, Buffer):
            return data
        if not isinstance(type, Struct):
            raise create_error(
                "unsupported", f"{self.checker.format_type(type)} cannot be a shader parameter", symbol.span
            )
        field_accessors = [
            self._bind_resource(
                f"{name}.{field.name}",
                field.type,
                symbol,
                _create_field_accessor(data, index) if data and has_storage(field.type) else None,
                slots,
            )
            for index, field in enumerate(type.fields)
        ]
        return lambda context: CompositeLValue(
            type, [accessor(context) for accessor in field_accessors], "it is read-only"
        )

    def _allocate_set(self) -> int:
        used = {set for set, _ in self.used_bindings} | self.reserved_sets
        free = next(set for set in count() if set not in used)
        self.reserved_sets.add(free)
        return free


def _get_variable_node(symbol: Symbol) -> ast.Variable:
    assert isinstance(symbol.node, ast.Variable)
    return symbol.node


def _is_push_constant(node: ast.Variable) -> bool:
    return attributes.find_attribute(node, "vk_push_constant", "push_constant", "layout_push_constant") is not None


def _is_loose_uniform(symbol: Symbol, type: Type) -> bool:
    node = _get_variable_node(symbol)
    return has_storage(type) and not _is_push_constant(node) and not attributes.is_specialisation_constant(node)


def _create_block_accessor(block: Global) -> ResourceAccessor:
    return lambda context: MemoryLValue(block if block.kind is GlobalKind.PUSH else context.access_buffer(block))


def _create_field_accessor(aggregate: ResourceAccessor, index: int) -> ResourceAccessor:
    return lambda context: access.access_component(context, aggregate(context), index)


def _count_bindings(type: Type) -> int:
    if isinstance(type, Buffer) and type.is_uniform:
        return has_storage(type.element) + _count_bindings(type.element)
    return (
        sum(map(_count_bindings, type.get_component_types()))
        if isinstance(type, Struct)
        else int(types.contains_type(type, Buffer))
    )


def _evaluate_attribute_integers(
    context: FunctionContext, attribute: ast.Attribute, min_count: int, max_count: int
) -> list[int]:
    if not min_count <= len(attribute.arguments) <= max_count:
        raise create_error(
            "bad-attribute",
            f"this attribute takes {min_count if min_count == max_count else f'{min_count} or {max_count}'} numbers",
            attribute.span,
        )
    numbers = [
        constants.evaluate_integer(context, argument, "an attribute's argument") for argument in attribute.arguments
    ]
    if not all(0 <= number < 2**31 for number in numbers):
        raise create_error("bad-attribute", "this attribute's numbers must be between 0 and 2^31", attribute.span)
    return numbers


def _get_explicit_binding(context: FunctionContext, node: ast.Variable) -> tuple[int, int] | None:
    """Return the (set, binding) that the attributes of `node` specify, if any."""
    if attribute := node.modifiers.get("vk_binding"):
        binding, set, *_ = *_evaluate_attribute_integers(context, attribute, 1, 2), 0
        return set, binding
    if attribute := node.modifiers.get("layout_binding"):
        set_attribute = node.modifiers.get("layout_set")
        set = _evaluate_attribute_integers(context, set_attribute, 1, 1)[0] if set_attribute else 0
        return set, _evaluate_attribute_integers(context, attribute, 1, 1)[0]
    if attribute := node.modifiers.get(":register"):
        words = [word.name if isinstance(word, ast.Name) else "" for word in attribute.arguments]
        digits = [word.removeprefix("space") if word.startswith("space") else word[1:] for word in words]
        if not 1 <= len(words) <= 2 or not all(text.isdecimal() and len(text) < 10 for text in digits):
            raise create_error(
                "bad-attribute", "expected a register such as `register(u0)` or `register(t1, space2)`", attribute.span
            )
        if words[0].startswith("space"):
            return int(digits[0]), 0
        return int(digits[1]) if len(words) > 1 else 0, int(digits[0])
    return None
