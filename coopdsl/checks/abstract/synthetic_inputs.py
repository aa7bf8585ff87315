"""Concrete input values, with which a trace can exhibit an input-dependent fault."""

from collections.abc import Hashable, Mapping, Sequence

from coopdsl.diagnostics.source import get_span_text
from coopdsl.ir import Const, Global, Inst, get_pointer_type, get_underlying_buffer, ops, scalars
from coopdsl.ir.types import BOOL, Scalar, Struct, Vector

_HASH_MULTIPLIER = 0x9E3779B1


class SyntheticInputs:
    """Each uniform is `uniform_value`, except those in `overrides` and the `zeroed_index`-th one read, which is 0.

    Buffers contain `buffer_values` in pseudo-random order; if `is_sparse`, `uniform_value` followed by zeros.
    """

    def __init__(
        self,
        uniform_value: int,
        buffer_values: Sequence[int],
        zeroed_index: int = -1,
        is_sparse: bool = False,
        overrides: Mapping[str, int] = frozendict(),
    ) -> None:
        self.uniform_value = uniform_value
        self.buffer_values = buffer_values
        self.zeroed_index = zeroed_index
        self.is_sparse = is_sparse
        self.overrides = overrides
        self.integer_uniforms: set[str] = set()  # the keys of `values_by_name` that are integer expressions
        self.values_by_location: dict[Hashable, scalars.Number] = {}
        self.values_by_name: dict[str, scalars.Number] = {}  # by source expression
        self.has_read_buffer = False

    def get_uniform_value(self, location: Hashable, name: str, type: Scalar) -> scalars.Number:
        if location not in self.values_by_location:
            number = (
                0 if len(self.values_by_location) == self.zeroed_index else self.overrides.get(name, self.uniform_value)
            )
            value = self.values_by_location[location] = scalars.cast_to_type(number, type)
            self.values_by_name.setdefault(name, value)
        return self.values_by_location[location]

    def get_buffer_value(self, address: int, type: Scalar) -> scalars.Number:
        self.has_read_buffer = True
        word = address // (4 if type is BOOL else type.size)
        if self.is_sparse:
            return scalars.cast_to_type(0 if word else self.uniform_value, type)
        value = self.buffer_values[((word + self.uniform_value) * _HASH_MULTIPLIER >> 20) % len(self.buffer_values)]
        return scalars.cast_to_type(value if type.is_float or type.is_signed or value == -1 else abs(value), type)


def format_uniform(load: Inst) -> str:
    """Return a source expression for the uniform that `load` reads. Its span may cover a whole struct or a macro."""
    pointer, path = load.pointer, ""
    while pointer.op in ops.ADDRESSING:
        aggregate = get_pointer_type(pointer.base).pointee
        if isinstance(aggregate, Struct) and pointer.op is ops.MEMBER:
            path = f".{aggregate.fields[pointer.component_index].name}{path}"
        elif isinstance(index := pointer.index, Const):
            path = f".{'xyzw'[index.value % 4]}" if isinstance(aggregate, Vector) else f"[{index.value}]{path}"
        else:
            return get_span_text(load.span)
        pointer = pointer.base
    block, text = get_underlying_buffer(pointer), get_span_text(load.span)
    if not isinstance(block, Global) or (path and f".{text}".endswith(path)):
        return text
    return path.removeprefix(".") if block.is_implicit else block.name + path
