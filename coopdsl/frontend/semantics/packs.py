"""Variadic generics: `each T`, and `expand`, which repeats an expression for each element of a pack."""

from collections.abc import Sequence

from coopdsl.diagnostics import create_error
from coopdsl.frontend.semantics import access, expressions, typenames
from coopdsl.frontend.semantics.context import CheckerContext, FunctionContext
from coopdsl.frontend.semantics.operands import Argument, LValue, Mismatch, Operand, Pack, Tuple
from coopdsl.frontend.syntax import ast
from coopdsl.ir import Block, Const, Value
from coopdsl.ir.types import VOID, Type
from coopdsl.support import limits


class _EmptyPack(Exception):
    """Raised by `each` on an empty pack, to abandon the enclosing `expand`."""


def get_pack_type(checker: CheckerContext, elements: Sequence[Type]) -> Type:
    checker.has_packs = True
    return typenames.create_tuple_type(checker, elements, Pack)


def split_into_packs(checker: CheckerContext, elements: Sequence[Type], pack_count: int) -> list[Type]:
    """Distribute `elements` over `pack_count` packs of equal length, as slangc does."""
    length, remainder = divmod(len(elements), pack_count)
    if remainder:
        message = f"{len(elements)} arguments cannot be split evenly between {pack_count} packs"
        raise Mismatch("generic-arguments", message)
    return [get_pack_type(checker, elements[index * length : (index + 1) * length]) for index in range(pack_count)]


def is_pack_pattern(node: ast.Expression | None, generics: Sequence[ast.GenericParameter]) -> bool:
    """Whether `node` is `expand ...` or the name of a pack, and so matches any number of types."""
    if isinstance(node, ast.Name):
        return any(parameter.is_pack and parameter.name == node.name for parameter in generics)
    return isinstance(node, ast.Prefix) and node.operator == "expand"


def check_expand(context: FunctionContext, node: ast.Prefix) -> Operand:
    outer, results = context.expansion, list[Value | Type]()
    context.expansion = (0, None)
    try:
        while len(results) != context.expansion[1]:
            context.expansion = (len(results), context.expansion[1])
            with context.insertion_point(block := Block()):
                result = expressions.check_expression(context, node.operand)
                results.append(
                    result if isinstance(result, Type) else expressions.load_operand(context, result, node.span)
                )
            if context.expansion[1] is None:
                raise create_error("misplaced", "`expand` needs an `each` inside it", node.span)
            context.block += block
    except _EmptyPack as empty:
        [pack] = empty.args
        return pack if isinstance(pack, Type) else context.emit_construct(get_pack_type(context.checker, []), [])
    finally:
        context.expansion = outer
    values = [result for result in results if isinstance(result, Value)]
    if any(value.type is VOID for value in values):
        return Const(VOID, None)
    type = get_pack_type(context.checker, [result if isinstance(result, Type) else result.type for result in results])
    return context.emit_construct(type, values) if values else type


def check_each(context: FunctionContext, node: ast.Prefix) -> Operand:
    pack = expressions.check_expression(context, node.operand)
    type = pack.type if isinstance(pack, (Value, LValue)) else pack
    if not isinstance(type, Tuple) or context.expansion is None:
        raise create_error("misplaced", "`each` takes a pack or a tuple, inside `expand`", node.span)
    index, length = context.expansion
    if length not in (None, len(type.fields)):
        message = f"the packs in an `expand` must have equal lengths; got {length} and {len(type.fields)}"
        raise create_error("generic-arguments", message, node.span)
    if not type.fields:
        raise _EmptyPack(pack)
    context.expansion = index, len(type.fields)
    return (
        access.access_component(context, pack, index) if isinstance(pack, (Value, LValue)) else type.fields[index].type
    )


def splice_packs(context: FunctionContext, arguments: list[Argument]) -> list[Argument]:
    """Replace each pack of types or values in `arguments` by its elements."""
    if not context.checker.has_packs:
        return arguments
    result = []
    for argument in arguments:
        operand = argument.snapshot or argument.operand
        if isinstance(operand, Pack):
            result += [Argument(type, argument.span) for type in operand.get_component_types()]
        elif isinstance(operand, (Value, LValue)) and isinstance(operand.type, Pack):
            result += [
                Argument(access.access_component(context, operand, index), argument.span)
                for index in range(len(operand.type.fields))
            ]
        else:
            result.append(argument)
            continue
        if len(result) > limits.MAX_FIELDS:
            raise create_error("limit", f"packs expand to more than {limits.MAX_FIELDS:,} arguments", argument.span)
    return result
